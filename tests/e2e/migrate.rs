//! Moving a log between the two databases.

use serde_json::{Value, json};

use crate::gateway::obey;
use crate::support::*;

fn picture(world: &World) -> [Value; 5] {
    world.kiroku(&["verify"]).exits(0);
    let found = world.json(&["search", "zebrafish"]).as_array().unwrap().len();
    let [runs, schedules, usage, audit] =
        [&["list"][..], &["cron", "list"], &["usage"], &["audit"]].map(|it| world.json(it));
    [runs, schedules, usage, audit, json!(found)]
}

#[test]
fn a_log_goes_to_postgres_and_back_whole_and_only_one_is_ever_used() {
    let (postgres, mut world) = (Postgres::start(), World::new(Provider::new(obey)));
    world.write("data/file", "kept");
    // More than one page of blobs.
    let writer = world.json(&["run", "$ for i in $(seq 100); do echo zebrafish $i > f$i; done"]);
    let waiting = world.kiroku(&["run", "$ rm -r data", "--json"]).exits(3).json();
    world.json(&["cron", "add", "@yearly", "--prompt", "hello"]);
    let (before, server) = (picture(&world), world.serve());

    world.set("KIROKU_DATABASE_URL", &postgres.url);
    for command in [&["list"][..], &["serve", "--listen", "127.0.0.1:0"]] {
        assert_has(&world.kiroku(command).stderr, &["is empty", "kiroku migrate --to postgres"]);
    }
    assert_has(&world.kiroku(&["migrate", "--to", "postgres"]).stderr, &["stop every server"]);
    server.process.kill();
    assert!(world.json(&["migrate", "--to", "postgres"])["rows"].as_u64().unwrap() > 100);
    assert_eq!(picture(&world), before);
    assert_has(&world.kiroku(&["migrate", "--to", "postgres"]).stderr, &["has a log already"]);

    world.kiroku(&["approve", waiting["approvals"][0]["id"].as_str().unwrap()]).exits(0);
    world.kiroku(&["resume", waiting["id"].as_str().unwrap()]).exits(0);
    assert!(!world.has("data"));
    let later = picture(&world);
    world.set("KIROKU_DATABASE_URL", "");
    assert_has(&world.kiroku(&["list"]).stderr, &["has been migrated to PostgreSQL"]);

    world.set("KIROKU_DATABASE_URL", &postgres.url);
    world.json(&["migrate", "--to", "sqlite"]);
    assert_has(&world.kiroku(&["list"]).stderr, &["has been migrated to SQLite"]);
    world.set("KIROKU_DATABASE_URL", "");
    assert_eq!(picture(&world), later);
    [&waiting, &writer]
        .iter()
        .for_each(|run| drop(world.kiroku(&["undo", run["id"].as_str().unwrap()]).exits(0)));
    assert_eq!((world.read("data/file").as_str(), world.has("f1")), ("kept", false));
}

#[test]
fn one_that_was_cut_short_is_run_again() {
    let (postgres, mut world) = (Postgres::start(), World::new(Provider::new(obey)));
    world.json(&["run", "zebrafish"]);
    let before = picture(&world);
    let refusal = world.kiroku(&["migrate", "--to", "mysql://me:hunter2@db"]).exits(2).stderr;
    assert!(refusal.contains("postgres://USER@HOST") && !refusal.contains("hunter2"), "{refusal}");
    world.json(&["migrate", "--to", &postgres.url]);
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    // As a kill on the way back would leave the target: marked, and half full.
    world.sql("DELETE FROM events WHERE version > 2; UPDATE bookmarks SET value = 'arriving' WHERE name = 'migrate'");
    world.json(&["migrate", "--to", "sqlite"]);
    world.set("KIROKU_DATABASE_URL", "");
    assert_eq!(picture(&world), before);
}
