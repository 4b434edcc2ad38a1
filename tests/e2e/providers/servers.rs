//! What one provider's server does in a way of its own.

use super::*;

#[test]
fn mistral_takes_over_another_models_calls_and_gets_no_stream_options() {
    let world = World::new(Provider::new(|request| match (request.model(), request.step()) {
        ("fake", 0) | ("mistral", 1) => sh("true"),
        ("fake", _) => error(401, "no entry"),
        _ => say("done"),
    }));
    world.configure(&format!(
        "model = 'main'\nmodels.main.fallback = ['mistral']\n{}models.mistral.params.stream_options = false",
        world.provider.model("mistral", Api::Chat)
    ));
    let run = world.json(&["run", "go"]);
    assert_eq!((&run["answer"], &run["usage"]["input_tokens"]), (&json!("done"), &json!(300)));
    let last = world.provider.last();
    let ids: Vec<_> = last.messages("tool").iter().map(|it| &it["tool_call_id"]).collect();
    assert_eq!(ids, ["k00000001", "M00010000"]);
    world.provider.assert_all_valid();
    world.audit();

    world.configure("models.main.params.stream_options = { include_usage = false }");
    assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &["`stream_options` is Kiroku's"]);
}

#[test]
fn thinking_that_gemini_counts_only_in_the_total_is_output() {
    let usage =
        json!({ "usage": { "prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 105 } });
    let events = vec![delta(json!({ "content": "hi" })), finish("stop"), usage.to_string()];
    assert_eq!(
        fails_once(Reply::Events(events)).json(&["run", "go"])["usage"]["output_tokens"],
        96
    );
}

#[test]
fn geminis_filters_are_no_answer() {
    let ended = |reason| {
        fails_once(Reply::Events(vec![delta(json!({ "content": "It was the" })), finish(reason)]))
    };
    let world = ended("content_filter: RECITATION");
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["content filter", "RECITATION"]);
    assert_eq!(world.json(&["show", "last"])["stop_reason"], "incomplete");

    let world = ended("function_call_filter: MALFORMED_FUNCTION_CALL");
    assert_eq!(world.json(&["run", "go"])["answer"], "done");
    assert_eq!(failures(&world), ["broken"]);
}

#[test]
fn reasoning_goes_back_in_the_form_that_it_came_in() {
    let details = json!([{ "type": "reasoning.encrypted", "data": "AAAA" }]);
    let part =
        |text: &str| json!({ "type": "thinking", "thinking": [{ "type": "text", "text": text }] });
    let cases = [
        (
            [json!({ "reasoning": "let me " }), json!({ "reasoning": "think" })],
            json!({ "content": null, "reasoning": "let me think" }),
        ),
        (
            [json!({ "reasoning": "let me think" }), json!({ "reasoning_details": details })],
            json!({ "content": null, "reasoning_details": details }),
        ),
        (
            [
                json!({ "content": [part("let me ")] }),
                json!({ "content": [part("think"), { "type": "text", "text": "Now." }] }),
            ],
            json!({ "content": [part("let me think"), { "type": "text", "text": "Now." }] }),
        ),
    ];
    for (thoughts, expected) in cases {
        let call = json!({ "tool_calls": [write_call("a", "one")] });
        let events = thoughts.into_iter().chain([call]).map(delta).chain([finish("tool_calls")]);
        let world = World::scripted(vec![Reply::Events(events.collect())]);
        world.kiroku(&["run", "go"]).exits(0);
        let mut sent = world.provider.last().messages("assistant")[0].clone();
        sent.as_object_mut().unwrap().retain(|key, _| key != "role" && key != "tool_calls");
        assert_eq!(sent, expected);
        let replied = world.events("last").into_iter().find(|it| it["kind"] == "model.replied");
        assert_eq!(replied.unwrap()["content"]["reasoning"], "let me think");
        world.audit();
    }
}
