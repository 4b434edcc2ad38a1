//! Limits are on by default, and hold across restarts.

use serde_json::json;

use crate::support::*;

fn endless() -> Provider {
    Provider::new(|request| match request.json.get("tools") {
        Some(_) => call("read_file", json!({ "path": format!("file-{}", request.step()) })),
        None => say("what I did so far"),
    })
}

#[test]
fn when_steps_run_out_a_last_call_without_tools_sums_up() {
    let world = World::new(endless());
    let output = world.kiroku(&["run", "go"]).exits(4);
    assert_eq!((output.stdout.as_str(), world.provider.count()), ("what I did so far\n", 91));
    assert_has(&output.stderr, &["out of steps", "--max-steps", "--continue"]);

    let run = world
        .kiroku(&["run", "--continue", "last", "more", "--max-steps", "2", "--json"])
        .exits(4)
        .json();
    assert_eq!((&run["stop_reason"], &run["steps"]), (&json!("out_of_steps"), &json!(94)));
    world.audit();
}

#[test]
fn an_unknown_tool_called_for_ever_is_stopped() {
    let world =
        World::new(Provider::new(|request| call("teleport", json!({ "try": request.number }))));
    assert_has(&world.kiroku(&["run", "go"]).exits(4).stderr, &["stopped in a loop"]);
    assert_eq!(world.provider.count(), 7);
    assert_has(&world.provider.results()[0], &["unknown tool `teleport`", "read_file"]);
}

fn alternating_without_usage() -> Provider {
    Provider::new(|request| {
        let function = json!({ "name": "read_file", "arguments": json!({ "path": (["a", "b"][request.step() % 2]) }).to_string() });
        Reply::Events(vec![
            delta(json!({ "tool_calls": [{ "index": 0, "id": "x", "function": function }] })),
            finish("tool_calls"),
        ])
    })
}

#[test]
fn a_cycle_of_successful_calls_is_stopped_and_missing_usage_is_estimated() {
    let world = World::new(alternating_without_usage());
    ["a", "b"].iter().for_each(|name| world.write(name, name));
    let run = world.kiroku(&["run", "go", "--json"]).exits(4).json();
    assert_eq!(
        (&run["stop_reason"], &run["steps"], &run["usage"]["estimated"]),
        (&json!("stuck"), &json!(21), &json!(true))
    );
    let sent: usize =
        world.provider.requests().iter().map(|request| request.bytes.len().div_ceil(4)).sum();
    assert_eq!(run["usage"]["input_tokens"], sent);
}

#[test]
fn the_token_limit_is_checked_before_a_call() {
    let world = World::new(alternating_without_usage());
    world.configure("budget.tokens = 6000");
    let run = world.kiroku(&["run", "go", "--json"]).exits(4).json();
    assert_eq!(run["stop_reason"], "out_of_tokens");
    assert!((3000..=6000).contains(&run["usage"]["input_tokens"].as_u64().unwrap()), "{run}");
}

#[test]
fn a_restart_neither_refills_the_budget_nor_takes_a_new_one() {
    let world =
        World::scripted(vec![sh("echo 1"), sh(&gated("gate")), sh("echo 3"), sh("touch never")]);
    let run = world.spawn(&["run", "go", "--max-steps", "3"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    world.configure("budget.steps = 50");
    world.kiroku(&["resume"]).exits(4);
    assert!(world.provider.count() == 4 && !world.has("never"));
}
