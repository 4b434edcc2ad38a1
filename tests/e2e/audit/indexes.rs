//! What is read from an index or a cache is what the events say.

use serde_json::json;

use super::id_of;
use crate::learning::*;
use crate::support::*;

#[test]
fn counts_from_the_summaries_of_like_runs_are_those_of_all_runs() {
    let world = puppet();
    act(&world, &[create("deploy", "Run make."), create("tidy", "Sweep.")]);
    for number in 0..9 {
        let both = [view("deploy"), view("tidy")];
        act(&world, &both[..if number % 3 == 0 { 2 } else { 1 }]);
        if number % 4 == 0 {
            world.kiroku(&["rate", "last", "good"]).exits(0);
        }
    }
    assert_eq!(["deploy", "tidy"].map(|it| listed(&world, it)["uses"].clone()), [9, 3]);
    // As of a time, every run's own events are read.
    let whole = world.json(&["graph", "--at", "2999-01-01", "stats"]);
    let sampled = world.json(&["graph", "stats"]);
    assert_eq!((&sampled["nodes"], &sampled["edges"]), (&whole["nodes"], &whole["edges"]));
    assert_eq!(sampled["edges"]["used_in"], 12);
}

#[test]
fn a_filtered_audit_finds_just_what_the_whole_one_has() {
    let world = puppet();
    act(&world, &[super::run_in_shell("false"), remember("Tea is at four.")]);
    act(&world, &[create("deploy", "Run make.")]);
    let all = world.json(&["audit"]);
    for (flag, field, value) in [
        ("--tool", "tool", "terminal"),
        ("--tool", "tool", "memory"),
        ("--kind", "kind", "lesson.revised"),
        ("--kind", "kind", "turn.ended"),
        ("--outcome", "outcome", "error"),
        ("--actor", "actor", "tool"),
    ] {
        let expected: Vec<_> =
            all.as_array().unwrap().iter().filter(|it| it[field] == value).collect();
        assert!(!expected.is_empty(), "{flag} {value}");
        assert_eq!(world.json(&["audit", flag, value]), json!(expected), "{flag} {value}");
    }
    assert_eq!(world.json(&["audit", "--since", "2020-01-01"]), all);
    assert_eq!(world.json(&["audit", "--tool", "no_such_tool"]), json!([]));
}

#[test]
fn a_long_run_that_a_server_has_read_shows_what_another_process_adds_and_erases() {
    let world = World::new(Provider::new(|_| say("done")));
    let server = world.serve();
    let run = id_of(&server.post("/v1/runs?wait=true", json!({ "prompt": "private" })).is(200));
    let path = format!("/v1/runs/{run}");
    for _ in 0..25 {
        server.post(&format!("{path}/messages?wait=true"), json!({ "prompt": "more" })).is(200);
    }
    assert!(server.get(&path).is(200)["version"].as_u64() > Some(120));
    world.kiroku(&["run", "--continue", &run, "from elsewhere"]).exits(0);
    assert_eq!(server.get(&path).is(200), world.json(&["list"])[0]);
    world.kiroku(&["replay", &run]).exits(0);
    world.kiroku(&["forget", &run, "--yes"]).exits(0);
    assert!(!server.get(&path).is(200).to_string().contains("private"));
}
