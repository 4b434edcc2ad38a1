//! Several nodes on a real PostgreSQL.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::queue::{assert_each_ran_once, obedient};
use crate::support::*;

pub(crate) fn on_postgres() -> (World, Postgres) {
    let (mut world, postgres) = (obedient(), Postgres::start());
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    (world, postgres)
}

/// A server with a home of its own.
pub(crate) fn node(world: &World, name: &str, settings: &str) -> Process {
    let home = world.root.path().join(name);
    world.write(home.join("config.toml"), world.read(world.home.join("config.toml")) + settings);
    Process::start(world.serve_command("127.0.0.1:0").env("KIROKU_HOME", home))
}

#[test]
fn three_nodes_finish_every_task_once_through_a_kill_a_stall_and_a_database_crash() {
    let (world, postgres) = on_postgres();
    world.configure("node.lease_seconds = 3\nserver.concurrency = 4");
    // All at once, on a database that has no tables yet.
    let [killed, stalled, steady] =
        ["a", "b", "c"].map(|name| node(&world, name, "")).map(Server::once_listening);
    let task = |number: usize, then: &str| {
        steady.submit_in(&world, &format!("echo {number} >> lines; {then}"))
    };
    let started = || world.read("lines").lines().count();

    (0..12).for_each(|number| drop(task(number, &gated("gate"))));
    wait_until("every node is full", || started() == 12);
    (12..60).for_each(|number| drop(task(number, "sleep 0.2")));
    killed.process.kill();
    stalled.process.signal(Signal::STOP);
    world.write("gate", "");
    wait_until("the others' runs have been taken over", || {
        steady.count("completed") >= 12
            && steady.get("/v1/runs?status=running").text.matches("gate").count() == 0
    });
    stalled.process.signal(Signal::CONT);
    stalled.process.wait_to_say("an append was refused");

    (60..90).for_each(|number| drop(task(number, "sleep 0.2")));
    wait_until("work is under way", || started() > 62);
    postgres.tell("halt");
    wait_until("the node notices", || send(steady.request(Method::GET, "/readyz")).status == 503);
    send(steady.request(Method::GET, "/healthz")).is(200);
    postgres.tell("revive");

    wait_until("all are done", || steady.count("completed") == 90);
    assert_each_ran_once(&world, 90);
    send(stalled.request(Method::GET, "/readyz")).is(200);
}

#[test]
fn a_run_stays_with_the_machine_that_has_its_workspace() {
    let (world, _postgres) = on_postgres();
    let start = |machine: &str| {
        Server::once_listening(node(&world, machine, &format!("node.machine = '{machine}'")))
    };
    let north = start("north");
    let run = north.submit(json!({ "prompt": "echo kept > file" }));
    assert_eq!(north.wait(&run)["machine"], "north");
    north.process.kill();

    let south = start("south");
    south.post(&format!("{run}/messages"), json!({ "prompt": "cat file" })).is(200);
    assert_eq!(south.wait(&south.submit(json!({ "prompt": "true" })))["machine"], "south");
    assert_eq!(south.get(&run).is(200)["status"], "queued");
    let id = run.rsplit('/').next().unwrap();
    assert_has(&world.kiroku(&["show", id]).exits(0).stdout, &["north, to which the run is bound"]);
    assert_has(&world.kiroku(&["run", "--continue", id, "x"]).exits(1).stderr, &["only there"]);

    let _north = start("north");
    assert_eq!(south.wait(&run)["answer"], "kept\n[exit status 0]");
}

#[test]
fn the_feed_goes_on_after_a_dump_is_restored_into_another_cluster() {
    let (mut world, old) = on_postgres();
    let psql = |script: &str, from: &str, to: &str| {
        Process::start(world.command("sh").args(["-c", script, from, to])).wait().exits(0)
    };
    psql("yes 'SELECT pg_current_xact_id();' | head -n 500 | psql -q $0", &old.url, "");
    world.kiroku(&["run", "true"]).exits(0);
    let before = world.serve().get("/v1/events");
    let new = Postgres::start();
    psql("pg_dump $0 | psql -q -v ON_ERROR_STOP=1 $1", &old.url, &new.url);

    world.set("KIROKU_DATABASE_URL", &new.url);
    let server = world.serve();
    assert_eq!(server.get("/v1/events").is(200), before.is(200));
    world.kiroku(&["run", "true"]).exits(0);
    let cursor = before.next_page().unwrap();
    wait_until("the new run is in the feed", || {
        server.get(&cursor).is(200) == json!(world.events("last"))
    });
}

#[test]
fn the_commands_work_on_postgres_as_on_sqlite() {
    let (mut world, postgres) = on_postgres();
    world.kiroku(&["run", "printf 'a\\0語'; rm -r x"]).exits(3);
    world.kiroku(&["approve", "last"]).exits(0);
    assert_has(&world.kiroku(&["resume"]).exits(0).stdout, &["a␀語"]);
    assert_eq!(world.json(&["rebuild"])["runs"], 1);
    world.audit();
    assert_has(&world.kiroku(&["doctor"]).exits(0).stdout, &["PostgreSQL"]);
    assert_has(&world.kiroku(&["backup", "copy"]).exits(2).stderr, &["pg_dump"]);
    assert!(!world.home.join("kiroku.db").exists());

    world.set("KIROKU_DATABASE_URL", &format!("{}-absent", postgres.url));
    assert_has(&world.kiroku(&["list"]).exits(1).stderr, &["does not exist", "createdb"]);

    postgres.tell("halt");
    world.set("KIROKU_DATABASE_URL", &postgres.url.replace("kiroku@", "kiroku:hunter2@"));
    let refusal = world.kiroku(&["list"]).exits(1).stderr;
    assert!(refusal.contains("KIROKU_DATABASE_URL") && !refusal.contains("hunter2"), "{refusal}");
}
