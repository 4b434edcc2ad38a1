//! The SQL that builds and upgrades Kiroku's database, in a crate so that packaging carries it.
//!
//! A released migration never changes, since a database runs each only once.

pub struct Migration {
    pub version: i64,
    pub name: &'static str,
    pub sql: &'static str,
}

pub const SQLITE: &[Migration] = &[
    Migration { version: 1, name: "log", sql: include_str!("../sqlite/0001_log.sql") },
    Migration {
        version: 2,
        name: "model calls",
        sql: include_str!("../sqlite/0002_model_calls.sql"),
    },
    Migration { version: 3, name: "learning", sql: include_str!("../sqlite/0003_learning.sql") },
    Migration { version: 4, name: "timers", sql: include_str!("../sqlite/0004_timers.sql") },
    Migration { version: 5, name: "gateway", sql: include_str!("../sqlite/0005_gateway.sql") },
    Migration { version: 6, name: "currency", sql: include_str!("../sqlite/0006_currency.sql") },
    Migration { version: 7, name: "owners", sql: include_str!("../sqlite/0007_owners.sql") },
    Migration { version: 8, name: "projects", sql: include_str!("../sqlite/0008_projects.sql") },
    Migration { version: 9, name: "outages", sql: include_str!("../sqlite/0009_outages.sql") },
    Migration { version: 10, name: "workflows", sql: include_str!("../sqlite/0010_workflows.sql") },
    Migration { version: 11, name: "search", sql: include_str!("../sqlite/0011_search.sql") },
];

/// Of the file beside a SQLite log that has its blobs.
pub const SQLITE_FILES: &[Migration] =
    &[Migration { version: 1, name: "blobs", sql: include_str!("../sqlite/files/0001_blobs.sql") }];

pub const POSTGRES: &[Migration] = &[
    Migration { version: 1, name: "log", sql: include_str!("../postgres/0001_log.sql") },
    Migration {
        version: 2,
        name: "model calls",
        sql: include_str!("../postgres/0002_model_calls.sql"),
    },
    Migration { version: 3, name: "learning", sql: include_str!("../postgres/0003_learning.sql") },
    Migration { version: 4, name: "timers", sql: include_str!("../postgres/0004_timers.sql") },
    Migration { version: 5, name: "gateway", sql: include_str!("../postgres/0005_gateway.sql") },
    Migration { version: 6, name: "currency", sql: include_str!("../postgres/0006_currency.sql") },
    Migration { version: 7, name: "owners", sql: include_str!("../postgres/0007_owners.sql") },
    Migration { version: 8, name: "projects", sql: include_str!("../postgres/0008_projects.sql") },
    Migration { version: 9, name: "blobs", sql: include_str!("../postgres/0009_blobs.sql") },
    Migration { version: 10, name: "outages", sql: include_str!("../postgres/0010_outages.sql") },
    Migration {
        version: 11,
        name: "workflows",
        sql: include_str!("../postgres/0011_workflows.sql"),
    },
    Migration { version: 12, name: "search", sql: include_str!("../postgres/0012_search.sql") },
];
