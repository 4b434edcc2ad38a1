//! What runs have done to files. Every view is masked, and raw bytes go only to those who may direct the run.

use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use kiroku_api::wire::{ByteStream, Made, byte_reader, byte_stream};
use kiroku_api::{AtVersion, BlameQuery, ChangesQuery, FileQuery, Files, NewUndo};
use kiroku_files::archive::{LocalFiles, pack};
use kiroku_files::download::add_to_manifest;
use kiroku_files::{Contents as _, Entry, Error as FilesError, Gaps, Node, as_text};
use kiroku_runtime::blocking_io;
use kiroku_runtime::log::file_history::{Point, snapshot_at};
use kiroku_runtime::log::snapshots::StoredTrees;
use kiroku_runtime::{RunFolders, private_paths};
use kiroku_schemas::events::{Place, Snapshot};
use kiroku_schemas::files::{BlameEntry, FileChange, FileKind, FileObject, Manifest, Upload};
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, RunId, Version};

use crate::queries::masker_for;
use crate::service::page_size;
use crate::{Error, ErrorCode, Result, Service};

const MAX_MASKED_BYTES: u64 = 8 << 20;

/// What a download is made from.
enum Source {
    Tree(Digest),
    /// A workspace that Kiroku has made on this machine, whatever the snapshots lack of it.
    Folder(PathBuf),
}

#[async_trait]
impl Files for Service {
    async fn run_changes(&self, run: String, query: ChangesQuery) -> Result<Vec<FileChange>> {
        Ok(self.log().changes(self.find(&run).await?, query, self.host.config.masker()).await?)
    }

    async fn undo_run(
        &self,
        run: String,
        NewUndo { to, force }: NewUndo,
    ) -> Result<Vec<FileChange>> {
        let (run, node, actor) = (
            self.find_to_direct(&run).await?,
            self.node().await?.clone(),
            self.principal.actor.clone(),
        );
        // A task of its own, so that a client that hangs up does not leave it half done.
        Ok(tokio::spawn(async move { node.undo(run, to, force, &actor).await })
            .await
            .map_err(Error::internal)??)
    }

    async fn blame(&self, BlameQuery { path, limit }: BlameQuery) -> Result<Vec<BlameEntry>> {
        let (limit, plain) = (page_size(limit, 100)? as usize, plain_path(&path)?);
        Ok(self.log().blame(self.scope(), &plain, limit).await?)
    }

    async fn list_files(
        &self,
        run: String,
        FileQuery { path, at, .. }: FileQuery,
    ) -> Result<Vec<FileObject>> {
        let run = self.find(&run).await?;
        let ((_, snapshot), path, masker) = (
            self.snapshot(run, at).await?,
            self.path_in(run, &path).await?,
            self.host.config.masker(),
        );
        let (root, may_direct) = (snapshot.root.unwrap_or_default(), self.may_direct(run).await?);
        let listed = self.log().with_trees(move |trees| {
            let Some((path, entry)) =
                look_up(trees, root, &path)?.filter(|(_, it)| may_direct || !it.is_ignored)
            else {
                return Ok(None);
            };
            let entries = match entry.node {
                Node::Folder { tree, .. } => trees
                    .list(tree, entry.is_ignored)?
                    .into_iter()
                    .map(|(inner, it)| (path.join(inner), it))
                    .collect(),
                _ => vec![(path, entry)],
            };
            let mut files = vec![];
            for (path, Entry { node, .. }) in entries {
                if !matches!(node, Node::Folder { .. }) || trees.is_empty(&node)? {
                    let end = if node.kind() == FileKind::Folder { "/" } else { "" };
                    let (path, mode) = (
                        masker.mask(&path.to_string_lossy()).into_owned() + end,
                        node.mode().map(|it| format!("{it:04o}")),
                    );
                    files.push(FileObject {
                        path,
                        kind: node.kind(),
                        size: node.size(),
                        mode,
                        not_captured: node.not_captured(),
                    });
                }
            }
            Ok(Some(files))
        });
        listed.await?.ok_or_else(|| no_such_file(run))
    }

    async fn read_file(
        &self,
        run: String,
        FileQuery { path, at, masked }: FileQuery,
    ) -> Result<ByteStream> {
        let run = self.find(&run).await?;
        let ((points, snapshot), path) =
            (self.snapshot(run, at).await?, self.path_in(run, &path).await?);
        let (root, may_direct) = (snapshot.root.unwrap_or_default(), self.may_direct(run).await?);
        let (_, entry) = self
            .log()
            .with_trees(move |trees| look_up(trees, root, &path))
            .await?
            .ok_or_else(|| no_such_file(run))?;
        // An attachment does not say what of it is ignored.
        let is_opaque = entry.is_ignored || snapshot.place.is_none();
        let text = match entry.node {
            Node::Skipped { why, .. } => {
                return Err(Error::not_found(format!("no snapshot has its content: {why}")));
            }
            Node::Folder { .. } => {
                return Err(Error::invalid("that is a folder")
                    .hint("name a file in it, or download the workspace"));
            }
            _ if is_opaque && !may_direct => {
                return Err(Error::new(
                    ErrorCode::Forbidden,
                    "only someone who may direct the run can read that file",
                ));
            }
            Node::Link { target } => Some(self.host.config.masked(&target.to_string_lossy())),
            file if may_direct && !masked => {
                let mut trees = self.log().trees().await?;
                return Ok(byte_stream(move |to| trees.copy(&file, to)));
            }
            file if file.size() > MAX_MASKED_BYTES => None,
            file => {
                let (folders, known) =
                    (self.log().folders_of(run).await?, self.host.config.masker());
                let mask = move |trees: &mut StoredTrees| {
                    let masker = masker_for(&points, &folders, trees, known)?;
                    Ok(as_text(&trees.read(&file)?).map(|it| masker.mask(&it).into_owned()))
                };
                self.log().with_trees(mask).await?
            }
        };
        let unfit = || {
            Error::invalid("the file is no text of up to 8 MiB, and so cannot be shown with its secrets masked").hint("someone who may direct the run can redirect it into a file, or download it")
        };
        let text = text.ok_or_else(unfit)?;
        Ok(byte_stream(move |to| to.write_all(text.as_bytes())))
    }

    async fn download_files(&self, run: String, AtVersion { at }: AtVersion) -> Result<ByteStream> {
        let (run, private) = (self.find_to_direct(&run).await?, private_paths(&self.host.config));
        // Listed first, so that what is amiss is an error and not an answer that breaks off.
        Ok(match self.source(run, at).await?.1 {
            Source::Folder(folder) => {
                let list = tokio::task::spawn_blocking(move || {
                    LocalFiles::list(&folder, "".as_ref(), &private)
                });
                let files =
                    list.await.map_err(Error::internal)?.map_err(kiroku_runtime::Error::from)?;
                byte_stream(move |to| pack(to, |packer| packer.add_files(&files)))
            }
            Source::Tree(root) => {
                self.log().with_trees(move |trees| trees.preload(root)).await?;
                let mut trees = self.log().trees().await?;
                byte_stream(move |to| pack(to, |packer| packer.add_tree(&mut trees, root)))
            }
        })
    }

    async fn archive_manifest(&self, run: String, AtVersion { at }: AtVersion) -> Result<Manifest> {
        let (points, source) = self.source(self.find_to_direct(&run).await?, at).await?;
        let masker = self.host.config.masker();
        let describe = move |trees: &mut StoredTrees| {
            let (mut manifest, mut gaps) = (Manifest::default(), Gaps::default());
            for (before, after) in points.iter().filter_map(Point::roots) {
                match trees.diff(before, after, true) {
                    // The folder is still there, and every local file will count as changed.
                    Err(FilesError::Expired) if matches!(source, Source::Folder(_)) => {}
                    differences => add_to_manifest(&mut manifest, differences?),
                }
            }
            if let Source::Tree(root) = source {
                trees
                    .list(root, true)?
                    .iter()
                    .for_each(|(path, entry)| gaps.add(path, &entry.node));
            }
            Ok(Manifest {
                missing: gaps.in_words().map(|it| masker.mask(&it).into_owned()),
                ..manifest
            })
        };
        Ok(self.log().with_trees(describe).await?)
    }

    async fn upload_files(&self, archive: ByteStream) -> Result<Made<Upload>> {
        Ok(Made {
            value: self.node().await?.upload(&self.principal, byte_reader(archive)).await?,
            is_new: true,
        })
    }
}

fn no_such_file(run: RunId) -> Error {
    Error::not_found(format!("run {} has no such file at that version", run.short()))
        .hint(format!("`kiroku files {}` lists them, with paths from the workspace", run.short()))
}

fn plain_path(path: &str) -> Result<PathBuf> {
    let parts = Path::new(path).components().filter(|it| *it != Component::CurDir);
    match path.contains('\0')
        || path.len() > 4096
        || parts.clone().any(|it| it == Component::ParentDir)
    {
        true => Err(Error::invalid(format!(
            "the path `{}` has `..` or a NUL in it, or is over 4 KiB",
            clip(path, 100)
        ))),
        false => Ok(parts.collect()),
    }
}

/// A name that is not UTF-8 is found by the way that it is listed.
fn look_up(
    trees: &mut StoredTrees,
    root: Digest,
    path: &Path,
) -> kiroku_files::Result<Option<(PathBuf, Entry)>> {
    match trees.find(root, path)? {
        None if path.to_string_lossy().contains(char::REPLACEMENT_CHARACTER) => Ok(trees
            .list(root, false)?
            .into_iter()
            .find(|(it, _)| it.to_string_lossy() == path.to_string_lossy())),
        found => Ok(found.map(|it| (path.to_owned(), it))),
    }
}

impl Service {
    async fn may_direct(&self, run: RunId) -> Result<bool> {
        match self.require_say_in(run).await {
            Err(refusal) if refusal.code == ErrorCode::Forbidden => Ok(false),
            allowed => allowed.map(|()| true),
        }
    }

    async fn path_in(&self, run: RunId, path: &str) -> Result<PathBuf> {
        let (path, run) = (plain_path(path)?, self.log().fold(run).await?.run);
        Ok(run.workspace().and_then(|top| path.strip_prefix(top).ok()).unwrap_or(&path).to_owned())
    }

    /// That of a fresh workspace in which nothing has been done has no root.
    async fn snapshot(&self, id: RunId, at: Option<Version>) -> Result<(Vec<Point>, Snapshot)> {
        let (points, run) =
            (self.log().file_history(id, at).await?, self.log().fold(id).await?.run);
        let why = match snapshot_at(&points, at).cloned() {
            Some(snapshot) => return Ok((points, snapshot)),
            None if run.files.wrote_at.is_some() => "snapshots were off, or could not be taken",
            None if run.origin.fresh_workspace => return Ok((points, Snapshot::default())),
            None => "it has made no call that could write",
        };
        Err(Error::not_found(format!("run {} has no snapshot, since {why}", id.short())))
    }

    async fn source(&self, id: RunId, at: Option<Version>) -> Result<(Vec<Point>, Source)> {
        let run = self.log().fold(id).await?.run;
        let is_local = match &run.files.snapshot {
            Some(newest) => newest.place == Some(Place::Local),
            None => {
                run.placement.is_some()
                    && run.workspace() == run.placement.as_ref().map(|it| it.workspace.as_str())
            }
        };
        if at.is_none() && is_local && run.origin.fresh_workspace && run.status().is_finished() {
            let folder =
                RunFolders::of(&self.node().await?.engine, id, &run).ok().map(|it| it.workspace);
            if let Some(folder) = folder.filter(|it| blocking_io(|| it.is_dir())) {
                return Ok((self.log().file_history(id, None).await?, Source::Folder(folder)));
            }
        }
        let (points, snapshot) = self.snapshot(id, at).await?;
        Ok((points, Source::Tree(snapshot.root.unwrap_or_default())))
    }
}
