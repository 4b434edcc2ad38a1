//! OpenTelemetry spans over OTLP, in the GenAI conventions.
//!
//! Their ids are derived from the log and their times are read from it. So a turn is one trace,
//! however many processes have worked on it.

use std::time::{Duration, SystemTime};

use kiroku_schemas::events::{StopReason, ToolOutcome};
use kiroku_schemas::model::{Api, ModelSpec};
use kiroku_schemas::text::clip;
use kiroku_schemas::text::word;
use kiroku_schemas::{Digest, RunId, Timestamp, Version};
use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig as _};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanProcessor as _,
};
use serde_json::{Value, json};

use super::{Operation, OperationKind};
use crate::Error;

/// Spans that are waiting when the process is killed are lost, so they do not wait long.
const BATCH_DELAY: Duration = Duration::from_millis(500);
const MAX_CONTENT_BYTES: usize = 16 << 10;

pub(super) struct Traces(BatchSpanProcessor);

impl Traces {
    /// `None` unless an endpoint is set. The SDK reads the other `OTEL_*` variables itself.
    pub(super) fn from_environment() -> Result<Option<Self>, Error> {
        let variable = |name: &str| {
            std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty())
        };
        let of_exporter = |name: &str| {
            variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let is_off = variable("SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || variable("TRACES_EXPORTER").is_some_and(|it| it == "none");
        if is_off || of_exporter("ENDPOINT").is_none() {
            return Ok(None);
        }
        let protocol = match of_exporter("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => {
                return Err(Error::Usage(format!(
                    "traces go out as http/protobuf or http/json, and OTEL_EXPORTER_OTLP_PROTOCOL says `{other}`"
                )));
            }
        };
        let exporter = SpanExporter::builder().with_http().with_protocol(protocol).build();
        let exporter = exporter.map_err(|error| {
            Error::Usage(format!("the OTEL_* variables cannot be used: {error}"))
        })?;
        let mut batches = BatchConfigBuilder::default();
        if variable("BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(BATCH_DELAY);
        }
        let mut resource = Resource::builder();
        if variable("SERVICE_NAME").is_none()
            && variable("RESOURCE_ATTRIBUTES").is_none_or(|it| !it.contains("service.name="))
        {
            resource = resource.with_service_name("kiroku");
        }
        let mut processor =
            BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
        processor.set_resource(&resource.build());
        Ok(Some(Self(processor)))
    }

    pub(super) fn export(&self, Operation { run, turn, began, ended, model, kind }: Operation) {
        let mut attributes = vec![KeyValue::new("kiroku.version", i64::from(began.version.0))];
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
                    set("input.messages", message("user", &prompt, []).into());
                    set("output.messages", message("assistant", &answer, []).into());
                }
                (
                    "invoke_agent",
                    "kiroku".to_owned(),
                    SpanKind::Internal,
                    (reason != StopReason::Answered).then(|| word(reason)),
                )
            }
            OperationKind::Chat { outcome, reply } => {
                if let Ok((finish, usage)) = outcome {
                    set(
                        "response.finish_reasons",
                        opentelemetry::Value::Array(opentelemetry::Array::String(vec![
                            word(finish).into(),
                        ])),
                    );
                    set("usage.input_tokens", count(usage.input_tokens));
                    set("usage.output_tokens", count(usage.output_tokens));
                    set("usage.cache_read.input_tokens", count(usage.cached_tokens));
                }
                if let Some(reply) = reply {
                    let calls = reply.calls.iter().map(|it| json!({ "type": "tool_call", "name": it.name, "arguments": bounded(&it.arguments) }));
                    set("output.messages", message("assistant", &reply.text, calls).into());
                }
                ("chat", model.id.clone(), SpanKind::Client, outcome.err().map(word))
            }
            OperationKind::Tool { id, name, outcome, exchange } => {
                set("tool.name", name.clone().into());
                set("tool.type", "function".into());
                set("tool.call.id", format!("{run}.{id}").into());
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

fn message(role: &str, text: &str, calls: impl IntoIterator<Item = Value>) -> String {
    let text = (!text.is_empty()).then(|| json!({ "type": "text", "content": bounded(text) }));
    json!([{ "role": role, "parts": text.into_iter().chain(calls).collect::<Vec<_>>() }])
        .to_string()
}
