//! What still runs once a workflow has been cancelled or has timed out.

use rustix::process::Signal;

use super::*;

/// Its `work` goes on until it is stopped, and its `tidy` until there is a file `go`.
fn with_cleanup(top: &str) -> World {
    without_model(&format!(
        "{top}
steps:
  work: {{ shell: '{}' }}
  next: {{ needs: work, shell: 'true' }}
  page: {{ when: failure, shell: 'true' }}
  tidy: {{ when: always, shell: 'touch tidying; {}' }}",
        gated("never"),
        gated("go")
    ))
}

#[track_caller]
fn end_of_last(world: &World) -> Value {
    wait_until("it has ended", || !world.json(&["show", "last"])["stop_reason"].is_null());
    world.json(&["show", "last"])
}

#[test]
fn a_cancel_leaves_the_cleanup_to_run_and_a_second_one_stops_it() {
    let world = with_cleanup("");
    let _server = world.serve();
    for (is_patient, tidy) in [(false, "cancelled"), (true, "completed")] {
        world.json(&["workflow", "submit", "flow.yaml"]);
        wait_for_status(&world, "work", "running");
        assert_has(&world.kiroku(&["cancel", "last"]).exits(0).stdout, &["cleans up"]);
        wait_for_status(&world, "tidy", "running");
        if is_patient {
            world.write("go", "")
        } else {
            drop(world.json(&["cancel", "last"]))
        }
        let run = end_of_last(&world);
        assert_eq!(
            statuses(&run),
            format!("work=cancelled next=cancelled page=cancelled tidy={tidy}")
        );
        assert_eq!(run["status"], "cancelled");
    }
}

#[test]
fn so_do_two_ctrl_c() {
    let world = with_cleanup("");
    let process = world.spawn(&RUN);
    world.wait_for("never.reached");
    process.signal(Signal::INT);
    world.wait_for("tidying");
    process.signal(Signal::INT);
    assert_has(&statuses(&process.wait().exits(130).json()), &["tidy=cancelled"]);
}

#[test]
fn a_timeout_is_a_failure_and_its_cleanup_has_a_limit_too() {
    let world = with_cleanup("timeout: 1s\ncleanup_timeout: 5s");
    let run = world.kiroku(&RUN).exits(1).json();
    assert_eq!(statuses(&run), "work=cancelled next=cancelled page=completed tidy=cancelled");
    assert_eq!(run["stop_reason"], "timed_out");
    assert!(world.has("tidying"));
}

#[test]
fn a_nested_workflow_that_waits_at_a_gate_cleans_up_with_a_server_or_without() {
    for has_server in [false, true] {
        let world = without_model(
            "steps: { inner: { workflow: inner.yaml }, tidy: { when: always, shell: echo outer >> log } }",
        );
        world.write(
            "inner.yaml",
            "steps: { gate: { approve: Well }, tidy: { when: always, shell: echo inner >> log } }",
        );
        world.kiroku(&RUN).exits(3);
        let _server = has_server.then(|| world.serve());
        world.json(&["cancel", "last"]);
        assert_eq!(end_of_last(&world)["status"], "cancelled");
        assert_eq!(lines(&world, "log"), ["inner", "outer"]);
    }
}

#[test]
fn the_timeout_holds_while_a_gate_waits() {
    let world = without_model("timeout: 2s\nsteps: { gate: { approve: Well } }");
    let _server = world.serve();
    world.json(&["workflow", "submit", "flow.yaml"]);
    assert_eq!(end_of_last(&world)["stop_reason"], "timed_out");
}

#[test]
fn a_cleanup_that_fails_after_a_cancel_is_told_and_so_is_the_retry_that_mends_it() {
    let world = without_model(
        "steps: { gate: { approve: Well }, tidy: { when: always, shell: test -e mended } }",
    );
    world.kiroku(&["workflow", "run", "flow.yaml", "--deliver", "out.md"]).exits(3);
    world.kiroku(&["cancel", "last"]);
    assert_has(
        end_of_last(&world)["error"].as_str().unwrap(),
        &["cleanup is not done: step tidy failed"],
    );

    world.write("mended", "");
    world.write("flow.yaml", "steps: { tidy: { when: always, shell: test -e mended } }");
    let retried = world.kiroku(&["workflow", "retry", "last", "--file", "flow.yaml"]).exits(0);
    assert_eq!(retried.stderr.matches("out.md").count(), 1, "{}", retried.stderr);
    assert_has(
        &world.read("out.md"),
        &["cancelled, and its cleanup is not done", "tried again, and has completed"],
    );
}
