//! Ctrl-C and `cancel` end the turn and its command, and leave a run that can go on.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn two_commands() -> World {
    let first = format!("echo partial; (setsid sleep 600 &); {}", gated("gate"));
    let calls =
        [first.as_str(), "touch second"].map(|command| ("terminal", json!({ "command": command })));
    World::scripted(vec![Reply::Call(calls.into())])
}

fn assert_cancelled_cleanly(world: &World) {
    assert_eq!(world.json(&["show", "last"])["status"], "cancelled");
    assert_eq!(world.processes(), []);
    assert_eq!(world.json(&["run", "--continue", "last", "go on"])["status"], "completed");
    let results = world.provider.results();
    assert_has(&results[0], &["partial\n", "Cancelled"]);
    assert_has(&results[1], &["Not run"]);
    assert!(!world.has("second"));
    world.audit();
}

#[test]
fn ctrl_c_kills_the_command_and_closes_every_call() {
    let world = two_commands();
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.signal(Signal::INT);
    assert_has(&run.wait().exits(130).stderr, &["cancelled", "--continue"]);
    assert_cancelled_cleanly(&world);
}

#[test]
fn cancel_reaches_a_run_in_another_process() {
    let world = two_commands();
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    assert_eq!(world.json(&["cancel", "last"])["status"], "cancelled");
    run.wait().exits(130);
    assert_cancelled_cleanly(&world);
}

#[test]
fn cancel_kills_the_command_of_a_run_whose_process_is_dead() {
    let world = two_commands();
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    assert_has(
        &world.kiroku(&["run", "--continue", "last", "x"]).exits(1).stderr,
        &["kiroku resume", "kiroku cancel"],
    );
    world.kiroku(&["cancel", "last"]).exits(0);
    assert_cancelled_cleanly(&world);
}

#[test]
fn a_run_whose_workspace_is_gone_can_be_cancelled_and_not_resumed() {
    let mut world = two_commands();
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    std::fs::remove_dir_all(std::mem::replace(&mut world.workspace, world.user.clone())).unwrap();
    let id = crate::learning::last_run(&world);
    assert_has(&world.kiroku(&["resume", &id]).exits(2).stderr, &["cannot be the workspace"]);
    assert_eq!(world.json(&["cancel", &id])["status"], "cancelled");
    assert_eq!(world.processes(), []);
}

#[test]
fn a_cancel_before_the_first_token_leaves_a_valid_history() {
    let world = World::new(Provider::new(|request| {
        if request.number == 0 { Reply::Stall(vec![]) } else { say("done") }
    }));
    let run = world.spawn(&["run", "first"]);
    wait_until("the first request", || world.provider.count() == 1);
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert_eq!(world.json(&["run", "--continue", "last", "second"])["answer"], "done");
    assert_eq!(world.provider.last().texts("user"), ["first", "second"]);
}

#[test]
fn a_finished_run_is_only_reported_and_a_late_cancel_spares_the_next_turn() {
    let world = World::scripted(vec![]);
    world.kiroku(&["run", "go"]).exits(0);
    assert_eq!(world.json(&["cancel", "last"])["status"], "completed");
    world.sql(r#"INSERT INTO inbox (stream, body) SELECT stream, '{"kind":"cancel","turn":1}' FROM streams"#);
    assert_eq!(world.json(&["run", "--continue", "last", "more"])["status"], "completed");
}

#[test]
fn a_command_can_be_stopped_after_its_executor_has_left_the_settings() {
    let world = two_commands();
    world.configure("executors.gone.network = false");
    let run = world.spawn(&["run", "go", "--executor", "gone"]);
    world.wait_for("gate.reached");
    run.kill();
    world.configure("");
    assert_eq!(world.json(&["cancel", "last"])["status"], "cancelled");
    assert_eq!(world.processes(), []);
}

/// A terminal signals the whole group, and so also a keeper that is only just starting.
#[test]
fn ctrl_c_cancels_cleanly_at_any_moment_of_a_row_of_quick_commands() {
    use std::os::unix::process::CommandExt as _;
    let world = World::new(Provider::new(|request| sh(&format!("echo {}", request.number))));
    for _ in 0..25 {
        let asked = world.provider.count();
        let run = Process::start(world.command(BINARY).args(["run", "go"]).process_group(0));
        wait_until("commands are being run", || world.provider.count() > asked + 1);
        rustix::process::kill_process_group(run.pid(), Signal::INT).unwrap();
        run.wait().exits(130);
    }
}
