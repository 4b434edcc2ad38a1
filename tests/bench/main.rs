//! Kiroku's benchmark: `cargo bench --bench engine [-- PART…]`. It reads `/proc`, and so needs Linux.
//! `docs/performance.md` says what each part measures.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "how a benchmark reports and fails"
)]

mod commands;
#[path = "../support/database.rs"]
mod database;
mod floor;
mod gauges;
mod graph;
mod growth;
mod kiroku;
mod model;
mod peers;
mod postgres;
mod proxy;
mod reads;
mod schedules;
mod signals;
mod snapshots;
mod soak;
mod steps;
mod waiting;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::model::Model;
use crate::soak::Store;

const PARTS: [&str; 17] = [
    "steps",
    "commands",
    "start",
    "long",
    "growth",
    "reads",
    "turns",
    "fair",
    "snapshots",
    "proxy",
    "waiting",
    "signals",
    "postgres",
    "schedules",
    "graph",
    "kills",
    "full-disk",
];

#[tokio::main]
async fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [role, state, url] = &asked[..]
        && role == floor::ROLE
    {
        return floor::serve(state.as_ref(), url).await;
    }
    if let Some(unknown) = asked.iter().find(|it| !PARTS.contains(&it.as_str())) {
        panic!("there is no part named {unknown}; the parts are {PARTS:?}");
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    let model = Model::start().await;
    for part in
        PARTS.into_iter().filter(|part| asked.is_empty() || asked.iter().any(|it| it == part))
    {
        println!("\n## {part}");
        match part {
            "steps" => steps::beside_peers(&model).await,
            "commands" => commands::measure(&model).await,
            "start" => steps::start_to_exit(&model).await,
            "long" => steps::in_a_long_run(&model).await,
            "growth" => growth::measure(&model).await,
            "reads" => reads::of_many_runs(&model).await,
            "turns" => reads::of_many_turns(&model).await,
            "fair" => reads::behind_another_user().await,
            "snapshots" => snapshots::measure(&model).await,
            "proxy" => proxy::measure(&model).await,
            "waiting" => waiting::measure(&model).await,
            "signals" => signals::measure(&model).await,
            "postgres" => postgres::measure(&model).await,
            "schedules" => schedules::measure(&model).await,
            "graph" => graph::measure(&model).await,
            "kills" => {
                soak::kill(&model, Store::Sqlite).await;
                soak::kill(&model, Store::Postgres).await;
            }
            _ => {
                soak::fill(&model, Store::Sqlite).await;
                soak::fill(&model, Store::Postgres).await;
            }
        }
    }
}
