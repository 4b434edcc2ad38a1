//! The secrets in a workspace's own `.env` files. They are masked for its run alone, since anyone who
//! can write such a file could otherwise blot out words for every run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kiroku_config::{may_show_project_secret, project_secrets};
use kiroku_executors::blocking_io;
use kiroku_executors::{Executor, Places};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::{decode, without_nul};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

const MAX_DEPTH: usize = 4;
const MAX_FOLDERS: usize = 1000;
const MAX_FILES: usize = 100;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_SECRETS: usize = 5000;
/// A cancelled command's output must be masked too, but a sandbox that is down must not hold up the cancel.
const AFTER_A_CANCEL: Duration = Duration::from_secs(3);

const NOT_SEARCHED: [&str; 8] =
    [".git", ".venv", "__pycache__", "build", "dist", "node_modules", "target", "venv"];
/// Files with these in their names are there to be shared.
const SAMPLES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];

/// What one stint of work on a run has found. `None` until it has looked.
#[derive(Default)]
pub(super) struct ProjectSecrets(Mutex<Option<Found>>);

#[derive(Default)]
struct Found {
    secrets: Vec<(String, String)>,
    /// The settings' masker, and the same with these secrets, which is slow to build.
    built: Option<(Arc<Masker>, Arc<Masker>)>,
}

impl Found {
    fn masker(&mut self, known: Arc<Masker>) -> Arc<Masker> {
        self.built.take_if(|(base, _)| !Arc::ptr_eq(base, &known));
        self.built.get_or_insert_with(|| (known.clone(), joined(&self.secrets, known))).1.clone()
    }
}

impl ProjectSecrets {
    /// `known`, and the project's secrets. It looks for them until that has worked once.
    pub(super) async fn masker(&self, search: Search<'_>, known: Arc<Masker>) -> Arc<Masker> {
        let mut found = self.0.lock().await;
        if found.is_none() {
            *found = search.run().await.map(|secrets| Found { secrets, built: None });
        }
        found.as_mut().map_or(known.clone(), |found| found.masker(known))
    }

    /// The same, with only those that have been found already.
    pub(super) async fn masker_so_far(&self, known: Arc<Masker>) -> Arc<Masker> {
        self.0.lock().await.as_mut().map_or(known.clone(), |found| found.masker(known))
    }

    /// Looks again if these texts hint at a file that is new or has changed, and then gives the masker.
    pub(super) async fn after_showing(
        &self,
        texts: [&str; 2],
        search: Search<'_>,
        known: Arc<Masker>,
    ) -> Option<Arc<Masker>> {
        texts.into_iter().find(|it| may_show_project_secret(it))?;
        let mut found = self.0.lock().await;
        let [arguments, output] = texts;
        let newer = [search.run().await?, from_history(arguments, output)].concat();
        let all = found.get_or_insert_default();
        for secret in newer {
            if all.secrets.len() < MAX_SECRETS && !all.secrets.contains(&secret) {
                all.secrets.push(secret);
                all.built = None;
            }
        }
        Some(all.masker(known))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub(super) executor: &'a dyn Executor,
    /// That of the call for which it is made.
    pub(super) stop: &'a CancellationToken,
}

impl Search<'_> {
    /// `None` if the workspace cannot be reached.
    async fn run(self) -> Option<Vec<(String, String)>> {
        let given_up = async {
            self.stop.cancelled().await;
            tokio::time::sleep(AFTER_A_CANCEL).await;
        };
        tokio::select! {
            biased;
            found = secrets_in_workspace(self.executor) => found,
            () = given_up => None,
        }
    }
}

fn joined(secrets: &[(String, String)], known: Arc<Masker>) -> Arc<Masker> {
    if secrets.is_empty() {
        return known;
    }
    let own = Masker::new(secrets.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    own.and_then(|own| known.joined(&own)).map_or(known, Arc::new)
}

/// For a prompt that is given in this folder.
pub fn mask_project_secrets(text: &str, folder: &Path) -> String {
    blocking_io(|| {
        let secrets = in_folder(folder).chain(from_history("", text));
        joined(&secrets.take(MAX_SECRETS).collect::<Vec<_>>(), Arc::default())
            .mask(text)
            .into_owned()
    })
}

/// `known` and `more`, and the secrets in these contents of `.env` files, and in those that these folders have now.
pub fn project_masker(
    files: &[Vec<u8>],
    folders: &[PathBuf],
    more: Vec<(String, String)>,
    known: Arc<Masker>,
) -> Arc<Masker> {
    blocking_io(|| {
        let secrets = more
            .into_iter()
            .chain(files.iter().flat_map(|it| in_file(it)))
            .chain(folders.iter().flat_map(|it| in_folder(it)));
        joined(&secrets.take(MAX_SECRETS).collect::<Vec<_>>(), known)
    })
}

fn in_folder(folder: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).max_depth(Some(MAX_DEPTH + 1));
    let folders = AtomicUsize::new(0);
    walk.filter_entry(move |entry| match entry.file_type().is_some_and(|it| it.is_dir()) {
        true => {
            is_searched(entry.file_name()) && folders.fetch_add(1, Ordering::Relaxed) < MAX_FOLDERS
        }
        false => is_env_file(entry.file_name()),
    });
    let files = walk.build().flatten().filter(|it| it.path().is_file()).take(MAX_FILES);
    let contents = files.flat_map(|it| kiroku_config::read_past(it.path(), MAX_FILE_BYTES));
    contents.flat_map(|bytes| in_file(&bytes))
}

fn in_file(bytes: &[u8]) -> Vec<(String, String)> {
    let secrets = project_secrets(&decode(bytes).text);
    // `cat` shows UTF-16 with a NUL between each two letters.
    let spaced = |(name, value): &(String, String)| {
        (name.clone(), value.split_inclusive(|_| true).collect::<Vec<_>>().join(&without_nul("\0")))
    };
    secrets.iter().filter(|_| bytes.contains(&0)).map(spaced).chain(secrets.clone()).collect()
}

/// Those that such a file used to have, as a diff or `git show REVISION:.env` shows them.
fn from_history(command: &str, output: &str) -> Vec<(String, String)> {
    let is_env =
        |path: &str| Path::new(path.trim_matches('"')).file_name().is_some_and(is_env_file);
    let mut revisions = command.split([' ', '"', '\'']).filter_map(|word| word.split_once(':'));
    if revisions.any(|(_, path)| is_env(path)) {
        return project_secrets(output);
    }
    let (mut is_inside, mut old) = (false, String::new());
    for line in output.lines() {
        if let Some(header) = line.strip_prefix("--- ").or(line.strip_prefix("+++ ")) {
            is_inside = (is_inside && line.starts_with('+'))
                || header.split('\t').next().is_some_and(is_env);
        } else if line.starts_with("diff ") {
            is_inside = false;
        } else if is_inside {
            old.extend([line.get(1..).unwrap_or_default(), "\n"]);
        }
    }
    project_secrets(&old)
}

fn is_searched(folder: &OsStr) -> bool {
    !NOT_SEARCHED.iter().any(|it| folder == *it)
}

pub fn is_env_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_named_so = name.starts_with(".env") || name.ends_with(".env") || name == ".dev.vars";
    is_named_so && !name.split(['.', '-', '_']).any(|word| SAMPLES.contains(&word))
}

/// Through the executor, so that it reaches just what a command would, wherever that runs.
async fn secrets_in_workspace(executor: &dyn Executor) -> Option<Vec<(String, String)>> {
    // Commands can read all of the repository.
    let Places { workspace, project, .. } = executor.places();
    let (mut folders, mut files, mut done) =
        (vec![workspace.clone(), project.clone()], Vec::<PathBuf>::new(), 0);
    folders.dedup();
    while let Some(rest @ [_, ..]) = folders.get(done..).map(<[_]>::to_vec).as_deref() {
        let listings = executor.list_some_for(rest, is_env_file).await;
        if done == 0 && !matches!(listings.first(), Some(Ok(_))) {
            return None;
        }
        done += listings.len().max(1);
        for (folder, entries) in rest.iter().zip(listings) {
            let root = if folder.starts_with(workspace) { workspace } else { project };
            let is_deepest = folder.components().count() >= root.components().count() + MAX_DEPTH;
            for entry in entries.unwrap_or_default() {
                if !entry.is_folder && is_env_file(&entry.name) && files.len() < MAX_FILES {
                    files.push(folder.join(entry.name));
                } else if entry.is_folder
                    && !is_deepest
                    && folders.len() < MAX_FOLDERS
                    && is_searched(&entry.name)
                    && folder.join(&entry.name) != *workspace
                {
                    folders.push(folder.join(entry.name));
                }
            }
        }
    }
    let (mut secrets, mut unread) = (vec![], files.as_slice());
    while !unread.is_empty() {
        let contents = executor.read_some(unread).await;
        unread = unread.get(contents.len().max(1)..).unwrap_or_default();
        secrets.extend(contents.iter().flatten().flat_map(|bytes| in_file(bytes)));
    }
    secrets.truncate(MAX_SECRETS);
    Some(secrets)
}
