//! `retry`: going on with runs that have failed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

/// It runs one command, and then refuses its key until the switch is turned.
fn failing_halfway() -> (World, Arc<AtomicBool>) {
    let is_mended = Arc::new(AtomicBool::new(false));
    let switch = is_mended.clone();
    let behave = move |request: &Request| match request.step() {
        0 => sh("echo paid >> ledger"),
        _ if is_mended.load(Ordering::SeqCst) => say("done"),
        _ => error(401, "no such key"),
    };
    (World::new(Provider::new(behave)), switch)
}

#[test]
fn a_failed_run_goes_on_from_where_it_stopped_and_is_still_checked() {
    let (world, is_mended) = failing_halfway();
    let failed = world.kiroku(&["run", "pay", "--verify", "test -s ledger"]).exits(1);
    assert_has(&failed.stderr, &["`kiroku retry "]);
    world.kiroku(&["retry", "last"]).exits(1);

    is_mended.store(true, Ordering::SeqCst);
    let run = world.json(&["retry", "last"]);
    assert_eq!((&run["answer"], &run["outcome"]), (&json!("done"), &json!("succeeded")));
    assert_eq!(world.read("ledger"), "paid\n");
    assert_eq!(world.provider.last().texts("user").len(), 1);
    assert_has(&world.kiroku(&["retry", "last"]).stderr, &["is completed"]);
    world.audit();
}

#[test]
fn a_run_that_has_had_its_last_word_is_told_why_it_goes_on() {
    let world = World::scripted(vec![sh("true"), say("so far"), say("done")]);
    world.kiroku(&["run", "go", "--max-steps", "1"]).exits(4);
    assert_eq!(world.json(&["retry", "last"])["answer"], "done");
    assert_has(
        world.provider.last().texts("user").last().unwrap(),
        &["before the task was done", "step"],
    );
}

#[test]
fn all_that_have_failed_are_queued_again_in_their_order_and_deliver() {
    let (world, is_mended) = failing_halfway();
    let server = world.serve();
    let first = server.submit_in(&world, "first");
    let id = first.rsplit('/').next().unwrap();
    let second = server.submit(json!({ "prompt": "second", "after": [id] }));
    world.json(&[
        "cron",
        "add",
        "@yearly",
        "--name",
        "job",
        "--prompt",
        "third",
        "--deliver",
        "out.md",
    ]);
    world.kiroku(&["cron", "run", "job"]).exits(1);
    assert_eq!(server.wait(&second)["stop_reason"], "dependency_failed");

    is_mended.store(true, Ordering::SeqCst);
    assert_has(
        &world.kiroku(&["retry", "--status", "running"]).exits(2).stderr,
        &["failed or cancelled"],
    );
    let named = ["retry", id, second.rsplit('/').next().unwrap()];
    assert_has(&world.kiroku(&[&named[..], &["ffff"]].concat()).stderr, &["ffff"]);
    assert_eq!(world.json(&named)["runs"], json!(named[1..]));
    assert_eq!(
        world.json(&["retry", "--failed", "--since", "1h"])["runs"].as_array().unwrap().len(),
        1
    );
    assert_eq!(server.wait(&second)["answer"], "done");
    assert_eq!(server.get(&first).is(200)["answer"], "done");
    wait_until("the result is delivered", || {
        world.has("out.md") && world.read("out.md").contains("done")
    });
    assert_eq!(world.json(&["retry", "--failed"])["runs"], json!([]));
}
