//! What git in a sandbox gets of the user's own settings. Their file stays out, since it may hold
//! tokens, or sign with keys that are out of reach.

use std::collections::BTreeMap;
use std::io::{self, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use kiroku_files::nofollow::{Missing, open_folder, open_in};
use kiroku_files::project::read_text;
use rustix::fs::OFlags;

use crate::Setup;

/// In the private home, whose `.gitconfig` is left to the agent.
const FOLDER: &str = ".kiroku-git";
/// A repository's settings can include a pipe.
const TIMEOUT: Duration = Duration::from_secs(5);

#[rustfmt::skip]
const COPIED: &[&str] = &[
    "author.email", "author.name", "committer.email", "committer.name", "core.autocrlf", "core.eol",
    "core.hookspath", "core.safecrlf", "init.defaultbranch", "user.email", "user.name",
];
/// Settings that name a file, with its usual name.
const FILES: [(&str, &str); 2] =
    [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

#[derive(Clone, Debug, Default)]
pub(super) struct GitSettings(BTreeMap<String, String>);

impl GitSettings {
    /// As they hold in the workspace's repository, `includeIf` and all.
    pub(super) fn of(setup: &Setup) -> Self {
        let listed = list_global(setup).unwrap_or_default();
        let pairs = listed.split('\0').filter_map(|it| it.split_once('\n'));
        let mut all: BTreeMap<_, _> =
            pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let home = setup.user_home().unwrap_or("/".as_ref());
        let folder = setup.variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        for (key, name) in FILES {
            all.entry(key.to_owned())
                .or_insert(folder.join("git").join(name).display().to_string());
        }
        for key in FILES.map(|(key, _)| key).into_iter().chain(["core.hookspath"]) {
            if let Some(value) = all.get_mut(key)
                && let Some(rest) = value.strip_prefix("~/")
            {
                *value = home.join(rest).display().to_string();
            }
        }
        let email = setup.variable("EMAIL").unwrap_or("kiroku@localhost");
        for (key, fallback) in [("user.name", "Kiroku"), ("user.email", email)] {
            all.entry(key.to_owned()).or_insert(fallback.to_owned());
        }
        Self(all)
    }

    fn absolute(&self, key: &str) -> Option<PathBuf> {
        self.0.get(key).map(PathBuf::from).filter(|it| it.is_absolute())
    }

    /// The folder of the hooks for all repositories.
    pub(super) fn hooks(&self) -> Option<PathBuf> {
        self.absolute("core.hookspath")
    }

    /// `may_copy` says whether a path leads where the user has meant it to.
    pub(super) fn write(&self, home: &Path, may_copy: impl Fn(&Path) -> bool) -> io::Result<()> {
        let folder = open_folder(&home.join(FOLDER), Missing::Force)?;
        // In one step, since another run's git may be reading it.
        let replace = |name: &str, text: &str| -> io::Result<()> {
            let draft = format!("{:016x}", fastrand::u64(..));
            open_in(&folder, draft.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?
                .write_all(text.as_bytes())?;
            Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?)
        };
        let copied = self.0.iter().filter(|(key, _)| COPIED.contains(&key.as_str()));
        let mut text: String = copied.map(|(key, value)| setting(key, value)).collect();
        for (key, name) in FILES {
            let path =
                self.absolute(key).filter(|it| may_copy(it)).and_then(|it| it.canonicalize().ok());
            if let Some(content) = path.and_then(|it| read_text(&it)) {
                replace(name, &content)?;
                text += &setting(key, &format!("~/{FOLDER}/{name}"));
            }
        }
        replace("config", &text)?;
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        match open_in(&open_folder(home, Missing::Fail)?, ".gitconfig".as_ref(), new) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            file => {
                file?.write_all(setting("include.path", &format!("~/{FOLDER}/config")).as_bytes())
            }
        }
    }
}

fn setting(key: &str, value: &str) -> String {
    let (section, name) = key.split_once('.').unwrap_or_default();
    let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("[{section}]\n\t{name} = \"{value}\"\n")
}

/// This starts no hook or filter, and gives nothing of the repository's own settings, which an agent can write.
fn list_global(setup: &Setup) -> Option<String> {
    let mut command = Command::new(super::find_program("git", setup)?);
    let locates = |name: &str| matches!(name, "HOME" | "XDG_CONFIG_HOME" | "GIT_CONFIG_GLOBAL");
    command.args(["config", "--global", "--includes", "--null", "--list"]).current_dir("/");
    command.env_clear().envs(setup.variables.iter().filter(|(name, _)| locates(name)));
    command.envs(setup.repository.as_ref().map(|it| ("GIT_DIR", &it.git_folder)));
    let mut git =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (output, (sender, listed)) = (git.stdout.take(), std::sync::mpsc::channel());
    let listen = move || {
        let mut bytes = vec![];
        let _ = output.map(|mut it| it.read_to_end(&mut bytes));
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    };
    let text = std::thread::Builder::new()
        .spawn(listen)
        .ok()
        .and_then(|_| listed.recv_timeout(TIMEOUT).ok());
    let _ = git.kill().and_then(|()| git.wait());
    text
}
