//! What a run leaves outside the log: commands, their spooled output, its sandbox and its own folders.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use kiroku_schemas::settings::ExecutorSettings;
use kiroku_schemas::{RunId, StreamId};

use crate::log::Folded;
use crate::log::chats::chat_of;
use crate::node::backend::Backend;
use crate::node::sandboxes::{CHORE_TIMEOUT, tend_background};
use crate::node::{Engine, RunFolders};

impl Engine {
    /// Returns what is left, and why.
    pub(super) async fn remove_leftovers(&self, Folded { id, run, .. }: &Folded) -> Vec<String> {
        let machine = run.machine.as_ref().unwrap_or(&self.log.machine);
        if !self.stands_in_for(machine).await.unwrap_or(false) {
            return vec![format!(
                "its files are on the machine {machine}; run the same command there"
            )];
        }
        let folders =
            RunFolders::of(self, *id, run).unwrap_or_else(|_| RunFolders::fresh(self, *id));
        let mut left: Vec<_> = (run.former_machines.iter().filter(|it| !self.log.is_here(it) && !run.erased))
            .map(|machine| format!("the machine {machine} may have its earlier files, in workspaces/{id} and runs/{id} of its home"))
            .collect();
        if run.has_background() || run.sandbox.is_some() {
            let backend = Backend::for_stopping(self, *id, run).await.ok().flatten();
            if let Some(executor) =
                backend.as_ref().and_then(|it| it.executor(run.sandbox.as_ref()))
            {
                tend_background(&*executor, run, true).await;
            }
            if let Some(open) = &run.sandbox {
                let why = match &backend {
                    Some(Backend::Remote(sandbox)) => match tokio::time::timeout(
                        CHORE_TIMEOUT,
                        sandbox.remove_with_files(&open.address),
                    )
                    .await
                    {
                        Ok(removed) => removed.err().map(|why| why.to_string()),
                        Err(_) => Some("it has not answered".to_owned()),
                    },
                    _ => Some("its executor is no longer in the settings".to_owned()),
                };
                left.extend(why.map(|why| {
                    let address = &open.address;
                    format!(
                        "remove its sandbox {} by hand, or the folder {} there: {why}",
                        address.handle, address.state
                    )
                }));
            }
        }
        // Any other workspace is the user's, or that of a run above it.
        let fresh = RunFolders {
            workspace: folders.home.join("workspaces").join(id.to_string()),
            ..folders
        };
        let setup = fresh.setup(&self.config, "local", ExecutorSettings::default());
        let folders =
            setup.private_homes().into_iter().chain([setup.run_folder(), fresh.workspace]);
        left.extend(remove_all(folders.collect()).await);
        left
    }

    /// The workspaces that Kiroku has made for those of these streams that are chats'.
    pub(super) async fn remove_chat_folders(&self, streams: &[StreamId]) -> Vec<String> {
        let folders = streams.iter().filter_map(chat_of).flat_map(|chat| {
            let folders = RunFolders {
                workspace: self.chat_folder(&chat),
                ..RunFolders::fresh(self, RunId(uuid::Uuid::nil()))
            };
            let setup = folders.setup(&self.config, "local", ExecutorSettings::default());
            setup.private_homes().into_iter().chain([folders.workspace])
        });
        remove_all(folders.collect()).await
    }
}

pub(in crate::node) async fn remove_all(folders: Vec<PathBuf>) -> Vec<String> {
    let failure = |folder: &PathBuf| {
        Some(format!("{} cannot be removed: {}", folder.display(), remove(folder).err()?))
    };
    let removal = tokio::task::spawn_blocking(move || folders.iter().filter_map(failure).collect());
    removal.await.unwrap_or_else(|error| vec![error.to_string()])
}

fn remove(folder: &Path) -> std::io::Result<()> {
    match std::fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        // Some build tools leave their caches read-only.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let mut closed = vec![folder.to_owned()];
            while let Some(next) = closed.pop() {
                std::fs::set_permissions(&next, std::fs::Permissions::from_mode(0o700))?;
                let entries = std::fs::read_dir(next)?.flatten();
                closed.extend(
                    entries
                        .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                        .map(|it| it.path()),
                );
            }
            std::fs::remove_dir_all(folder)
        }
        removed => removed,
    }
}
