use kiroku_schemas::events::{FailureClass, Finish};
use kiroku_schemas::model::Api;
use serde_json::{Value, json};

use crate::assemble::Assembler;
use crate::{Completion, ModelError};

fn push(chunk: &str) -> Result<(), ModelError> {
    Assembler::new(Api::OpenaiChat, &mut |_| {}).push(chunk)
}

fn assemble(deltas: &[Value]) -> Result<Completion, ModelError> {
    let mut ignore = |_: crate::Delta<'_>| {};
    let mut assembler = Assembler::new(Api::OpenaiChat, &mut ignore);
    for delta in deltas {
        assembler.push(&json!({ "choices": [{ "delta": delta }] }).to_string())?;
    }
    assembler.push(r#"{"choices":[{"finish_reason":"stop"}],"usage":null,"error":null}"#)?;
    assembler.finish(100)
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
    push(r#"{"usage":{"prompt_tokens":10.5,"completion_tokens":-1}}"#).unwrap();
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
fn missing_usage_is_estimated() {
    let usage = assemble(&[json!({ "content": "12345678" })]).unwrap().usage;
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.estimated), (100, 2, true));
}

fn whole(chunk: &str) -> Result<Completion, ModelError> {
    let mut ignore = |_: crate::Delta<'_>| {};
    let mut assembler = Assembler::new(Api::OpenaiChat, &mut ignore);
    assembler.push(chunk)?;
    assembler.mark_done();
    assembler.finish(100)
}

#[test]
fn an_empty_reply_counts_only_if_the_model_is_said_to_be_done() {
    assert!(whole(r#"{"choices":[{"finish_reason":"stop"}]}"#).unwrap().reply.is_empty());
    for chunk in ["{}", r#"{"choices":[{"finish_reason":"tool_calls"}]}"#] {
        assert_eq!(whole(chunk).unwrap_err().class, FailureClass::Broken);
    }
}

#[test]
fn a_reported_cost_is_read_and_includes_what_the_users_own_key_has_paid() {
    let cost = |more: &str| {
        let usage = format!(
            r#"{{"prompt_tokens":9,"cost_details":{{"upstream_inference_cost":2}},{more}}}"#
        );
        let done = whole(&format!(r#"{{"choices":[{{"finish_reason":"stop"}}],"usage":{usage}}}"#));
        let usage = done.unwrap().usage;
        assert_eq!(usage.input_tokens, 9);
        usage.cost.map(f64::from)
    };
    assert_eq!(cost(r#""cost":0.25"#), Some(0.25));
    assert_eq!(cost(r#""cost":0.25,"is_byok":true"#), Some(2.25));
    assert_eq!([cost(r#""cost":-1"#), cost(r#""cost":{"total_cost":1}"#)], [None, None]);
}

#[test]
fn an_error_inside_a_stream_is_classified_like_any_other() {
    let push = |chunk| push(chunk).unwrap_err().class;
    assert_eq!(push(r#"{"error":{"code":429,"message":"slow down"}}"#), FailureClass::Throttled);
    assert_eq!(push(r#"{"error":"overloaded"}"#), FailureClass::Server);
    let ended = whole(r#"{"choices":[{"finish_reason":"error"}]}"#);
    assert_eq!(ended.unwrap_err().class, FailureClass::Broken);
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
    let Completion { reply, finish: Finish::Complete, .. } = done.unwrap() else { panic!() };
    let kept: Value = serde_json::from_str(&reply.opaque[0].json).unwrap();
    assert_eq!(json!({ "reasoning_details": kept }), block(0, "ab", "sig".into()));
    assert!(reply.opaque[0].signed);
}
