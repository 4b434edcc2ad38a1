//! What one server counts for `/metrics`. Labels come from closed sets, never from a user's or a model's text.

use kiroku_config::Config;
use kiroku_schemas::text::word;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::{Operation, OperationKind};
use crate::{Error, Log};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,

    working: Gauge,
    turns: Family<Labels<1>, Counter>,
    model_calls: Family<Labels<1>, Counter>,
    tokens: Family<Labels<1>, Counter>,
    tool_calls: Family<Labels<2>, Counter>,
    requests: Family<Labels<2>, Counter>,
    model_seconds: Histogram,
    tool_seconds: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("kiroku");
        let (all, seconds) = (&mut registry, || Histogram::new(exponential_buckets(0.01, 4.0, 9)));
        Self {
            working: add(all, "runs_working", "Runs that this server is working", Gauge::default()),
            turns: add(all, "turns", "Turns ended on this server", Family::default()),
            model_calls: add(
                all,
                "model_calls",
                "Model calls ended on this server",
                Family::default(),
            ),
            tokens: add(
                all,
                "tokens",
                "Tokens of those calls; input includes cached",
                Family::default(),
            ),
            tool_calls: add(
                all,
                "tool_calls",
                "Tool calls ended on this server",
                Family::default(),
            ),
            requests: add(all, "http_requests", "HTTP requests answered", Family::default()),
            model_seconds: add(all, "model_call_seconds", "How long model calls took", seconds()),
            tool_seconds: add(all, "tool_call_seconds", "How long tool calls took", seconds()),
            registry,
        }
    }

    pub(super) fn observe(&self, operation: &Operation) {
        let seconds = operation.ended.since(operation.began.time).as_secs_f64();
        match &operation.kind {
            OperationKind::Turn { reason, .. } => {
                self.turns.get_or_create(&[("reason", word(reason))]).inc();
            }
            OperationKind::Chat { outcome, .. } => {
                self.model_calls
                    .get_or_create(&[("outcome", outcome.map_or_else(word, |_| "ok".to_owned()))])
                    .inc();
                self.model_seconds.observe(seconds);
                let usage = outcome.map(|(_, usage)| usage).unwrap_or_default();
                for (kind, tokens) in [
                    ("input", usage.input_tokens),
                    ("output", usage.output_tokens),
                    ("cached", usage.cached_tokens),
                ] {
                    self.tokens.get_or_create(&[("kind", kind.to_owned())]).inc_by(tokens);
                }
            }
            OperationKind::Tool { name, outcome, .. } => {
                self.tool_calls
                    .get_or_create(&[("tool", name.clone()), ("outcome", word(outcome))])
                    .inc();
                self.tool_seconds.observe(seconds);
            }
        }
    }

    pub(crate) fn set_working(&self, runs: usize) {
        self.working.set(runs.try_into().unwrap_or(i64::MAX));
    }

    pub(crate) fn count_request(&self, route: &'static str, status: u16) {
        self.requests
            .get_or_create(&[("route", route.to_owned()), ("status", status.to_string())])
            .inc();
    }

    pub(crate) async fn render(&self, log: &Log, config: &Config) -> Result<String, Error> {
        let (mut text, of_log) = (String::new(), super::of_log::read(log, config).await?);
        let encoded =
            encode_registry(&mut text, &of_log).and_then(|()| encode(&mut text, &self.registry));
        encoded.map(|()| text).map_err(|error| Error::Bug(error.to_string()))
    }
}
