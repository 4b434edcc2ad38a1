//! Concurrency keys.

use serde_json::json;

use super::*;

/// Each run signs a log, and goes on once there is a file with its name.
fn keyed(concurrency: &str) -> World {
    without_model(&format!(
        "concurrency: {concurrency}
inputs: {{ service: , name: }}
steps:
  work: {{ shell: 'echo $NAME >> log; {}', env: {{ NAME: '{{{{ inputs.name }}}}' }} }}
  tidy: {{ when: always, shell: echo /$NAME >> log, env: {{ NAME: '{{{{ inputs.name }}}}' }} }}",
        gated("$NAME")
    ))
}

fn submit(world: &World, service: &str, name: &str) -> String {
    let (service, name) = (format!("service={service}"), format!("name={name}"));
    let run =
        world.json(&["workflow", "submit", "flow.yaml", "--input", &service, "--input", &name]);
    run["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_in_line(world: &World, run: &str) {
    wait_until("it waits for its key", || {
        world.json(&["show", run])["workflow"]["waits_for_key"] == true
    });
}

fn end_of(server: &Server, run: &str) -> Value {
    server.wait(&format!("/v1/runs/{run}"))["stop_reason"].clone()
}

#[test]
fn runs_with_one_key_go_in_order_and_those_that_wait_hold_no_worker() {
    let world = keyed("{ key: '{{ inputs.service }}' }");
    world.write(world.home.join("config.toml"), "server.concurrency = 2");
    let server = world.serve();
    let runs = ["a", "b", "c", "d"].map(|name| submit(&world, "db", name));
    runs[1..].iter().for_each(|run| wait_in_line(&world, run));
    world.write("other", "");
    assert_eq!(end_of(&server, &submit(&world, "web", "other")), "answered");
    // A cancel frees it, and so does one that comes in the line.
    ["c", "d"].iter().for_each(|name| world.write(name, ""));
    [&runs[1], &runs[0]].iter().for_each(|run| drop(world.json(&["cancel", run])));
    assert_eq!(end_of(&server, &runs[3]), "answered");
    let log = lines(&world, "log").into_iter().filter(|it| !it.ends_with("other"));
    assert_eq!(log.collect::<Vec<_>>(), ["a", "/a", "c", "/c", "d", "/d"]);
}

#[test]
fn a_limit_holds_between_processes_with_no_server() {
    let world = keyed("{ limit: 2 }");
    let start = |name: &str| {
        world.spawn(
            &[&RUN[..], &["--input", "service=", "--input", &format!("name={name}")]].concat(),
        )
    };
    let (first, second) = (start("a"), start("b"));
    ["a.reached", "b.reached"].iter().for_each(|it| world.wait_for(it));
    let third = start("c");
    third.wait_to_say("waits for its concurrency key");
    ["c", "a"].iter().for_each(|name| world.write(name, ""));
    [first, third].into_iter().for_each(|it| drop(it.wait().exits(0)));
    assert_eq!(lines(&world, "log")[2..], ["/a", "c", "/c"]);
    world.write("b", "");
    second.wait().exits(0);
}

#[test]
fn a_run_can_be_skipped_or_replace_the_one_before() {
    for (overlap, ends, log) in [
        ("skip", ["answered", "skipped"], "a /a"),
        ("replace", ["cancelled", "answered"], "a /a b /b"),
    ] {
        let world = keyed(&format!("{{ overlap: {overlap} }}"));
        let server = world.serve();
        let first = submit(&world, "", "a");
        world.wait_for("a.reached");
        world.write("b", "");
        let second = end_of(&server, &submit(&world, "", "b"));
        world.write("a", "");
        assert_eq!(json!([end_of(&server, &first), second]), json!(ends));
        assert_eq!(lines(&world, "log").join(" "), log);
    }
}

#[test]
fn a_debounce_leaves_the_newest_of_a_burst() {
    let world = keyed("{ debounce: 1s }");
    let runs = ["a", "b", "c"].map(|name| submit(&world, "", name));
    world.write("c", "");
    let server = world.serve();
    assert_eq!(runs.map(|run| end_of(&server, &run)), ["skipped", "skipped", "answered"]);
}

#[test]
fn a_step_does_not_wait_for_the_key_of_its_own_workflow() {
    let world = without_model("concurrency: { key: one }\nsteps: { a: { workflow: inner.yaml } }");
    world.write("inner.yaml", "concurrency: { key: one }\nsteps: { a: { shell: 'true' } }");
    assert_has(&world.kiroku(&RUN).exits(1).stderr, &["would wait for ever"]);
}
