//! Steps that wait for a signal.

use reqwest::Method;
use serde_json::json;

use super::*;

fn submit(world: &World, inputs: &[&str]) -> String {
    let inputs = inputs.iter().flat_map(|it| ["--input", it]);
    let arguments: Vec<_> = ["workflow", "submit", "flow.yaml"].into_iter().chain(inputs).collect();
    world.json(&arguments)["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn end_of(world: &World, run: &str) -> Value {
    wait_until("it has ended", || !world.json(&["show", run])["stop_reason"].is_null());
    world.json(&["show", run])
}

#[test]
fn a_signal_reaches_the_runs_with_its_key_and_their_waits_hold_no_worker() {
    let world = without_model(
        "inputs: { service: }\nsteps: { over: { wait: resolved, key: '{{ inputs.service }}' } }",
    );
    world.write(world.home.join("config.toml"), "server.concurrency = 1");
    let server = world.serve();
    let runs = ["service=db", "service=web", "service=db"].map(|it| submit(&world, &[it]));
    for run in &runs {
        assert_eq!(server.wait(&format!("/v1/runs/{run}"))["activity"]["kind"], "awaiting_signal");
    }
    assert_eq!(world.json(&["signal", "resolved"])["runs"], json!([]));
    let sent = world.json(&["signal", "resolved", "--key", "db", "--data", HOSTILE]);
    assert_eq!(sent["runs"], json!([runs[0], runs[2]]));
    assert_eq!([0, 2].map(|it| end_of(&world, &runs[it])["answer"].clone()), [HOSTILE; 2]);
    server
        .post("/v1/signals", json!({ "name": "resolved", "key": "web", "data": { "a": 1 } }))
        .is(200);
    assert_eq!(end_of(&world, &runs[1])["answer"], r#"{"a":1}"#);
}

#[test]
fn one_that_comes_early_is_kept_and_each_is_taken_once() {
    let world = without_model(&format!(
        "steps:
  make: {{ shell: '{}; echo ticket-7' }}
  first: {{ needs: make, wait: note, key: '{{{{ steps.make.output }}}}' }}
  rest: {{ needs: first, workflow: one.yaml, until: output == 'stop', backoff: 1ms }}
output: '{{{{ steps.first.output }}}}'",
        gated("go")
    ));
    world.write("one.yaml", "steps:\n  a: { wait: note, key: ticket-7 }\n  b: { needs: a, shell: echo $A | tee -a log, env: { A: '{{ steps.a.output }}' } }");
    let server = world.serve();
    let run = submit(&world, &[]);
    world.wait_for("go.reached");
    let note = |key: &str, data: &str| {
        let body = json!({ "name": "note", "key": key, "data": data }).to_string();
        send(server.admin(Method::POST, "/v1/signals").header("idempotency-key", data).body(body))
            .is(200)
    };
    for (key, data) in
        [("ticket-8", "other"), ("ticket-7", "one"), ("ticket-7", "two"), ("ticket-7", "two")]
    {
        assert_eq!(note(key, data)["runs"], json!([run]));
    }
    world.write("go", "");
    world.wait_for("log");
    assert_eq!(server.wait(&format!("/v1/runs/{run}"))["activity"]["kind"], "awaiting_signal");
    note("ticket-7", "stop");
    assert_eq!(end_of(&world, &run)["answer"], "one");
    assert_eq!(lines(&world, "log"), ["two", "stop"]);
}

#[test]
fn a_run_that_queues_for_its_key_has_not_begun() {
    let world = without_model("concurrency: {}\nsteps: { over: { wait: resolved } }");
    let [first, second] = [(); 2].map(|()| submit(&world, &[]));
    assert_eq!(world.json(&["signal", "resolved"])["runs"], json!([first]));
    let server = world.serve();
    end_of(&world, &first);
    assert_eq!(statuses(&server.wait(&format!("/v1/runs/{second}"))), "over=waiting");
}

#[test]
fn with_no_server_a_run_stops_at_its_wait_and_is_resumed() {
    let world = without_model("steps: { inner: { workflow: inner.yaml } }");
    world.write("inner.yaml", "steps: { over: { wait: resolved } }");
    assert_has(
        &world.kiroku(&["workflow", "run", "flow.yaml"]).exits(3).stderr,
        &["waits for a signal"],
    );
    world.json(&["signal", "resolved", "--data", "fine"]);
    assert_eq!(world.json(&["resume", "last"])["answer"], "fine");
}

#[test]
fn a_wait_times_out() {
    let world = without_model(
        "steps: { over: { wait: resolved, timeout: 1s }, page: { when: failure, shell: 'true' } }",
    );
    let _server = world.serve();
    assert_eq!(statuses(&end_of(&world, &submit(&world, &[]))), "over=timed_out page=completed");
}

#[test]
fn a_signal_after_the_timeout_is_too_late_though_no_server_has_noticed() {
    let world = without_model("steps: { over: { wait: resolved, timeout: 1s } }");
    let waiting = world.kiroku(&RUN).exits(3).json();
    let deadline: jiff::Timestamp =
        step(&waiting, "over")["until"].as_str().unwrap().parse().unwrap();
    wait_until("its time is up", || {
        jiff::Timestamp::now() > deadline + jiff::SignedDuration::from_millis(1)
    });
    world.json(&["signal", "resolved"]);
    world.kiroku(&["resume", "last"]);
    assert_eq!(statuses(&world.json(&["show", "last"])), "over=timed_out");
}

#[test]
fn a_webhooks_signal_with_the_same_body_reaches_each_run_once() {
    let mut world = without_model("steps: { a: { wait: go }, b: { needs: a, wait: go } }");
    world.set("SECRET", "the-token-of-the-sender");
    world.write(
        world.home.join("config.toml"),
        "gateway.webhooks.hook = { secret_env = 'SECRET', signal = 'go' }",
    );
    let server = world.serve();
    let post = || {
        send(
            server
                .request(Method::POST, "/webhooks/hook")
                .bearer_auth("the-token-of-the-sender")
                .body("{}"),
        )
        .is(200)
    };
    assert_eq!(post(), json!({ "runs": [], "copy": false }));
    let runs = [(); 2].map(|()| {
        let run = submit(&world, &[]);
        assert_eq!(post(), json!({ "runs": [run], "copy": false }));
        wait_for_status(&world, "b", "waiting");
        run
    });
    assert_eq!(post(), json!({ "runs": runs, "copy": true }));
}
