//! The arguments that say where a result goes.

use kiroku_schemas::chat::Address;
use kiroku_schemas::model::VariableName;

use crate::cli::connection::Connection;
use crate::cli::exit::Failure;

#[derive(Clone, clap::Args)]
pub(super) struct Deliver {
    /// A file to add the result to, a webhook's URL, or a chat such as telegram:12345; may be repeated
    #[arg(long, value_name = "TO")]
    deliver: Vec<String>,
    /// The variable whose value signs webhooks [default: KIROKU_WEBHOOK_SECRET]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| VariableName::try_from(name.to_owned()))]
    pub(super) secret_env: Option<VariableName>,
}

impl Deliver {
    pub(super) fn destinations(&self, api: &Connection) -> Result<Vec<String>, Failure> {
        let settle = |to: &String| {
            if to.contains("://") || to.parse::<Address>().is_ok() {
                return Ok(to.clone());
            }
            api.require_files("--deliver names a file")?;
            Ok(std::path::absolute(to)?.to_string_lossy().into_owned())
        };
        self.deliver.iter().map(settle).collect()
    }
}
