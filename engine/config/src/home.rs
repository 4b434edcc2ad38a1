//! Kiroku's home folder, and what lies where in it.

use std::collections::BTreeMap;
use std::io::Write as _;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::SettingsError;

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    user_home: Option<PathBuf>,
}

impl Home {
    pub(crate) fn locate(variables: &BTreeMap<String, String>) -> Result<Self, SettingsError> {
        let user_home = variables.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let named = variables.get("KIROKU_HOME").map_or("~/.kiroku", String::as_str);
        let root = expand(Path::new(named), user_home.as_deref())
            .and_then(|root| std::path::absolute(root).ok());
        let root = root.ok_or_else(|| {
            SettingsError::new("Kiroku's home cannot be found", "set KIROKU_HOME to a folder")
        })?;
        Ok(Self { root, user_home })
    }

    /// Makes the folder, for its owner alone, and returns its path free of symbolic links.
    pub fn create(&self) -> Result<PathBuf, Error> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.root);
        // What commands leave behind is private too, in a home that the user made for all to read.
        let private = |name| {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(name))
        };
        made.and_then(|()| ["homes", "runs", "workspaces"].into_iter().try_for_each(private))
            .and_then(|()| self.root.canonicalize())
            .map_err(Error::at(&self.root))
    }

    /// Fills in a leading `~`. `None` if the user has no home.
    pub(crate) fn expand(&self, path: &Path) -> Option<PathBuf> {
        expand(path, self.user_home.as_deref())
    }

    /// Fills in the `~` of a setting, which must then be absolute.
    pub(crate) fn settle(&self, path: &mut PathBuf) -> Result<(), SettingsError> {
        let relative = || SettingsError::new("this path is not absolute", "start it with / or ~/");
        *path = self.expand(path).filter(|it| it.is_absolute()).ok_or_else(relative)?;
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn config(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    pub fn dotenv(&self) -> PathBuf {
        self.root.join(".env")
    }

    pub fn persona(&self) -> PathBuf {
        self.root.join("SOUL.md")
    }

    pub fn database(&self) -> PathBuf {
        self.root.join("kiroku.db")
    }

    pub fn token(&self) -> PathBuf {
        self.root.join("token")
    }

    pub fn signing_key(&self) -> PathBuf {
        self.root.join("signing.key")
    }

    /// Whether writing this file would replace one of Kiroku's own.
    pub fn owns(&self, path: &Path) -> bool {
        let real = path.canonicalize().ok();
        real.is_some() && self.own_files().iter().any(|own| own.canonicalize().ok() == real)
    }

    /// Makes a private file, unless it exists. Of processes that try at once, one's text is kept.
    pub fn create_once(&self, path: &Path, text: &str) -> Result<(), Error> {
        let mut draft = tempfile::NamedTempFile::new_in(self.create()?).map_err(Error::at(path))?;
        writeln!(draft, "{text}")
            .and_then(|()| draft.as_file().sync_all())
            .map_err(Error::at(path))?;
        match draft.persist_noclobber(path) {
            Err(lost) if !path.exists() => Err(Error::at(path)(lost.error)),
            _ => Ok(()),
        }
    }

    /// The home as the user names it, and those of its files that no tool may open, even where a
    /// link has put them elsewhere.
    pub fn own_files(&self) -> Vec<PathBuf> {
        let database = self.database().canonicalize().unwrap_or_else(|_| self.database());
        let beside = ["", "-wal", "-shm", "-files", "-files-wal", "-files-shm"].map(|suffix| {
            let mut path = database.clone().into_os_string();
            path.push(suffix);
            PathBuf::from(path)
        });
        [
            self.root.clone(),
            self.config(),
            self.dotenv(),
            self.persona(),
            self.token(),
            self.signing_key(),
        ]
        .into_iter()
        .chain(beside)
        .collect()
    }
}

fn expand(path: &Path, user_home: Option<&Path>) -> Option<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Some(user_home?.join(rest)),
        Err(_) => Some(path.to_owned()),
    }
}
