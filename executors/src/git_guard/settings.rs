//! Git's settings that run programs. Git itself reads them, so that no spelling means one thing here
//! and another to it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use kiroku_schemas::Digest;
use kiroku_schemas::text::matches_wildcard;

use super::Scope;

#[rustfmt::skip]
const RUN_PROGRAMS: &[&str] = &[
    "*.cmd", "*.command", "*.path", "*.program", "alias.*", "core.alternaterefscommand",
    "core.askpass", "core.editor", "core.fsmonitor", "core.gitproxy", "core.hookspath",
    "core.pager", "core.sshcommand", "credential*.helper", "diff.external", "diff.*.textconv",
    "filter.*", "gc.recentobjectshook", "gpg.*.defaultkeycommand", "hook.*", "imap.tunnel",
    "init.templatedir", "instaweb.httpd", "interactive.difffilter", "merge.*.driver", "pager.*",
    "protocol*.allow", "remote.*.receivepack", "remote.*.uploadpack", "remote.*.vcs",
    "sendemail*cmd", "sendemail*.smtpserver", "sequence.editor", "uploadpack.packobjectshook",
];
const MAX_REMEMBERED: usize = 256;

/// A key and its value.
type Entry = (Vec<u8>, Vec<u8>);

fn runs_a_program((key, value): &Entry) -> bool {
    let key = String::from_utf8_lossy(key).to_lowercase();
    match key.as_str() {
        "core.fsmonitor" => !matches!(&value[..], b"true" | b"false"),
        _ if key.starts_with("submodule.") => key.ends_with(".update") && value.starts_with(b"!"),
        _ => RUN_PROGRAMS.iter().any(|it| matches_wildcard(it, &key)),
    }
}

/// `None` if it has failed. It looks for no repository, and follows no include.
fn git_config(git: &Path, file: &Path, arguments: &[&[u8]]) -> Option<Vec<u8>> {
    let mut command = Command::new(git);
    command.args(["config", "--no-includes", "--file"]).arg(file);
    command.args(arguments.iter().map(|it| OsStr::from_bytes(it)));
    let done = command.env_clear().current_dir("/").stdin(Stdio::null()).output().ok()?;
    done.status.success().then_some(done.stdout)
}

/// Git works on a copy, in a folder that no command reaches.
fn copy(scope: &Scope, bytes: &[u8]) -> Option<tempfile::TempPath> {
    std::fs::create_dir_all(&scope.folder).ok()?;
    let file = tempfile::NamedTempFile::new_in(&scope.folder).ok()?.into_temp_path();
    std::fs::write(&file, bytes).ok().map(|()| file)
}

/// Those that run programs, in order. `None` if git cannot read the file.
fn entries(scope: &Scope, bytes: &[u8]) -> Option<Vec<Entry>> {
    static KNOWN: Mutex<BTreeMap<Digest, Vec<Entry>>> = Mutex::new(BTreeMap::new());
    let (known, digest) =
        (|| KNOWN.lock().unwrap_or_else(PoisonError::into_inner), Digest::of(bytes));
    if let Some(entries) = known().get(&digest) {
        return Some(entries.clone());
    }
    let listed = git_config(scope.git.as_ref()?, &copy(scope, bytes)?, &[b"--null", b"--list"])?;
    let all = listed.split(|byte| *byte == 0).map(|entry| {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n').map(<[u8]>::to_vec);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    });
    let (entries, mut known) = (all.filter(runs_a_program).collect::<Vec<_>>(), known());
    if known.len() >= MAX_REMEMBERED {
        known.clear();
    }
    known.insert(digest, entries.clone());
    Some(entries)
}

/// The files that it includes, and the folders that it takes hooks from.
pub(super) fn paths_in(scope: &Scope, bytes: &[u8]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    // Most have neither, and need no process.
    let may_have_some = memchr::memmem::find(&bytes.to_ascii_lowercase(), b"path").is_some();
    let all = may_have_some.then(|| entries(scope, bytes)).flatten().unwrap_or_default();
    let under = |start: &[u8]| {
        let values = all.iter().filter(|(key, _)| key.starts_with(start));
        values.map(|(_, value)| OsStr::from_bytes(value).into()).collect()
    };
    (under(b"include"), under(b"core.hookspath"))
}

/// The new file with such settings as the old one had them, and their names. `None` if it is so
/// already. A new repository may have what any of the `known` files has.
pub(super) fn mended(
    scope: &Scope,
    old: &[u8],
    new: &[u8],
    known: &[&[u8]],
) -> Option<(Vec<u8>, Vec<String>)> {
    // With no git on this machine, nothing would run them.
    let git = scope.git.as_ref()?;
    let everything = || Some((old.to_vec(), vec!["every change".to_owned()]));
    let Some((before, now)) = entries(scope, old).or(Some(vec![])).zip(entries(scope, new)) else {
        return everything();
    };
    let known = known.iter().filter(|_| old.is_empty()).filter_map(|it| entries(scope, it));
    let known: Vec<_> = known.flatten().collect();
    let values = |all: &[Entry], key: &[u8]| -> Vec<Vec<u8>> {
        all.iter().filter(|(it, _)| it == key).map(|(_, value)| value.clone()).collect()
    };
    let differing = before.iter().chain(now.iter().filter(|it| !known.contains(it)));
    let keys: BTreeSet<_> = differing
        .map(|(key, _)| &key[..])
        .filter(|key| values(&before, key) != values(&now, key))
        .collect();
    keys.first()?;
    let edit = || {
        let file = copy(scope, new)?;
        for key in &keys {
            if !values(&now, key).is_empty() {
                git_config(git, &file, &[b"--unset-all", b"--", key])?;
            }
            for value in values(&before, key) {
                git_config(git, &file, &[b"--add", b"--", key, &value])?;
            }
        }
        let names = keys.iter().map(|it| String::from_utf8_lossy(it).into_owned());
        Some((std::fs::read(&file).ok()?, names.collect()))
    };
    edit().or_else(everything)
}
