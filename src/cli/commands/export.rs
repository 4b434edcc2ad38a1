//! What leaves the installation: a run, the heads of its chains, and the key that signs them.

use kiroku_api::wire::Document;
use kiroku_api::{Error, ExportQuery};
use std::io::{IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};

use kiroku_schemas::audit::ExportFormat;
use kiroku_schemas::text::count;
use serde_json::json;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, escape_for_terminal};

/// Write a run and its children as a signed bundle, as Markdown or as chat-format JSON Lines
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku export last -o run.kiroku
  kiroku export last -o run.md
  kiroku export last --format chat >> training.jsonl")]
pub(in crate::cli) struct Export {
    /// An id, a short id or `last`
    run: String,
    /// [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: markdown for a file named .md, else bundle]
    #[arg(long, value_enum)]
    format: Option<Form>,
    /// Put the snapshots of the workspace in the bundle; their secrets are not masked
    #[arg(long)]
    files: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Bundle,
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "jsonl")]
    Chat,
}

impl Export {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let is_page = self.output.as_deref().and_then(Path::extension).is_some_and(|it| it == "md");
        let form = match self.format {
            Some(Form::Markdown) => ExportFormat::Markdown,
            None if is_page => ExportFormat::Markdown,
            Some(Form::Bundle) | None => ExportFormat::Bundle,
            Some(Form::Chat) => ExportFormat::Chat,
        };
        let document =
            api.export_run(self.run, ExportQuery { format: form, files: self.files }).await?;
        deliver(api, document, self.output.as_deref(), form == ExportFormat::Bundle, format).await
    }
}

/// Verify the log, and sign the head of every stream, to hold the log against later
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kiroku heads -o monday.heads\n  kiroku verify --heads monday.heads"
)]
pub(in crate::cli) struct Heads {
    /// Keep it where this machine cannot change it [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Heads {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        deliver(api, api.signed_heads().await?, self.output.as_deref(), true, format).await
    }
}

/// Print the public key that signs this installation's bundles and heads
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku verify --bundle run.kiroku --key \"$(kiroku key)\"")]
pub(in crate::cli) struct Key {}

impl Key {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        format.print(&api.signing_key().await?, |it| escape_for_terminal(&it.key))?;
        Ok(Status::Done)
    }
}

async fn deliver(
    api: &Connection,
    document: Document,
    path: Option<&Path>,
    is_signed: bool,
    format: Format,
) -> Outcome {
    let text = &*String::from_utf8_lossy(&document.bytes);
    let Some(path) = path.filter(|it| *it != Path::new("-")) else {
        let mut stdout = std::io::stdout();
        stdout.write_all(
            if stdout.is_terminal() { escape_for_terminal(text) } else { text.to_owned() }
                .as_bytes(),
        )?;
        return Ok(Status::Done);
    };
    if api.config.home.owns(path) {
        return Err(Error::invalid(format!(
            "{} is one of Kiroku's own files; name another",
            path.display()
        ))
        .into());
    }
    write_whole(path, text).map_err(kiroku_runtime::Error::at(path))?;
    let signer = if is_signed { Some(api.signing_key().await?.key) } else { None };
    let signed = signer.as_ref().map(|key| format!(", signed by {key}")).unwrap_or_default();
    let report = json!({ "file": path.to_string_lossy(), "bytes": text.len(), "signer": signer });
    match format {
        Format::Json => format.print(&report, |_| String::new())?,
        Format::Text => output::print(escape_for_terminal(&format!(
            "wrote {} to {}{signed}",
            count(text.len(), "byte"),
            path.display()
        )))?,
    }
    Ok(Status::Done)
}

/// A file appears only once it is whole, and for its owner alone. A pipe or a link is written to.
fn write_whole(path: &Path, text: &str) -> std::io::Result<()> {
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        return std::fs::write(path, text);
    }
    let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
    draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all())?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}
