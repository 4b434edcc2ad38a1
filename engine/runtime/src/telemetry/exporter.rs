//! Where spans go, by the `OTEL_*` variables. Those may be meant for other programs, so a value
//! that cannot be used gets a warning, and never stops Kiroku.

use std::ops::RangeInclusive;
use std::time::Duration;

use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig as _};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanProcessor as _};

/// Spans that are waiting when the process is killed are lost, so they do not wait long.
const BATCH_DELAY_MS: u32 = 500;
const MILLISECONDS: RangeInclusive<u32> = 1..=3_600_000;
/// Room for a whole queue is taken at the start.
const SPANS: RangeInclusive<u32> = 1..=100_000;

struct Variable {
    name: String,
    value: String,
}

impl Variable {
    fn named(name: &str) -> Option<Self> {
        let name = format!("OTEL_{name}");
        let value = std::env::var_os(&name)?.to_string_lossy().trim().to_lowercase();
        (!value.is_empty()).then_some(Self { name, value })
    }

    fn of_exporter(name: &str) -> Option<Self> {
        Self::named(&format!("EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| Self::named(&format!("EXPORTER_OTLP_{name}")))
    }

    /// It leaves the value out, which could hold a password.
    fn warning(&self, wanted: &str, outcome: &str) -> String {
        format!("{} is not {wanted}, so {outcome}", self.name)
    }
}

/// `None` unless traces are wanted and can be sent. The SDK reads the endpoint, the headers, the
/// compression and the resource itself.
pub(super) fn from_environment(warnings: &mut Vec<String>) -> Option<BatchSpanProcessor> {
    let endpoint = Variable::of_exporter("ENDPOINT")?;
    let mut choice = |variable: Option<Variable>, known: &[&str]| {
        let variable = variable?;
        let found = known.iter().find(|it| variable.value.split(',').any(|v| v.trim() == **it));
        if found.is_none() {
            warnings.push(variable.warning(&known.join(" or "), "it is ignored"));
        }
        found.map(|it| (*it).to_owned())
    };
    if choice(Variable::named("SDK_DISABLED"), &["true", "false"]).as_deref() == Some("true")
        || choice(Variable::named("TRACES_EXPORTER"), &["otlp", "none"]).as_deref() == Some("none")
    {
        return None;
    }
    choice(Variable::of_exporter("COMPRESSION"), &["gzip", "none"]);

    let protocol = match Variable::of_exporter("PROTOCOL") {
        Some(it) if it.value == "http/json" => Protocol::HttpJson,
        Some(it) if it.value != "http/protobuf" => {
            warnings.push(it.warning("http/protobuf or http/json", "no traces are sent"));
            return None;
        }
        _ => Protocol::HttpBinary,
    };
    let mut number = |variable: Option<Variable>, range: RangeInclusive<u32>, usual: u32| {
        let Some(variable) = variable else { return usual };
        variable.value.parse().ok().filter(|it| range.contains(it)).unwrap_or_else(|| {
            let wanted = format!("a number from {} to {}", range.start(), range.end());
            warnings.push(variable.warning(&wanted, "it is ignored"));
            usual
        })
    };
    let timeout = number(Variable::of_exporter("TIMEOUT"), MILLISECONDS, 10_000);
    let delay = number(Variable::named("BSP_SCHEDULE_DELAY"), MILLISECONDS, BATCH_DELAY_MS);
    let queue = number(Variable::named("BSP_MAX_QUEUE_SIZE"), SPANS, 2048);
    let batch = number(Variable::named("BSP_MAX_EXPORT_BATCH_SIZE"), SPANS, 512);

    if !["http://", "https://"].iter().any(|scheme| endpoint.value.starts_with(scheme)) {
        warnings.push(endpoint.warning("an http or https URL", "no traces are sent"));
        return None;
    }
    let exporter = SpanExporter::builder().with_http().with_protocol(protocol);
    let Ok(exporter) = exporter.with_timeout(Duration::from_millis(timeout.into())).build() else {
        warnings.push(endpoint.warning("a URL that can be used", "no traces are sent"));
        return None;
    };
    let batches = BatchConfigBuilder::default()
        .with_scheduled_delay(Duration::from_millis(delay.into()))
        .with_max_queue_size(queue as usize)
        .with_max_export_batch_size(batch as usize);
    let mut processor =
        BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
    processor.set_resource(&resource());
    Some(processor)
}

fn resource() -> Resource {
    let is_named = Variable::named("SERVICE_NAME").is_some()
        || Variable::named("RESOURCE_ATTRIBUTES")
            .is_some_and(|it| it.value.contains("service.name="));
    let resource = Resource::builder();
    if is_named { resource } else { resource.with_service_name("kiroku") }.build()
}
