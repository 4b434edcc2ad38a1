//! Chat Completions as real servers speak it, and as they fail.

mod credentials;
mod errors;
mod replies;
mod servers;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn fragments(fragments: &[Value], reason: &str) -> Reply {
    let deltas = fragments.iter().map(|fragment| delta(json!({ "tool_calls": [fragment] })));
    Reply::Events(deltas.chain([finish(reason), "[DONE]".to_owned()]).collect())
}

fn write_call(id: &str, path: &str) -> Value {
    let arguments = json!({ "path": path, "content": path }).to_string();
    json!({ "index": 0, "id": id, "function": { "name": "write_file", "arguments": arguments } })
}

fn fails_once(failure: Reply) -> World {
    World::new(Provider::new(
        move |request| if request.number == 0 { failure.clone() } else { say("done") },
    ))
}

fn refusal(status: u16, error: Value) -> Reply {
    Reply::Http { status, headers: vec![], body: json!({ "error": error }).to_string() }
}

fn speaks(world: &World, api: Api, more: &str) {
    world.configure(&format!("model = 'main'\nmodels.main.api = '{}'\n{more}", api.name()));
}

fn failures(world: &World) -> Vec<Value> {
    let failed = world.events("last").into_iter().filter(|it| it["kind"] == "model.failed");
    failed.map(|mut it| it["facts"]["class"].take()).collect()
}

#[test]
fn calls_that_share_an_index_or_lack_one_all_arrive_whole() {
    let world = World::scripted(vec![fragments(
        &[
            write_call("a", "one"),
            json!({ "index": 0, "id": "b", "function": { "name": "write_file", "arguments": r#"{"path":"two","# } }),
            json!({ "function": { "arguments": r#""content":"two"}"# } }),
        ],
        "stop",
    )]);
    assert_eq!(world.results().len(), 2);
    assert_eq!([world.read("one"), world.read("two")], ["one", "two"]);
}

#[test]
fn nulls_and_a_late_name_are_taken_and_empty_arguments_are_validated() {
    let world = World::scripted(vec![Reply::Events(vec![
        delta(
            json!({ "reasoning": "hm", "reasoning_content": "hm", "tool_calls": [{ "index": 0, "id": "", "function": { "arguments": null } }] }),
        ),
        json!({ "choices": [{ "index": 0 }] }).to_string(),
        delta(json!({ "tool_calls": [{ "index": 0, "function": { "name": "read_file" } }] })),
        finish("tool_calls"),
    ])]);
    assert_has(
        &world.results()[0],
        &["`read_file` was not run", "\"path\" is a required property"],
    );
}

#[test]
fn a_reused_call_id_loses_no_result_and_the_first_goes_back_unchanged() {
    let turn = |paths: &[&str]| {
        fragments(
            &paths.iter().map(|path| write_call("call_0", path)).collect::<Vec<_>>(),
            "tool_calls",
        )
    };
    let world = World::scripted(vec![turn(&["a"]), turn(&["b", "c"]), turn(&["d"])]);
    let results = world.results();
    assert_eq!(
        results.iter().map(|result| result.rsplit('/').next().unwrap()).collect::<Vec<_>>(),
        ["a.", "b.", "c.", "d."]
    );
    assert_eq!(world.provider.last().messages("tool")[0]["tool_call_id"], "call_0");
    world.audit();
}

#[test]
fn cut_off_arguments_are_never_run_and_the_retries_are_bounded() {
    for (reason, advice) in [("length", "output limit"), ("tool_calls", "cut off")] {
        let cut = json!({ "index": 0, "id": "x", "function": { "name": "write_file", "arguments": r#"{"path":"a","content":"hel"# } });
        let world =
            World::new(Provider::new(move |_| fragments(std::slice::from_ref(&cut), reason)));
        world.kiroku(&["run", "go"]).exits(4);
        assert!(!world.has("a") && world.provider.count() == 7);
        assert_has(&world.provider.results()[0], &[advice]);
    }
}

#[test]
fn reasoning_and_signatures_go_back_unchanged_across_a_restart() {
    let details = json!([{ "type": "reasoning.encrypted", "data": "AAAA==", "id": "r1" }]);
    let signature = json!({ "google": { "thought_signature": "c2ln" } });
    let world = World::new(Provider::new(move |request| {
        let Some(reply) = request.messages("assistant").pop() else {
            let function = json!({ "name": "terminal", "arguments": json!({ "command": gated("gate") }).to_string() });
            return Reply::Events(vec![
                delta(json!({ "reasoning_content": "let me " })),
                delta(json!({ "reasoning_content": "think\n", "reasoning_details": details })),
                delta(
                    json!({ "tool_calls": [{ "id": "x", "function": function, "extra_content": signature }] }),
                ),
                finish("stop"),
            ]);
        };
        let intact = reply["reasoning_content"] == "let me think\n"
            && reply["reasoning_details"] == details
            && reply["tool_calls"][0]["extra_content"] == signature;
        if intact { say("done") } else { error(400, "the reasoning or its signature is missing") }
    }));
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    assert_eq!(world.json(&["resume", "last"])["answer"], "done");
}

#[test]
fn a_throttle_waits_as_told_on_a_timer_that_survives_a_restart() {
    let in_eight_hours = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(8);
    let date = jiff::fmt::rfc2822::DateTimePrinter::new()
        .timestamp_to_rfc9110_string(&in_eight_hours)
        .unwrap();
    let throttles = [
        (vec![("Retry-After", "28800".to_owned())], "{}"),
        (vec![("Retry-After", date)], "{}"),
        (vec![], r#"{"error":{"message":"Usage limit reached","resets_in_seconds":28800}}"#),
    ];
    for (headers, body) in throttles {
        let world = fails_once(Reply::Http { status: 429, headers, body: body.to_owned() });
        let run = world.spawn(&["run", "go"]);
        run.wait_to_say("trying again in ");
        run.kill();
        let waiting = world.json(&["list", "--status", "waiting"])[0].clone();
        let at: jiff::Timestamp = waiting["activity"]["at"].as_str().unwrap().parse().unwrap();
        assert!(at.duration_since(in_eight_hours).abs().as_mins() < 5, "{at}");

        let resume = world.spawn(&["resume"]);
        resume.wait_to_say("trying again in ");
        assert_eq!(world.json(&["show", "last"])["activity"]["at"], waiting["activity"]["at"]);
        resume.signal(Signal::INT);
        resume.wait().exits(130);
        assert_eq!(world.provider.count(), 1);
    }
}

#[test]
fn the_retry_comes_no_sooner_than_asked() {
    let world = fails_once(Reply::Http {
        status: 429,
        headers: vec![("Retry-After", "1".to_owned())],
        body: String::new(),
    });
    world.kiroku(&["run", "go"]).exits(0);
    let events = world.events("last");
    let newest = |kind: &str| events.iter().rfind(|event| event["kind"] == kind).unwrap();
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(
        time(&newest("model.requested")["time"])
            .duration_since(time(&newest("model.failed")["time"]))
            .as_millis()
            >= 1000
    );
}

#[test]
fn quota_auth_and_refusals_are_told_apart_and_not_retried() {
    let cases = [
        (
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            "quota or credit is spent",
        ),
        (401, "Incorrect API key", "refused the key"),
        (404, "model not found", "check the model's `id` and `base_url`"),
    ];
    for (status, said, meaning) in cases {
        let world = fails_once(error(status, said));
        assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &[said, meaning]);
        assert_eq!(world.provider.count(), 1);
        assert_eq!(world.json(&["run", "--continue", "last", "go on"])["answer"], "done");
    }
}

#[test]
fn a_server_that_stays_down_is_given_up_on() {
    let world = World::new(Provider::new(|_| error(503, "overloaded")));
    assert_has(
        &world.kiroku(&["run", "go"]).exits(1).stderr,
        &["gave up after 6 attempts", "overloaded"],
    );
    assert_eq!(world.provider.count(), 6);
    world.provider.close();
    assert_has(
        &world.kiroku(&["run", "go"]).exits(1).stderr,
        &["cannot reach", &world.provider.url()],
    );
}

#[test]
fn keep_alives_hold_off_none_of_the_three_deadlines() {
    let token = || vec![delta(json!({ "content": "one" }))];
    for (limit, events) in [("first_token", vec![]), ("idle", token()), ("total", token())] {
        let world = World::new(Provider::new(move |_| Reply::Stall(events.clone())));
        world.configure(&format!("models.main.timeouts.{limit} = 1\nretry.attempts = 2"));
        assert_has(
            &world.kiroku(&["run", "go"]).exits(1).stderr,
            &["2 attempts", &format!("timeouts.{limit}")],
        );
    }
}

#[test]
fn a_dropped_stream_is_retried_and_stays_out_of_the_history() {
    let half = delta(json!({ "content": "half a sen" }));
    let mid_stream_error = json!({ "error": { "message": "upstream died" } }).to_string();
    for events in
        [vec![half.clone()], vec![half.clone(), "{\"choi".to_owned()], vec![half, mid_stream_error]]
    {
        let world = fails_once(Reply::Events(events));
        assert_eq!(world.kiroku(&["run", "go"]).exits(0).stdout, "done\n");
        assert_eq!(world.provider.requests()[0].bytes, world.provider.last().bytes);
    }
}

#[test]
fn a_finished_reply_counts_without_its_end_marker_and_without_a_stream() {
    let plain = json!({ "choices": [{ "message": { "content": "whole" } }], "usage": { "prompt_tokens": 100 } });
    let replies = [
        Reply::Events(vec![delta(json!({ "content": "whole" })), finish("stop"), usage()]),
        Reply::Http { status: 200, headers: vec![], body: plain.to_string() },
    ];
    for reply in replies {
        let run = fails_once(reply).json(&["run", "go"]);
        assert_eq!((&run["answer"], &run["usage"]["input_tokens"]), (&json!("whole"), &json!(100)));
    }
}

#[test]
fn an_answer_cut_at_the_output_limit_is_not_passed_off_as_done() {
    let output =
        fails_once(Reply::Events(vec![delta(json!({ "content": "so f" })), finish("length")]))
            .kiroku(&["run", "go"])
            .exits(1);
    assert_eq!(output.stdout, "so f\n");
    assert_has(&output.stderr, &["output limit", "--continue"]);
}

#[test]
fn text_is_shown_while_it_streams() {
    let world = fails_once(Reply::Stall(vec![delta(json!({ "content": "first words" }))]));
    let run = world.spawn(&["run", "go"]);
    run.wait_to_say("first words");
    assert_eq!(world.count_events("model.replied"), 0);
}

#[test]
fn a_shorthand_needs_no_settings() {
    let mut world = World::scripted(vec![]);
    std::fs::remove_file(world.home.join("config.toml")).unwrap();
    world.set("OPENAI_API_KEY", "sk-for-this-test");
    world.set("KIROKU_MODEL", "openai/vendor/some-model");
    world.set("OPENAI_BASE_URL", &world.provider.url());
    world.kiroku(&["run", "go"]).exits(0);
    let request = world.provider.last();
    assert_eq!(
        (&*request.headers["authorization"], &request.json["model"]),
        ("Bearer sk-for-this-test", &json!("vendor/some-model"))
    );
    let selected = world.events("last").into_iter().find(|it| it["kind"] == "model.selected");
    assert_eq!(selected.unwrap()["content"]["base_url"], world.provider.url());
}

#[test]
fn the_scripted_model_runs_the_commands_in_a_prompt() {
    let world = World::scripted(vec![]);
    let run = world.json(&["run", "--model", "scripted", "$ echo one > f\n$ cat f"]);
    assert_eq!((&run["answer"], world.provider.count()), (&json!("one\n[exit status 0]"), 0));
    assert_has(
        world.json(&["run", "--continue", "last", "hello"])["answer"].as_str().unwrap(),
        &["scripted model"],
    );
    world.audit();
}

#[test]
fn a_plain_reply_that_has_no_end_in_sight_fails_at_once() {
    let headers = vec![("content-type", "application/json".to_owned())];
    let world = fails_once(Reply::Http { status: 200, headers, body: " ".repeat(17 << 20) });
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["its limit of 16 MiB"]);
    assert_eq!(world.provider.count(), 1);
}
