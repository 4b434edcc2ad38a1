//! A project's instructions for agents, from its top folder down to the workspace.

use std::path::PathBuf;

use kiroku_executors::{Executor, FileError, Places};
use kiroku_schemas::text::{Decoded, decode};

use crate::Error;

/// A folder's first that exists is read.
const NAMES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

/// Each with its title. They are read through the executor, since one may be a link that leads out of the project.
pub(super) async fn read(
    executor: &dyn Executor,
    warn: impl Fn(String),
) -> Result<Vec<(String, String)>, Error> {
    let Places { workspace, project, .. } = executor.places();
    let folders: Vec<_> = workspace.ancestors().take_while(|it| it.starts_with(project)).collect();
    let mut all = vec![];
    for (levels, folder) in folders.into_iter().enumerate().rev() {
        for name in NAMES {
            let shown = std::iter::repeat_n("..", levels)
                .chain([name])
                .collect::<PathBuf>()
                .display()
                .to_string();
            let why = match executor.read(&folder.join(name)).await.map(|it| decode(&it)) {
                Err(FileError::NotFound) => continue,
                Err(FileError::Machine(error)) => return Err(error.into()),
                Err(error) => error.to_string(),
                Ok(Decoded { text, .. }) if text.contains('\0') => "it is not text".to_owned(),
                Ok(Decoded { text, first_damaged_line }) => {
                    first_damaged_line.inspect(|line| {
                        warn(format!("line {line} of {shown} is not UTF-8; save the file as UTF-8"))
                    });
                    let whose = if levels == 0 { "workspace" } else { "project" };
                    all.push((format!("The {whose}'s instructions ({shown})"), text));
                    break;
                }
            };
            warn(format!("{shown} is left out, because {why}"));
            break;
        }
    }
    Ok(all)
}
