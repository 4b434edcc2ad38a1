use async_trait::async_trait;
use kiroku_schemas::Digest;
use kiroku_schemas::events::EffectClass;
use schemars::JsonSchema;
use serde::Deserialize;

use super::terminal::{self, Terminal};
use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;

pub(crate) struct ExecuteCode;

/// Run a Python script where commands run, and get what it prints. It cannot call your tools.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[schemars(length(min = 1))]
    code: String,
    /// Seconds until it is killed; 300 by default.
    #[schemars(range(min = 1, max = 86_400))]
    timeout: Option<u32>,
}

/// No script can hold its own digest, and so none can end its here-document.
fn command(code: &str) -> String {
    let end = format!("END_{:.32}", Digest::of(code.as_bytes()));
    format!("python3 -u - <<'{end}'\n{code}\n{end}")
}

#[async_trait]
impl Tool for ExecuteCode {
    type Arguments = Arguments;
    const NAME: &'static str = "execute_code";
    const TOOLSET: &'static str = Terminal::TOOLSET;
    const EFFECT: EffectClass = EffectClass::Command;

    fn intent(arguments: Arguments) -> Intent {
        Intent::Command(command(&arguments.code))
    }

    async fn call(
        &self,
        Arguments { code, timeout }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let arguments =
            terminal::Arguments::plain(command(&code), timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS));
        Terminal.call(arguments, invocation).await
    }
}
