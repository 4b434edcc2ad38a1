//! Puts a run's workspace into a folder that may have an earlier state of it, and changes of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kiroku_schemas::Digest;
use kiroku_schemas::files::{FileChange, Manifest, NotCaptured};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::archive::{inner_path, unpack};
use crate::scratch::Scratch;
use crate::{
    Blobs, Cache, Difference, Entry, Error, Limits, LocalDisk, Node, Outcome, Plan, Result, Scan,
    Trees, Wish,
};

/// Far above what a server's own limits let through by default.
const LIMITS: Limits = Limits {
    entries: 10_000_000,
    file_bytes: u64::MAX,
    bytes: 1 << 40,
    time: Duration::from_secs(24 * 3600),
};

#[derive(Debug, Default)]
pub struct Downloaded {
    /// To the folder, or left undone.
    pub changes: Vec<FileChange>,
    /// The paths that were changed here, and not by the run.
    pub kept: Vec<PathBuf>,
    /// The repositories that the folder has already. They are left alone.
    pub repositories: Vec<PathBuf>,
    pub failures: Vec<String>,
}

/// Adds what has changed from one snapshot to the next.
pub fn add_to_manifest(manifest: &mut Manifest, differences: Vec<Difference>) {
    for Difference { path, before, after } in differences {
        let key = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC).to_string();
        let known = manifest.changed.entry(key).or_default();
        for entry in before.into_iter().chain(after).filter(|it| it.node.not_captured().is_none()) {
            known.extend(Some(entry.node.fingerprint()).filter(|it| !known.contains(it)));
        }
    }
}

/// `folder` is free of links. Nothing in it changes until the whole archive has come.
pub fn download(
    archive: impl Read,
    manifest: &Manifest,
    folder: &Path,
    private: &[PathBuf],
    force: bool,
) -> Result<Downloaded> {
    let (mut trees, mut cache) = (Trees::new(Scratch::in_folder(folder)?), Cache::default());
    let theirs = unpack(archive, &mut trees, LIMITS)?.root;
    let mut wanted: BTreeMap<_, _> =
        trees.list(theirs, true)?.into_iter().map(|(path, it)| (path, Some(it))).collect();
    let mut earlier = BTreeMap::new();
    for (path, digests) in &manifest.changed {
        let path =
            inner_path(OsStr::from_bytes(&percent_decode_str(path).collect::<Vec<_>>()).as_ref())?;
        // What the archive lacks may be there still, and only not captured.
        if manifest.missing.is_none() && path.file_name().is_some() {
            wanted.entry(path.clone()).or_insert(None);
        }
        earlier.insert(path, digests);
    }

    let names =
        wanted.keys().map(|path| (path.clone(), Some(Entry::from(Node::folder(0))))).collect();
    let tracked = Some(trees.edit(Digest::default(), &names)?);
    let scan =
        Scan { limits: LIMITS, is_whole: false, rules: None, tracked, is_stopped: &|| false };
    let mut disk = LocalDisk::new(folder, private);
    let ours = scan.run(&mut disk, &mut trees, &mut cache)?.root;

    if !force && folder.join(".git").exists() {
        let is_untouched =
            |path: &PathBuf| !earlier.contains_key(path) && !path.iter().any(|it| it == ".git");
        let (mut all, mut here) = (0, 0);
        for path in wanted
            .iter()
            .filter(|(path, it)| is_untouched(path) && it.as_ref().is_some_and(|it| !it.is_ignored))
            .map(|(path, _)| path)
        {
            (all, here) = (all + 1, here + usize::from(trees.find(ours, path)?.is_some()));
        }
        if here * 2 < all {
            return Err(Error::Invalid(format!(
                "{} is another project, since it lacks most of the files that the run began with; choose a new folder, or add --force",
                folder.display()
            )));
        }
    }
    let (mut report, mut wishes, mut repositories) =
        (Downloaded::default(), vec![], BTreeSet::new());
    for (path, wanted) in &wanted {
        let now = trees.find(ours, path)?.map(|it| it.node);
        let is_known = |it: &Node| {
            let mut known = earlier.get(path).into_iter().flat_map(|it| it.iter().copied());
            known.any(|digest| digest == it.fingerprint())
        };
        let is_same = |it: &Node| {
            wanted.as_ref().is_some_and(|wanted| wanted.node.fingerprint() == it.fingerprint())
        };
        let only_if = match &now {
            Some(now) if now.not_captured() == Some(NotCaptured::Ignored) => {
                repositories.extend(
                    path.ancestors().filter(|it| it.ends_with(".git")).last().map(Path::to_owned),
                );
                continue;
            }
            // Its mode is this machine's business, unless the run has touched it.
            Some(now) if is_same(now) && !earlier.contains_key(path) => continue,
            Some(now)
                if !force && !is_same(now) && !is_known(now) && now.not_captured().is_none() =>
            {
                if !earlier.contains_key(path) {
                    report.kept.push(path.clone());
                    continue;
                }
                Some(vec![])
            }
            _ => None,
        };
        // What replaces a file gets the present time, so that a build sees it as new.
        let wanted = wanted.clone().map(|it| if now.is_some() { it.node.into() } else { it });
        wishes.push(Wish { path: path.clone(), wanted, only_if });
    }

    let plan = Plan::new(&mut trees, ours, wishes)?;
    report.failures = plan.apply(&mut disk, &mut trees, &mut cache)?;
    report.repositories = repositories.into_iter().collect();
    for (path, outcome) in plan.outcomes {
        let left = match outcome {
            Outcome::AlreadySo => continue,
            Outcome::Done(_) => None,
            Outcome::Conflict => Some("it has been changed here too".to_owned()),
            Outcome::Impossible(why) => Some(why),
        };
        report.changes.extend(
            change_at(&mut trees, [ours, theirs], path)?.map(|it| FileChange { left, ..it }),
        );
    }
    Ok(report)
}

fn change_at<B: Blobs>(
    trees: &mut Trees<B>,
    [ours, theirs]: [Digest; 2],
    path: PathBuf,
) -> Result<Option<FileChange>> {
    let (before, after) = (trees.find(ours, &path)?, trees.find(theirs, &path)?);
    trees.describe(&Difference { path, before, after })
}
