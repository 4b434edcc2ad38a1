use async_trait::async_trait;
use kiroku_schemas::events::{EffectClass, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

pub(crate) struct Clarify;

/// Ask the user, only when a wrong guess would be costly. The answer may take days.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1))]
    question: String,
    /// Answers to suggest. The user may give another.
    #[schemars(length(max = 10))]
    choices: Option<Vec<String>>,
}

#[async_trait]
impl Tool for Clarify {
    type Arguments = Arguments;
    const NAME: &'static str = "clarify";
    const TOOLSET: &'static str = "clarify";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn intent(Arguments { question, choices }: Arguments) -> Intent {
        Intent::Question(Request {
            text: question,

            choices: choices.unwrap_or_default(),
            ..Request::default()
        })
    }

    async fn call(&self, _: Arguments, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call("only the user can answer a question.".to_owned()))
    }
}
