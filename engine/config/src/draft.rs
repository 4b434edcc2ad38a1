//! Changes to the user's own files. All else in them stays as it was written.

use std::io::Write as _;
use std::path::{Path, PathBuf};

use kiroku_schemas::text_file::TextFile;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::Error;
use crate::{Config, Overrides, dotenv, file};

/// `config.toml` and `.env` as they are to be. It is never left with a mistake in it.
pub struct SettingsDraft<'a> {
    config: &'a Config,
    files: [OwnFile; 2],
    document: DocumentMut,
    dotenv: String,
}

/// It keeps its encoding and line ends, and a link to it stays one.
pub(crate) struct OwnFile {
    pub(crate) path: PathBuf,
    pub(crate) old: TextFile,
}

fn unfit(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::CannotChange(format!("{} cannot be changed: {why}", path.display()))
}

impl OwnFile {
    pub(crate) fn read(path: PathBuf) -> Result<Self, Error> {
        let path = path.canonicalize().unwrap_or(path);
        let bytes =
            if path.exists() { std::fs::read(&path).map_err(Error::at(&path))? } else { vec![] };
        Ok(Self { old: TextFile::decode(&bytes).map_err(|why| unfit(&path, why))?, path })
    }

    /// For its owner alone, since it may now hold a key.
    pub(crate) fn write(&self, text: &str) -> Result<(), Error> {
        let Self { path, old } = self;
        if old.text() == text {
            return Ok(());
        }
        let bytes = old.rewritten(text).map_err(|why| unfit(path, why))?;
        let mut draft =
            tempfile::NamedTempFile::new_in(path.with_file_name("")).map_err(Error::at(path))?;
        draft
            .write_all(&bytes)
            .and_then(|()| draft.as_file().sync_all())
            .map_err(Error::at(path))?;
        draft.persist(path).map(drop).map_err(|failed| Error::at(path)(failed.error))
    }
}

fn toml_of(json: &Value) -> Option<toml_edit::Value> {
    Some(match json {
        Value::Null => return None,
        Value::Bool(it) => (*it).into(),
        Value::Number(it) => it.as_i64().map(Into::into).or(it.as_f64().map(Into::into))?,
        Value::String(it) => it.into(),
        Value::Array(items) => items.iter().filter_map(toml_of).collect(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, it)| Some((key.as_str(), toml_of(it)?))).collect()
        }
    })
}

impl Config {
    pub fn draft(&self) -> Result<SettingsDraft<'_>, Error> {
        let [settings, variables] =
            [OwnFile::read(self.home.config())?, OwnFile::read(self.home.dotenv())?];
        let document = settings.old.text().parse().map_err(|why| unfit(&settings.path, why))?;
        let dotenv = variables.old.text().to_owned();
        Ok(SettingsDraft { config: self, files: [settings, variables], document, dotenv })
    }
}

impl SettingsDraft<'_> {
    /// `None` if the key is not set, and otherwise whether it has this value.
    pub fn has(&self, keys: &[&str], value: &Value) -> Option<bool> {
        let whole = |text: String| toml::from_str::<Value>(&text).ok();
        let now = whole(self.document.to_string())?;
        let found = keys.iter().try_fold(&now, |table, key| table.get(key))?;
        Some(whole(format!("it = {}", toml_of(value)?))?.get("it") == Some(found))
    }

    pub fn set(&mut self, keys: &[&str], value: &Value) -> Result<(), Error> {
        let mut document = self.document.clone();
        let misplaced = || Error::CannotChange(format!("`{}` cannot be set", keys.join(".")));
        let ((last, above), value) = keys.split_last().zip(toml_of(value)).ok_or_else(misplaced)?;
        let settings = &self.config.settings;
        // A lone model is the default only for as long as it is alone.
        if let ([lone], None, ["models"]) =
            (&settings.models.keys().collect::<Vec<_>>()[..], document.get("model"), above)
        {
            document.insert("model", toml_edit::value(*lone));
        }
        let mut table: &mut dyn TableLike = document.as_table_mut();
        for key in above {
            if !table.contains_key(key) {
                let mut inner = Table::new();
                inner.set_implicit(true);
                table.insert(key, Item::Table(inner));
            }
            table = table.get_mut(key).and_then(Item::as_table_like_mut).ok_or_else(misplaced)?;
        }
        table.insert(last, Item::Value(value).into_table().map_or_else(|plain| plain, Item::Table));
        file::parse(&document.to_string(), &self.config.home)
            .map_err(|error| error.on_line(None))?;
        self.document = document;
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        dotenv::parse(&self.dotenv).ok()?.remove(name).filter(|it| !it.is_empty())
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let reads_back = |text: &String| {
            dotenv::parse(text).is_ok_and(|all| all.get(name).is_some_and(|it| it == value))
        };
        self.dotenv = dotenv::with_variable(&self.dotenv, name, value)
            .filter(reads_back)
            .ok_or_else(|| Error::CannotChange(format!("{name} cannot be written in .env")))?;
        Ok(())
    }

    /// The settings as they would be.
    pub fn preview(&self) -> Result<Config, Error> {
        let (settings, dotenv) = (Some(self.document.to_string()), Some(self.dotenv.clone()));
        Config::load_with(Overrides { settings, dotenv, ..Overrides::default() })
    }

    pub fn save(self) -> Result<(), Error> {
        self.config.home.create()?;
        let [settings, variables] = &self.files;
        // The keys go first, so that a server which is watching never has a table without its key.
        variables.write(&self.dotenv)?;
        let text = self.document.to_string();
        // What is appended to the file later must begin on a line of its own.
        let is_open = !text.ends_with('\n') && settings.old.text() != text;
        settings.write(&(text + if is_open { "\n" } else { "" }))
    }
}
