use async_trait::async_trait;
use kiroku_schemas::CallId;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{grouped, head};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

pub(crate) struct ReadResult;

/// Read on in a tool's result of which you were given only the start.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// The number that the result's last line gives.
    call: u32,
    /// In bytes, from 0.
    offset: usize,
}

impl ReadResult {
    /// So many bytes of the result from `offset` on, and the way to the rest.
    pub(crate) fn page(whole: &str, call: CallId, offset: usize, bytes: usize) -> String {
        let start = whole.floor_char_boundary(offset);
        let page = head(whole.get(start..).unwrap_or_default(), bytes.max(4));
        match start + page.len() {
            end if end == whole.len() => page.to_owned(),
            end => format!(
                "{page}\n[This is up to byte {} of {}. Read on with read_result: call {call}, offset {end}.]",
                grouped(end as u64),
                grouped(whole.len() as u64),
            ),
        }
    }
}

#[async_trait]
impl Tool for ReadResult {
    type Arguments = Arguments;
    const NAME: &'static str = "read_result";
    const TOOLSET: &'static str = crate::registry::ON_DEMAND;
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        Arguments { call, offset }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        match invocation.whole_results.get(&CallId(call)) {
            None => Err(Failure::Call(format!("call {call} has no result that was cut short."))),
            Some(whole) if offset >= whole.text.len() => {
                Err(Failure::Call(format!("that result has only {} bytes.", whole.text.len())))
            }
            Some(whole) => {
                let page = Self::page(&whole.text, CallId(call), offset, invocation.max_bytes);
                Ok(Report { untrusted: whole.untrusted, ..Report::ok(page) })
            }
        }
    }
}
