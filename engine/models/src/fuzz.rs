//! The fuzzer's target for providers' streams.

#![allow(clippy::panic, clippy::unwrap_used, reason = "how a finding is reported")]

use std::sync::Arc;

use kiroku_schemas::events::{Context, Cut, Purpose, ToolOutcome};
use kiroku_schemas::model::{Api, ModelSpec};
use kiroku_schemas::transcript::{Entry, Reply, Step, ToolResult, TranscriptView};
use serde::de::IgnoredAny;

use crate::assemble::Assembler;
use crate::{Delta, RENDERER, RenderInput, Renderer};

const APIS: [Api; 3] = [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic];

/// Each line is an event's data. A reply that is taken can be sent back, to any API.
pub fn stream(input: &[u8]) {
    replies_in(input)
        .for_each(|(api, reply)| APIS.into_iter().for_each(|to| send_back(api, &reply, to)));
}

fn replies_in(input: &[u8]) -> impl Iterator<Item = (Api, Reply)> {
    APIS.into_iter().filter_map(move |api| {
        let mut emit = |_: Delta<'_>| {};
        let mut assembler = Assembler::new(api, &mut emit);
        String::from_utf8_lossy(input).lines().try_for_each(|data| assembler.push(data)).ok()?;
        assembler.mark_done();
        Some((api, assembler.finish(1).ok()?.reply))
    })
}

fn send_back(from: Api, reply: &Reply, to: Api) {
    let model = |api| ModelSpec { api, ..ModelSpec::default() };
    let result = ToolResult {
        outcome: ToolOutcome::Ok,
        text: "ok".to_owned(),
        images: vec![],
        untrusted: false,
    };
    let results = vec![Some(result); reply.calls.len()];
    let step = Step { model: Arc::new(model(from)), reply: reply.clone(), results, advice: vec![] };
    let request = Renderer::default().render(RenderInput {
        renderer: RENDERER,
        model: &model(to),
        template: "Be useful.",
        context: &Context::default(),
        tools: "[]",
        transcript: &[Entry::User("go".into()), Entry::Step(step), Entry::User("on".into())],
        view: &TranscriptView::default(),
        purpose: Purpose::Work,
        next_cut: Cut::default(),
        room: 10_000,
    });
    serde_json::from_slice::<IgnoredAny>(&request.unwrap().body).unwrap();
}

pub fn streams() -> Vec<Vec<u8>> {
    [
        r#"{"choices":[{"delta":{"reasoning_content":"Hm","reasoning_details":[{"type":"reasoning.text","index":0,"text":"a"}]}}]}
{"choices":[{"delta":{"content":"<think>x</think>語","tool_calls":[{"index":0,"id":"a","function":{"name":"t","arguments":"{\"p\""},"extra_content":{"g":1}}]}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":9,"completion_tokens":2}}"#,
        r#"{"choices":[{"message":{"content":[{"type":"text","text":"Hi"}],"tool_calls":[{"function":{"name":"t","arguments":{"p":1}}}]},"finish_reason":"length"}]}"#,
        r#"{"type":"response.output_item.done","output_index":0,"item":{"type":"reasoning","id":"r","encrypted_content":"e","summary":[]}}
{"type":"response.output_text.delta","output_index":1,"delta":"Hi"}
{"type":"response.output_item.done","output_index":1,"item":{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Hi"}]}}
{"type":"response.output_item.done","output_index":2,"item":{"type":"function_call","call_id":"c","name":"t","arguments":"{}"}}
{"type":"response.completed","response":{"status":"completed","output":[],"usage":{"input_tokens":9,"output_tokens":2}}}"#,
        r#"{"type":"message_start","message":{"content":[],"usage":{"input_tokens":9,"cache_read_input_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}
{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"s"}}
{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"Hi"}}
{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c","name":"t","input":{}}}
{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":"{\"p\":1}"}}
{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":2}}
{"type":"message_stop"}"#,
    ]
    .map(Vec::from)
    .into()
}

#[test]
fn the_examples_are_replies_and_pass() {
    for example in streams() {
        assert!(replies_in(&example).count() > 0);
        stream(&example);
    }
}
