use std::path::PathBuf;

use kiroku_config::Config;
use kiroku_runtime::Log;
use serde::Serialize;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, NOTICE, escape_for_terminal, paint};

/// Copy the SQLite log to a new file, while runs go on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku backup /backups/kiroku-$(date +%F).db")]
pub(in crate::cli) struct Args {
    /// Where to write it; it must not exist
    file: PathBuf,
    /// Also copy the settings and the keys, unencrypted, into the folder FILE.keys
    #[arg(long)]
    keys: bool,
}

#[derive(Serialize)]
struct Backup {
    file: String,
    bytes: u64,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        Log::back_up(&Config::load()?, &self.file, self.keys).await?;
        let backup =
            Backup { file: self.file.display().to_string(), bytes: self.file.metadata()?.len() };
        let file = escape_for_terminal(&backup.file);
        let keys = match self.keys {
            true => format!(", and secrets that are not encrypted to the folder {file}.keys"),
            false => String::new(),
        };
        format.print(&backup, |it| {
            format!("wrote {} to {file}{keys}", kiroku_schemas::text::count(it.bytes, "byte"))
        })?;
        let place = self.file.canonicalize()?;
        if let Some(repository) = place.ancestors().find(|it| it.join(".git").exists()) {
            let warning = format!(
                "the backup is in the repository {}, where agents can read it and git can commit it; move it elsewhere",
                repository.display()
            );
            output::note(paint(NOTICE, warning));
        }
        Ok(Status::Done)
    }
}
