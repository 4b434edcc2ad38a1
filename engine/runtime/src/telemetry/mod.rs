//! Metrics and traces. Both are made of the same thing: an intent in the log, closed by its result.
//! So they tell only of what was committed, and an operation is whole even across a restart.

mod exporter;
mod metrics;
mod of_log;
mod traces;

use std::sync::Arc;

use kiroku_config::Config;
use kiroku_core::{Mark, Run};
use kiroku_schemas::events::{
    FailureClass, Finish, Purpose, RunEvent, StopReason, ToolOutcome, Usage,
};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::{Entry, Reply, ToolCall};
use kiroku_schemas::{CallId, RunId, Timestamp, Version};

use self::metrics::Metrics;
use self::traces::Traces;

pub(crate) struct Telemetry {
    pub(crate) metrics: Metrics,
    traces: Option<Arc<Traces>>,
    with_content: bool,
    /// About the variables that cannot be used.
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Operation {
    run: RunId,
    /// The version at which its turn began.
    turn: Version,
    began: Mark,
    ended: Timestamp,
    model: Arc<ModelSpec>,
    kind: OperationKind,
}

/// The optional parts are content, which is off by default.
enum OperationKind {
    Turn {
        reason: StopReason,
        exchange: Option<(String, String)>,
    },
    Chat {
        outcome: Result<(Finish, Usage), FailureClass>,
        first_call: Option<CallId>,
        reply: Option<Reply>,
    },
    Tool {
        id: CallId,
        name: String,
        outcome: ToolOutcome,
        exchange: Option<(ToolCall, String)>,
    },
}

impl Telemetry {
    pub(crate) fn new(config: &Config) -> Self {
        let mut warnings = vec![];
        let traces = exporter::from_environment(&mut warnings).map(Traces).map(Arc::new);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Self {
            metrics: Metrics::new(),
            with_content: traces.is_some() && config.settings.telemetry.content,
            traces,
            warnings,
        }
    }

    /// `run` is the state before `event`.
    pub(crate) fn operation_closed_by(
        &self,
        id: RunId,
        run: &Run,
        event: &RunEvent,
        now: Timestamp,
    ) -> Option<Operation> {
        let began = run.opening_of(event)?;
        let kind = match event {
            RunEvent::ModelReplied { facts, content } => OperationKind::Chat {
                outcome: Ok((facts.finish, facts.usage)),
                first_call: content
                    .as_ref()
                    .filter(|it| !it.calls.is_empty())
                    .map(|_| run.last_call.plus(1)),
                reply: content.as_ref().filter(|_| self.with_content).cloned(),
            },
            RunEvent::ModelFailed { facts, .. } => {
                OperationKind::Chat { outcome: Err(facts.class), first_call: None, reply: None }
            }
            RunEvent::ToolFinished { facts, content } => {
                let call = run.call(facts.call)?;
                let exchange = content
                    .as_ref()
                    .filter(|_| self.with_content)
                    .map(|output| (call.clone(), output.text.clone()));
                OperationKind::Tool {
                    id: facts.call,
                    name: call.name.clone(),
                    outcome: facts.outcome,
                    exchange,
                }
            }
            RunEvent::TurnEnded { facts, .. } => {
                let prompt =
                    run.transcript.get(run.open_turn()?.first_entry).filter(|_| self.with_content);
                let exchange = match prompt {
                    Some(Entry::User(prompt)) => {
                        Some((prompt.text.clone(), run.answer().unwrap_or_default().to_owned()))
                    }
                    _ => None,
                };
                OperationKind::Turn { reason: facts.reason, exchange }
            }
            _ => return None,
        };
        let purpose = match event {
            RunEvent::ModelReplied { facts, .. } => facts.purpose,
            RunEvent::ModelFailed { facts, .. } => facts.purpose,
            _ => Purpose::Work,
        };
        Some(Operation {
            run: id,
            turn: run.open_turn()?.began.version,
            began,
            ended: now,
            model: run.model_for(purpose).cloned().unwrap_or_default(),
            kind,
        })
    }

    pub(crate) fn report(&self, operation: Operation) {
        self.metrics.observe(&operation);
        if let Some(traces) = &self.traces {
            traces.export(operation);
        }
    }

    pub(crate) async fn flush(&self) {
        if let Some(traces) = self.traces.clone() {
            let _ = tokio::task::spawn_blocking(move || traces.shut_down()).await;
        }
    }
}
