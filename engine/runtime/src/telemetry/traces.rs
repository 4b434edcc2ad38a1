//! OpenTelemetry spans over OTLP, in the GenAI conventions.
//!
//! Their ids are derived from the log and their times are read from it. So a turn is one trace,
//! however many processes have worked on it.

use std::time::SystemTime;

use kiroku_schemas::events::{Finish, StopReason, ToolOutcome};
use kiroku_schemas::model::{Api, ModelSpec};
use kiroku_schemas::text::clip;
use kiroku_schemas::text::word;
use kiroku_schemas::{CallId, Digest, RunId, Timestamp, Version};
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor as _};
use serde_json::{Value, json};

use super::{Operation, OperationKind};

const MAX_CONTENT_BYTES: usize = 16 << 10;

pub(super) struct Traces(pub(super) BatchSpanProcessor);

impl Traces {
    pub(super) fn export(&self, Operation { run, turn, began, ended, model, kind }: Operation) {
        let mut attributes = vec![KeyValue::new("kiroku.version", i64::from(began.version.0))];
        if let (OperationKind::Chat { .. }, Some(url)) = (&kind, &model.base_url) {
            let (host, port) =
                (url.host().trim_matches(['[', ']']), url.endpoint("").port_or_known_default());
            attributes.push(KeyValue::new("server.address", host.to_owned()));
            attributes.extend(port.map(|port| KeyValue::new("server.port", i64::from(port))));
        }
        let call_id = |call: CallId| format!("{run}.{call}");
        let mut set = |name: &str, value: opentelemetry::Value| {
            attributes.push(KeyValue::new(format!("gen_ai.{name}"), value))
        };
        let count = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX).into();
        set("conversation.id", run.to_string().into());
        if !matches!(kind, OperationKind::Tool { .. }) {
            set("provider.name", provider_name(&model).into());
            set("request.model", model.id.clone().into());
        }
        let (operation, subject, span_kind, error) = match kind {
            OperationKind::Turn { reason, exchange } => {
                set("agent.name", "kiroku".into());
                if let Some((prompt, answer)) = exchange {
                    let finish = match reason {
                        StopReason::Answered => "stop",
                        StopReason::OutOfSteps
                        | StopReason::OutOfTokens
                        | StopReason::OutOfMoney => "length",
                        _ => "error",
                    };
                    let input = json!([{ "role": "user", "parts": parts(&prompt, []) }]);
                    set("input.messages", input.to_string().into());
                    set("output.messages", output(parts(&answer, []), finish).into());
                }
                (
                    "invoke_agent",
                    "kiroku".to_owned(),
                    SpanKind::Internal,
                    (reason != StopReason::Answered).then(|| word(reason)),
                )
            }
            OperationKind::Chat { outcome, first_call, reply } => {
                if let Ok((finish, usage)) = outcome {
                    let finish = match finish {
                        Finish::Complete if first_call.is_some() => "tool_call",
                        Finish::Complete => "stop",
                        Finish::Length => "length",
                        Finish::Filtered => "content_filter",
                    };
                    let reasons = opentelemetry::Array::String(vec![finish.into()]);
                    set("response.finish_reasons", opentelemetry::Value::Array(reasons));
                    set("usage.input_tokens", count(usage.input_tokens));
                    set("usage.output_tokens", count(usage.output_tokens));
                    set("usage.cache_read.input_tokens", count(usage.cached_tokens));
                    // The conventions have renamed it, and readers know one name or the other.
                    set("usage.cache_creation.input_tokens", count(usage.cache_write_tokens));
                    set("usage.cache_write.input_tokens", count(usage.cache_write_tokens));
                    if let Some(reply) = reply {
                        let calls = (0..).zip(&reply.calls).map(|(place, call)| {
                            let id = first_call.map(|first| call_id(first.plus(place)));
                            json!({ "type": "tool_call", "id": id, "name": call.name, "arguments": bounded(&call.arguments) })
                        });
                        set("output.messages", output(parts(&reply.text, calls), finish).into());
                    }
                }
                ("chat", model.id.clone(), SpanKind::Client, outcome.err().map(word))
            }
            OperationKind::Tool { id, name, outcome, exchange } => {
                set("tool.name", name.clone().into());
                set("tool.type", "function".into());
                set("tool.call.id", call_id(id).into());
                if let Some((call, result)) = exchange {
                    set("tool.call.arguments", bounded(&call.arguments).into());
                    set("tool.call.result", bounded(&result).into());
                }
                (
                    "execute_tool",
                    name,
                    SpanKind::Internal,
                    (outcome != ToolOutcome::Ok).then(|| word(outcome)),
                )
            }
        };
        set("operation.name", operation.into());
        attributes.extend(error.clone().map(|kind| KeyValue::new("error.type", kind)));

        let (trace, root) = ids(run, turn);
        let time = |time: Timestamp| SystemTime::UNIX_EPOCH + time.since(Timestamp(0));
        self.0.on_end(SpanData {
            span_context: SpanContext::new(
                trace,
                ids(run, began.version).1,
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: if began.version == turn { SpanId::INVALID } else { root },
            parent_span_is_remote: false,
            span_kind,
            name: format!("{operation} {subject}").into(),
            start_time: time(began.time),
            end_time: time(ended),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("kiroku")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
    }

    /// Sends what is waiting, for at most five seconds.
    pub(super) fn shut_down(&self) {
        let _ = self.0.shutdown();
    }
}

/// The ids of the trace and the span that begin at an event.
fn ids(run: RunId, version: Version) -> (TraceId, SpanId) {
    let bytes = Digest::of(format!("{run} {version}").as_bytes()).0;
    (
        TraceId::from_bytes(*bytes.first_chunk().unwrap_or(&[1; 16])),
        SpanId::from_bytes(*bytes.last_chunk().unwrap_or(&[1; 8])),
    )
}

/// The conventions name a server that follows OpenAI's API after that API.
fn provider_name(model: &ModelSpec) -> &'static str {
    match model.api {
        Api::OpenaiChat | Api::OpenaiResponses => "openai",
        Api::Anthropic => "anthropic",
        Api::Scripted => "scripted",
    }
}

fn bounded(text: &str) -> String {
    clip(text, MAX_CONTENT_BYTES).into_owned()
}

fn parts(text: &str, calls: impl IntoIterator<Item = Value>) -> Value {
    let text = (!text.is_empty()).then(|| json!({ "type": "text", "content": bounded(text) }));
    text.into_iter().chain(calls).collect()
}

fn output(parts: Value, finish_reason: &str) -> String {
    json!([{ "role": "assistant", "parts": parts, "finish_reason": finish_reason }]).to_string()
}
