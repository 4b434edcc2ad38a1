//! What it takes to call a model: its key, and what its server says of it.

mod key_cache;
mod key_command;
mod reports;

use std::time::Duration;

use kiroku_config::Config;
use kiroku_models::{Credentials, ModelError};
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::ModelSpec;

use self::key_command::run_key_command;
pub use self::reports::ask_server;

const MAX_COMMAND_SECONDS: u32 = 60;

#[derive(Default)]
pub struct ModelServers {
    keys: key_cache::KeyCache,
    reports: reports::ModelReports,
}

impl ModelServers {
    /// If the provider has `refused` some, a command is run again for others.
    pub async fn credentials(
        &self,
        config: &Config,
        model: &ModelSpec,
        refused: Option<&Credentials>,
    ) -> Result<Credentials, ModelError> {
        let failure = |message: String| ModelError::new(FailureClass::Auth, message);
        let (key, headers) =
            config.fixed_credentials(model).map_err(|error| failure(error.to_string()))?;
        let fixed = Credentials { key, headers };
        let Some(command) = config.key_command(model) else { return Ok(fixed) };
        let limit = Duration::from_secs(model.timeouts.first_token.min(MAX_COMMAND_SECONDS).into());
        let run = Box::pin(run_key_command(config, &model.name, command, limit));
        match self.keys.get(command, refused.and_then(|it| it.key.as_deref()), run).await {
            Ok(key) => Ok(Credentials { key: Some(key), ..fixed }),
            Err(fault) => {
                let mut error =
                    failure(format!("the command for the key of `{}` {}", model.name, fault.why));
                // Then the fault is likelier the network's than the command's.
                error.retryable = fault.has_worked;
                Err(error)
            }
        }
    }
}
