//! Firings of the past, inputs by hand, jitter, and a schedule that pauses itself.

use serde_json::{Value, json};

use crate::support::*;

fn scheduled(yaml: &str, flags: &[&str]) -> World {
    let world = World::scripted(vec![]);
    world.write("flow.yaml", yaml);
    world.json(&[&["cron", "add", "--name", "job", "--workflow", "flow.yaml"], flags].concat());
    world
}

fn history(world: &World) -> Vec<Value> {
    world.json(&["cron", "history", "job"]).as_array().unwrap().clone()
}

#[test]
fn a_backfill_runs_each_firing_in_order_whatever_became_of_the_last() {
    let yaml = "steps: { a: { shell: 'mkdir lock; echo $DUE >> log; rmdir lock; [[ $DUE != *-02T* ]]', env: { DUE: '{{ due_at }}' } } }";
    let world = scheduled(yaml, &["0 9 * * *", "--tz", "Asia/Tokyo"]);
    world.json(&["cron", "pause", "job"]);
    let backfill =
        |from, to| world.kiroku(&["cron", "backfill", "job", "--from", from, "--to", to, "--json"]);
    assert_has(&backfill("2020-03-01 10:00", "2020-03-01 11:00").exits(2).stderr, &["no firing"]);
    assert_has(&backfill("2010-01-01", "2020-01-01").exits(2).stderr, &["at most 1000"]);
    let queued = backfill("2020-03-01 09:00", "2020-03-03T00:00:00Z").exits(0).json();
    let server = world.serve();
    let end = |it: &Value| {
        server.wait(&format!("/v1/runs/{}", it["run"].as_str().unwrap()))["status"].clone()
    };
    assert_eq!(
        queued.as_array().unwrap().iter().map(end).collect::<Vec<_>>(),
        ["completed", "failed", "completed"]
    );
    assert_eq!(
        world.read("log"),
        "2020-03-01T00:00:00Z\n2020-03-02T00:00:00Z\n2020-03-03T00:00:00Z\n"
    );
}

#[test]
fn a_run_by_hand_takes_inputs_for_that_once() {
    let world = scheduled(
        "inputs: { a: one, b: two }\nsteps: { s: { sleep: 0s } }\noutput: '{{ inputs.a }} {{ inputs.b }}'",
        &["@yearly", "--input", "a=1"],
    );
    assert_eq!(world.json(&["cron", "run", "job", "--input", "b=2"])["answer"], "1 2");
    assert_eq!(world.json(&["cron", "run", "job"])["answer"], "1 two");
    assert_has(
        &world.kiroku(&["cron", "run", "job", "--input", "c=3"]).exits(2).stderr,
        &["no input named `c`"],
    );
}

#[test]
fn it_pauses_itself_after_failures_in_a_row_and_says_so() {
    let world = scheduled(
        "steps: { a: { shell: 'false' } }",
        &["every 1s", "--pause-after", "2", "--deliver", "out.md"],
    );
    let _server = world.serve();
    wait_until("it has said so", || {
        world.has("out.md") && world.read("out.md").contains("paused itself, after 2 failures")
    });
    assert_eq!(world.json(&["cron", "show", "job"])["status"], "paused");
    assert_eq!(history(&world).iter().filter(|it| it["fate"] == "started").count(), 2);
    assert_has(
        &world.kiroku(&["status", "--json"]).stdout,
        &["paused_schedule", "job has paused itself"],
    );
    assert_eq!(world.json(&["cron", "resume", "job"])["failures"], json!(0));
}

#[test]
fn jitter_holds_a_run_back_and_a_firing_that_is_skipped_says_for_which() {
    let world = scheduled("steps: { a: { approve: Well } }", &["every 1s", "--jitter", "24h"]);
    let _server = world.serve();
    wait_until("one is skipped", || {
        history(&world).first().is_some_and(|it| it["fate"] == "skipped")
    });
    let (skipped, started) = (
        history(&world).remove(0),
        history(&world).into_iter().find(|it| it["fate"] == "started").unwrap(),
    );
    let run = world.json(&["show", started["run"].as_str().unwrap()]);
    let [due, start] = [&started["due_at"], &run["start_at"]]
        .map(|it| it.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!((1..86_400_000).contains(&(start.as_millisecond() - due.as_millisecond())));
    assert_has(
        skipped["reason"].as_str().unwrap(),
        &[run["id"].as_str().unwrap().get(28..).unwrap(), "had not finished"],
    );
}
