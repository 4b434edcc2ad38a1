use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::registry::ON_DEMAND;
use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

pub(crate) struct RequestAccess;

/// Ask the user to let commands reach a host, or a path outside the workspace.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccessWish {
    /// Such as example.com, *.example.com or 10.0.0.5:8080. Several go with commas between.
    pub host: Option<String>,
    /// A folder or file on the user's machine.
    pub path: Option<String>,
    /// For a path that you need only read.
    pub read_only: Option<bool>,
    /// Why the task needs it, in a sentence.
    #[schemars(length(min = 1, max = 1000))]
    pub reason: String,
}

#[async_trait]
impl Tool for RequestAccess {
    type Arguments = AccessWish;
    const NAME: &'static str = "request_access";
    const TOOLSET: &'static str = ON_DEMAND;
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn intent(wish: AccessWish) -> Intent {
        Intent::Access(wish)
    }

    /// The call is made only once the run has what it asks for.
    async fn call(&self, _: AccessWish, _: &Invocation<'_>) -> Result<Report, Failure> {
        Ok(Report::ok("Granted. Commands that you start from now on have it."))
    }
}
