//! A tool as the registry has it, wherever it comes from.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::model::VariableName;
use serde_json::Value;

use crate::schema::Schema;
use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

/// Beyond what a sandbox that is out of reach is given.
const BUILT_IN_TIME_LIMIT: Duration = Duration::from_secs(900);

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) toolset: String,
    pub(crate) schema: Schema,
    pub(crate) effect: EffectClass,
    /// A command has its own deadline instead.
    pub(crate) time_limit: Option<Duration>,
    /// Where that is less than the run's own limit on a result.
    pub(crate) max_result_bytes: Option<usize>,
    pub(crate) needs: Vec<VariableName>,
    /// Such a tool is never dropped half way through a change, and is always offered.
    pub(crate) is_built_in: bool,
    pub(crate) handler: Arc<dyn Handler>,
}

/// A tool that cannot be had, or all those of a server or plugin.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Absent {
    /// It ends in `*` where it stands for many.
    pub(crate) name: String,
    pub(crate) toolset: String,
    pub(crate) reason: String,
    /// Otherwise the user has turned it off.
    pub(crate) is_fault: bool,
}

#[async_trait]
pub(crate) trait Handler: Send + Sync {
    fn intent_of(&self, _arguments: Value) -> Result<Intent, serde_json::Error> {
        Ok(Intent::Other)
    }

    /// Unless the tool is built in, dropping the future must cancel the call.
    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure>;
}

#[async_trait]
impl<T: Tool> Handler for T {
    fn intent_of(&self, arguments: Value) -> Result<Intent, serde_json::Error> {
        serde_json::from_value(arguments).map(T::intent)
    }

    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let arguments =
            serde_json::from_value(arguments).map_err(|error| Failure::Call(error.to_string()))?;
        self.call(arguments, invocation).await
    }
}

impl Entry {
    pub(crate) fn built_in<T: Tool>(tool: T) -> Arc<Self> {
        let mut schema = Schema::of::<T::Arguments>();
        schema.description = tool.describe(schema.description);
        Arc::new(Self {
            name: T::NAME.to_owned(),
            toolset: T::TOOLSET.to_owned(),
            schema,
            effect: T::EFFECT,
            time_limit: (T::EFFECT != EffectClass::Command).then_some(BUILT_IN_TIME_LIMIT),
            max_result_bytes: None,
            needs: vec![],
            is_built_in: true,
            handler: Arc::new(tool),
        })
    }
}

/// Whether every provider takes this as a tool's name.
pub(crate) fn is_portable_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(is_name_letter)
}

pub(crate) fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}
