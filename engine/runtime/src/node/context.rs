//! What goes into a new run's system prompt. It is recorded once and never changes, so that every
//! request starts with the same bytes and the provider's cache holds.

use kiroku_executors::{Executor, FileError};
use kiroku_schemas::events::{Context, Section};
use kiroku_schemas::text::head;

use super::{Control, Progress};
use crate::{Config, Error, config, decode_text};

pub(super) const TEMPLATE: &str = include_str!("template.md");

const MAX_SECTION_BYTES: usize = 64 << 10;

pub(super) async fn gather(
    config: &Config,
    executor: &dyn Executor,
    control: &Control,
) -> Result<Context, Error> {
    let workspace = &executor.places().workspace;
    let warn = |warning: String| control.tell(|| Progress::Warning(warning));
    // Through the executor, since the file may be a link that leads out of the workspace.
    let instructions = match executor.read(&workspace.join("AGENTS.md")).await {
        Ok(bytes) => decode_text(&bytes).map(Some).ok_or_else(|| "it is not text".to_owned()),
        Err(FileError::NotFound) => Ok(None),
        Err(FileError::Machine(error)) => return Err(error.into()),
        Err(error) => Err(error.to_string()),
    };
    let instructions = instructions
        .inspect_err(|why| warn(format!("AGENTS.md is left out, because {why}")))
        .ok()
        .flatten();
    let texts = [
        ("Persona (SOUL.md)", config::read_text(&config.home.persona())?),
        ("Workspace", Some(workspace.display().to_string())),
        ("The workspace's instructions (AGENTS.md)", instructions),
    ];
    let section = |(title, text): (&str, Option<String>)| {
        let mut text = config.masker().mask(text?.trim()).into_owned();
        if text.len() > MAX_SECTION_BYTES {
            warn(format!(
                "{title}: only the first {} KiB join the prompt",
                MAX_SECTION_BYTES >> 10
            ));
            text =
                format!("{}\n[The rest of the file is left out.]", head(&text, MAX_SECTION_BYTES));
        }
        (!text.is_empty()).then(|| Section { title: title.to_owned(), text })
    };
    Ok(Context { sections: texts.into_iter().filter_map(section).collect() })
}
