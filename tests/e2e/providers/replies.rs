//! Replies that are silent, empty, withheld or of no use, on every API.

use super::*;

const PRICED: &str = "models.main.price = { input = 1000.0, output = 10000.0 }";

fn message_start() -> String {
    let usage = json!({ "input_tokens": 100, "output_tokens": 1 });
    json!({ "type": "message_start", "message": { "content": [], "usage": usage } }).to_string()
}

/// A whole call that writes a file, and then this end.
fn call_that_ends(delta: Value) -> Reply {
    let input = json!({ "path": "written", "content": "x" });
    let block =
        json!({ "type": "tool_use", "id": "toolu_1", "name": "write_file", "input": input });
    let events = [
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": delta, "usage": { "output_tokens": 10 } }),
    ];
    Reply::Events([message_start()].into_iter().chain(events.map(|it| it.to_string())).collect())
}

#[test]
fn silence_within_a_call_or_reasoning_is_no_stall() {
    let cases = [
        (Api::Anthropic, "toolu_"),
        (Api::Anthropic, "content_block_start"),
        (Api::Responses, "fc_call"),
        (Api::Responses, "output_item.added"),
        (Api::Chat, "write_file"),
    ];
    std::thread::scope(|scope| {
        for (api, after) in cases {
            scope.spawn(move || {
                let write = call("write_file", json!({ "path": "long", "content": "text" }));
                let world = World::new(Provider::new(move |request| match request.step() {
                    0 => Reply::Paused(write.clone().into(), after),
                    _ => say("done"),
                }));
                speaks(&world, api, "models.main.timeouts.idle = 1");
                world.kiroku(&["run", "go"]).exits(0);
                assert_eq!((&*world.read("long"), failures(&world)), ("text", vec![]), "{after}");
            });
        }
    });
}

#[test]
fn reasoning_that_never_ends_outlasts_every_limit_but_the_total() {
    let thinking = json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "thinking", "thinking": "" } });
    let world = fails_once(Reply::Stall(vec![message_start(), thinking.to_string()]));
    speaks(
        &world,
        Api::Anthropic,
        "models.main.timeouts = { first_token = 2, idle = 1, total = 3 }",
    );
    assert_has(&world.kiroku(&["run", "go"]).exits(0).stderr, &["timeouts.total"]);
}

#[test]
fn an_empty_reply_to_results_gets_one_nudge_and_a_second_ends_the_turn() {
    for api in Api::ALL {
        for (last, answer) in [("all done", json!("all done")), ("", Value::Null)] {
            let world = World::scripted(vec![sh("true"), say(""), say(last)]);
            speaks(&world, api, "");
            let run = world.json(&["run", "go"]);
            assert_eq!((&run["stop_reason"], &run["answer"]), (&json!("answered"), &answer));
            assert_eq!(run["usage"]["input_tokens"], 300);
            assert_eq!((world.provider.count(), world.count_events("answer.refused")), (3, 1));
            assert_has(&world.provider.last().texts("user")[1], &["reply was empty"]);
            world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
            world.provider.assert_all_valid();
            world.audit();
        }
    }
}

#[test]
fn a_prompt_that_gets_two_empty_replies_is_followed_by_a_hint_and_more_are_no_answer() {
    let world = World::new(Provider::new(|it| say(if it.number < 3 { "" } else { "done" })));
    let run = world.json(&["run", "go"]);
    assert_eq!((&run["answer"], world.count_events("answer.refused")), (&json!("done"), 1));
    let asked: Vec<_> = world.provider.requests().iter().map(|it| it.texts("user").len()).collect();
    assert_eq!(asked, [1, 1, 2, 2]);
    assert_has(&world.provider.last().texts("user")[1], &["could not be read"]);
    world.audit();
}

#[test]
fn a_reply_that_fails_is_paid_for_as_its_usage_says() {
    let counts = json!({ "input_tokens": 100, "output_tokens": 10 });
    let failed = json!({ "status": "failed", "error": { "code": "server_error", "message": "no" }, "usage": counts });
    let failed = json!({ "type": "response.failed", "response": failed }).to_string();
    let mut cases = vec![
        (Api::Chat, Reply::Events(vec![finish("error"), usage()])),
        (Api::Responses, Reply::Events(vec![failed])),
        (Api::Anthropic, call_that_ends(json!({ "stop_reason": "schema_enforcement_failed" }))),
    ];
    cases.extend(Api::ALL.map(|api| (api, say(""))));
    for (api, reply) in cases {
        let world = fails_once(reply);
        speaks(&world, api, PRICED);
        let run = world.json(&["run", "go"]);
        assert_eq!((&run["answer"], failures(&world).len()), (&json!("done"), 1));
        let usage = ["input_tokens", "output_tokens", "cost"].map(|it| run["usage"][it].clone());
        assert_eq!(usage, [json!(200), json!(20), json!(0.4)], "{api:?}");
        assert!(!world.has("written"));
        world.audit();
    }
}

#[test]
fn a_stream_that_breaks_off_counts_its_usage_so_far_and_keeps_its_reservation() {
    let text = json!({ "type": "text", "text": "four".repeat(10) });
    let text = json!({ "type": "content_block_start", "index": 0, "content_block": text });
    let world =
        World::new(Provider::new(move |_| Reply::Events(vec![message_start(), text.to_string()])));
    // The cap has room for one call's reservation, and not for two.
    let settings = "models.main.price = { input = 0.0, output = 1000.0 }\nmodels.main.params.max_tokens = 1000";
    speaks(&world, Api::Anthropic, &format!("{settings}\nbudget.cost = 1.0"));
    world.kiroku(&["run", "go"]);
    let run = world.json(&["show", "last"]);
    assert_eq!((&run["stop_reason"], world.provider.count()), (&json!("out_of_money"), 1));
    let usage =
        ["input_tokens", "output_tokens", "cost", "estimated"].map(|it| run["usage"][it].clone());
    assert_eq!(usage, [json!(100), json!(10), json!(0.01), json!(true)]);
}

#[test]
fn a_refusal_runs_no_call_says_why_and_goes_to_the_fallback() {
    let details = json!({ "type": "refusal", "category": "cyber", "explanation": "It looks like an exploit." });
    let refused = call_that_ends(json!({ "stop_reason": "refusal", "stop_details": details }));
    let world = World::new(Provider::new(move |request| match request.model() {
        "fake" => refused.clone(),
        other => say(other),
    }));
    speaks(&world, Api::Anthropic, "");
    assert_has(
        &world.kiroku(&["run", "go"]).exits(1).stderr,
        &["cyber: It looks like an exploit."],
    );
    assert_eq!(world.json(&["show", "last"])["stop_reason"], "incomplete");

    let second = world.provider.model("second", Api::Chat);
    speaks(&world, Api::Anthropic, &format!("{second}models.main.fallback = ['second']"));
    let output = world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_has(&output.stderr, &["cyber", "second takes over"]);
    assert_eq!(world.provider.models(), ["fake", "fake", "second"]);
    assert_eq!(world.json(&["show", "last"])["usage"]["input_tokens"], 300);
    assert!(!world.has("written"));
    world.provider.assert_all_valid();
    world.audit();
}
