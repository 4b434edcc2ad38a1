use std::sync::Arc;

use kiroku_schemas::Digest;
use kiroku_schemas::events::{Context, FailureClass, Finish, Purpose, Section, ToolOutcome};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::{Entry, Reply, Step, ToolCall, ToolResult};
use serde_json::{Value, json};

use super::assemble::Assembler;
use crate::{Completed, ModelError, RENDERER, RenderError, Renderer, Request, Scene};

fn assemble(deltas: &[Value]) -> Result<Completed, ModelError> {
    let mut assembler = Assembler::default();
    for delta in deltas {
        assembler.push(&json!({ "choices": [{ "delta": delta }] }).to_string(), &mut |_| {})?;
    }
    assembler
        .push(r#"{"choices":[{"finish_reason":"stop"}],"usage":null,"error":null}"#, &mut |_| {})?;
    assembler.finish(400)
}

fn calls(fragments: &[Value]) -> Vec<[String; 3]> {
    let deltas: Vec<_> =
        fragments.iter().map(|fragment| json!({ "tool_calls": [fragment] })).collect();
    let calls = assemble(&deltas).unwrap().reply.calls;
    calls.into_iter().map(|call| [call.id, call.name, call.arguments]).collect()
}

fn fragment(
    index: impl Into<Value>,
    id: impl Into<Value>,
    name: impl Into<Value>,
    arguments: impl Into<Value>,
) -> Value {
    json!({ "index": index.into(), "id": id.into(), "function": { "name": name.into(), "arguments": arguments.into() } })
}

#[test]
fn a_new_id_starts_a_new_call_whatever_its_index() {
    let both = [
        fragment(0, "a", "x", r#"{"p":1}"#),
        fragment(0, "b", "y", r#"{"p":"#),
        fragment(0, (), (), "2}"),
    ];
    assert_eq!(calls(&both), [["a", "x", r#"{"p":1}"#], ["b", "y", r#"{"p":2}"#]]);
}

#[test]
fn a_fragment_with_no_index_or_id_joins_the_last_call() {
    let parts =
        [fragment(0, "a", "x", "{}"), fragment(1, "b", "y", "{"), fragment((), (), (), "}")];
    assert_eq!(calls(&parts), [["a", "x", "{}"], ["b", "y", "{}"]]);
}

#[test]
fn interleaved_calls_are_kept_apart_by_index_even_under_one_id() {
    let parts = [
        fragment(0, "a", "x", "{"),
        fragment(1, "a", "y", "["),
        fragment(0, "", "", "}"),
        fragment(1, "a", "y", "]"),
    ];
    assert_eq!(calls(&parts), [["a", "x", "{}"], ["a", "y", "[]"]]);
}

#[test]
fn whole_calls_with_nothing_to_tell_them_apart_do_not_fuse() {
    let twins = [fragment((), "", "x", json!({ "p": 1 })), fragment((), "", "x", r#"{"p":2}"#)];
    assert_eq!(calls(&twins), [["", "x", r#"{"p":1}"#], ["", "x", r#"{"p":2}"#]]);
}

#[test]
fn a_late_id_and_a_repeated_header_make_no_second_call_and_a_second_name_does() {
    let one = [fragment(0, (), "x", "{"), fragment(0, "a", (), "}"), fragment(0, "a", "x", "")];
    assert_eq!(calls(&one), [["a", "x", "{}"]]);
    assert_eq!(
        calls(&[fragment(0, "a", "x", ""), fragment(0, "a", "y", "{}")]),
        [["a", "x", ""], ["a", "y", "{}"]]
    );
}

#[test]
fn usage_that_makes_no_sense_spoils_nothing() {
    Assembler::default()
        .push(r#"{"usage":{"prompt_tokens":10.5,"completion_tokens":-1}}"#, &mut |_| {})
        .unwrap();
}

#[test]
fn nulls_both_reasoning_fields_and_a_late_name_are_all_taken() {
    let done = assemble(&[
        json!({ "role": null, "content": null, "reasoning": "hm", "reasoning_content": "hm" }),
        json!({ "tool_calls": [fragment(0, "", (), ())] }),
        Value::Null,
        json!({ "tool_calls": [fragment(0, (), "late", ())] }),
    ]);
    let reply = done.unwrap().reply;
    assert_eq!(
        (reply.reasoning.as_str(), reply.calls.len(), reply.calls[0].name.as_str()),
        ("hm", 1, "late")
    );
}

#[test]
fn missing_usage_is_estimated_and_an_empty_reply_fails() {
    let usage = assemble(&[json!({ "content": "12345678" })]).unwrap().usage;
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.estimated), (100, 2, true));
    assert_eq!(assemble(&[json!({ "content": " " })]).unwrap_err().class, FailureClass::Broken);
}

#[test]
fn an_error_inside_a_stream_is_classified_like_any_other() {
    let push = |chunk| Assembler::default().push(chunk, &mut |_| {}).unwrap_err().class;
    assert_eq!(push(r#"{"error":{"code":429,"message":"slow down"}}"#), FailureClass::Throttled);
    assert_eq!(push(r#"{"error":"overloaded"}"#), FailureClass::Server);
    assert_eq!(push(r#"{"choices":[{"finish_reason":"error"}]}"#), FailureClass::Broken);
}

#[test]
fn reasoning_fragments_are_joined_and_an_unsigned_block_is_dropped() {
    let block = |index: u32, text: &str, signature: Value| {
        let block = json!({ "type": "reasoning.text", "format": "anthropic-claude-v1", "index": index, "text": text, "signature": signature });
        json!({ "reasoning_details": [block] })
    };
    let done = assemble(&[
        block(0, "a", Value::Null),
        block(0, "b", "sig".into()),
        block(1, "c", Value::Null),
        json!({ "content": "x" }),
    ]);
    let Completed { reply, finish: Finish::Complete, .. } = done.unwrap() else { panic!() };
    let kept: Value = serde_json::from_str(&reply.opaque[0].json).unwrap();
    assert_eq!(json!({ "reasoning_details": kept }), block(0, "ab", "sig".into()));
    assert!(reply.opaque[0].signed);
}

fn model(id: &str) -> Arc<ModelSpec> {
    let params = [("temperature".to_owned(), "0.5".to_owned())].into();
    Arc::new(ModelSpec { id: id.to_owned(), params, ..ModelSpec::default() })
}

fn step(reply: Reply) -> Entry {
    let result = ToolResult { outcome: ToolOutcome::Ok, text: "ok".to_owned(), images: vec![] };
    Entry::Step(Step { model: model("m"), results: vec![Some(result); reply.calls.len()], reply })
}

fn calling(calls: &[[&str; 3]]) -> Entry {
    let call = |[id, name, arguments]: [&str; 3]| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
        opaque: vec![],
    };
    step(Reply { calls: calls.iter().copied().map(call).collect(), ..Reply::default() })
}

fn render(
    renderer: &mut Renderer,
    id: &str,
    transcript: &[Entry],
    purpose: Purpose,
) -> Result<Request, RenderError> {
    renderer.render(Scene {
        renderer: RENDERER,
        model: &model(id),
        template: "Be useful.\n",
        context: &Context {
            sections: vec![Section { title: "Persona".into(), text: "Calm.\n".into() }],
        },
        tools: r#"[{"name":"t","description":"d","parameters":{"z":1, "a":2}}]"#,
        transcript,
        purpose,
    })
}

fn text(id: &str, transcript: &[Entry]) -> String {
    String::from_utf8(
        render(&mut Renderer::default(), id, transcript, Purpose::Work).unwrap().body.into(),
    )
    .unwrap()
}

/// If this fails, old logs no longer replay. Add a renderer version; do not change the text.
#[test]
fn version_1_renders_these_bytes_for_ever() {
    let transcript = [
        Entry::User("one \"語\"\n".into()),
        Entry::User("two".into()),
        calling(&[["a", "t", r#"{ "p": 1 }"#], ["a", "no such", r#"{"p":"cut"#], ["", "t", ""]]),
    ];
    let expected = concat!(
        r#"{"model":"m","stream":true,"stream_options":{"include_usage":true},"temperature":0.5,"#,
        r#""tools":[{"type":"function","function":{"name":"t","description":"d","parameters":{"z":1, "a":2}}}],"#,
        r#""messages":[{"role":"system","content":"Be useful.\n\n# Persona\n\nCalm."},"#,
        r#"{"role":"user","content":"one \"語\"\n"},"#,
        r#"{"role":"assistant","content":"[This turn ended before I replied.]"},"#,
        r#"{"role":"user","content":"two"},{"role":"assistant","content":null,"tool_calls":["#,
        r#"{"id":"a","type":"function","function":{"name":"t","arguments":"{ \"p\": 1 }"}},"#,
        r#"{"id":"k00000002","type":"function","function":{"name":"invalid_tool_name","arguments":"{}"}},"#,
        r#"{"id":"k00000003","type":"function","function":{"name":"t","arguments":"{}"}}]},"#,
        r#"{"role":"tool","tool_call_id":"a","content":"ok"},"#,
        r#"{"role":"tool","tool_call_id":"k00000002","content":"ok"},"#,
        r#"{"role":"tool","tool_call_id":"k00000003","content":"ok"}]}"#,
    );
    assert_eq!(text("m", &transcript), expected);
}

#[test]
fn opaque_fields_go_back_exactly_and_only_to_their_own_model() {
    let mut assembler = Assembler::default();
    let chunk = r#"{"choices":[{"finish_reason":"stop","delta":{"reasoning_content":"","tool_calls":[
        {"id":"a","function":{"name":"t"},"extra_content":{"google": {"thought_signature":"s\u003d"}}}]}}]}"#;
    assembler.push(chunk, &mut |_| {}).unwrap();
    let transcript = [Entry::User("go".into()), step(assembler.finish(0).unwrap().reply)];
    let own = text("m", &transcript);
    assert!(
        own.contains(r#""extra_content":{"google": {"thought_signature":"s\u003d"}}"#),
        "{own}"
    );
    assert!(own.contains(r#""reasoning_content":"""#), "{own}");
    let other = text("another", &transcript);
    assert!(!other.contains("signature") && !other.contains("reasoning"), "{other}");
}

#[test]
fn a_call_without_its_result_is_never_sent() {
    let Entry::Step(mut open) = calling(&[["a", "t", "{}"]]) else { panic!() };
    open.results[0] = None;
    let rendered = render(&mut Renderer::default(), "m", &[Entry::Step(open)], Purpose::Work);
    assert!(matches!(rendered, Err(RenderError::OpenCall(_))));
}

#[test]
fn rendering_step_by_step_equals_rendering_afresh_and_ids_stay_unique() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut renderer, mut transcript) = (Renderer::default(), vec![]);
        for _ in 0..20 {
            let mut call = || [["", "call_0", "k00000003"][random.usize(..3)], "t", "{}"];
            let calls = [call(), call()];
            transcript.push(if random.bool() {
                calling(&calls)
            } else {
                Entry::User("more".into())
            });
            let purpose = if random.u8(..5) == 0 { Purpose::Summary } else { Purpose::Work };
            let request = render(&mut renderer, "m", &transcript, purpose).unwrap();
            assert_eq!(
                request.body,
                render(&mut Renderer::default(), "m", &transcript, purpose).unwrap().body
            );
            assert_eq!(request.digest, Digest::of(&request.body));

            let body: Value = serde_json::from_slice(&request.body).unwrap();
            assert_eq!(body.get("tools").is_some(), purpose == Purpose::Work);
            let ids: Vec<_> = body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|it| it["tool_call_id"].as_str())
                .collect();
            assert_eq!(
                ids.iter().collect::<std::collections::HashSet<_>>().len(),
                ids.len(),
                "seed {seed}"
            );
        }
    }
}
