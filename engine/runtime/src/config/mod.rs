//! Settings from all their sources. The environment wins over the home's `.env` and `config.toml`;
//! flags, which win over all, arrive as arguments.

mod catalogue;
mod credentials;
mod dotenv;
mod draft;
mod executors;
mod file;
mod gateway;
mod home;
mod key_cache;
mod key_command;
mod mcp;
mod models;
mod new_servers;
mod params;
mod readiness;
mod reports;
mod secrets;
mod shorthands;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

pub(crate) use catalogue::known_of;
pub(crate) use dotenv::entries as dotenv_entries;
pub use draft::SettingsDraft;
pub(crate) use file::parse_manifest;
pub use home::Home;
use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{ExecutorSettings, McpSettings, Settings};
use kiroku_schemas::text::{NotText, decode_exactly};
use kiroku_schemas::{Digest, Machine, is_plain_name};
use kiroku_store::Location;
pub(crate) use mcp::tidy_name;
pub use new_servers::{CATALOGUE, NewServers};
pub(crate) use readiness::ending;
pub(crate) use reports::ask_server;
pub(crate) use secrets::{may_show_project_secret, project_secrets};
pub use shorthands::{PROVIDERS, Provider};

use crate::Error;

const DEFAULT_EXECUTOR: &str = "local";
const TOKEN: &str = "KIROKU_TOKEN";
const DATABASE_URL: &str = "KIROKU_DATABASE_URL";
const MAX_FILE_BYTES: usize = 1 << 20;

pub struct Config {
    pub home: Home,
    pub settings: Settings,
    /// The environment, over `.env`. Empty values count as unset.
    variables: Arc<BTreeMap<String, String>>,
    /// `KIROKU_TOKEN` is set, and does not just stand for the home's file.
    is_token_named: bool,
    masker: RwLock<Arc<Masker>>,
    keys: key_cache::KeyCache,
    reports: reports::ModelReports,
}

/// What stands in for the home's files, or goes with them.
#[derive(Default)]
pub(crate) struct Overrides {
    pub(crate) settings: Option<String>,
    pub(crate) dotenv: Option<String>,
    pub(crate) guests: BTreeMap<String, McpSettings>,
}

impl Config {
    /// Creates nothing: a missing home is an empty one.
    pub fn load() -> Result<Self, Error> {
        Self::load_with(Overrides::default())
    }

    pub(crate) fn load_with(overrides: Overrides) -> Result<Self, Error> {
        let pairs = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::from_variables(pairs.collect(), overrides)
    }

    /// Also makes the admin token, if there is none yet.
    pub fn load_for_server() -> Result<Self, Error> {
        let config = Self::load()?;
        if config.admin_token().is_some() {
            return Ok(config);
        }
        config.home.create_once(&config.home.token(), &new_token()?)?;
        Self::load()
    }

    /// Reads another file in the form of `config.toml`, and takes nothing from it.
    pub fn settings_in(&self, path: &Path) -> Result<Settings, Error> {
        let missing = || {
            SettingsError::new("there is no such file", "name a file in the form of config.toml")
        };
        let text = read_text(path)?.ok_or_else(|| missing().in_file(path))?;
        Ok(file::parse(&text, &self.home).map_err(|error| error.in_file(path))?)
    }

    pub(crate) fn from_variables(
        mut variables: BTreeMap<String, String>,
        overrides: Overrides,
    ) -> Result<Self, Error> {
        variables.retain(|_, value| !value.is_empty());
        let home = Home::locate(&variables)?;
        let text = |given: Option<String>, path| {
            given.map_or_else(|| read_text(path).map(Option::unwrap_or_default), Ok)
        };
        let (dotenv_path, settings_path) = (home.dotenv(), home.config());
        let dotenv = dotenv::parse(&text(overrides.dotenv, &dotenv_path)?)
            .map_err(|it| it.in_file(&dotenv_path))?;
        let mut settings = file::parse(&text(overrides.settings, &settings_path)?, &home)
            .map_err(|it| it.in_file(&settings_path))?;
        for (name, server) in overrides.guests {
            settings.mcp.entry(name).or_insert(server);
        }
        for (name, value) in dotenv.iter().filter(|(_, value)| !value.is_empty()) {
            variables.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let is_token_named = variables.contains_key(TOKEN);
        if let Some(token) = read_text(&home.token())?.filter(|token| !token.trim().is_empty()) {
            variables.entry(TOKEN.to_owned()).or_insert_with(|| token.trim().to_owned());
        }
        if variables
            .get(DATABASE_URL)
            .is_some_and(|url| !url.starts_with("postgres://") && !url.starts_with("postgresql://"))
        {
            let hint = "write it as postgres://USER:PASSWORD@HOST/DATABASE, or unset it to use SQLite in the home";
            return Err(SettingsError::new(
                format!("{DATABASE_URL} is not a PostgreSQL URL"),
                hint,
            )
            .into());
        }
        let masker = RwLock::new(secrets::masker(&settings, &variables, &dotenv)?.into());
        Ok(Self {
            home,
            settings,
            variables: variables.into(),
            is_token_named,
            reports: Default::default(),
            keys: Default::default(),
            masker,
        })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// With every known secret masked.
    pub fn masked(&self, text: &str) -> String {
        self.masker().mask(text).into_owned()
    }

    pub(crate) fn masker(&self) -> Arc<Masker> {
        self.masker.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// From now on they are masked too. One that has been removed is a secret still.
    pub(crate) fn learn_secrets_of(&self, newer: &Self) -> Result<(), SettingsError> {
        let mut known = self.masker.write().unwrap_or_else(PoisonError::into_inner);
        *known = known.joined(&newer.masker()).map_err(secrets::too_long)?.into();
        Ok(())
    }

    pub(crate) fn secrets_among(&self, names: &[VariableName]) -> Vec<VariableName> {
        let is_secret = |name: &&VariableName| {
            self.variable(name.as_str()).is_some_and(|value| self.masker().finds_secret(value))
        };
        names.iter().filter(is_secret).cloned().collect()
    }

    /// The time zone that `TZ` names, which may stand in `.env`.
    pub fn zone(&self) -> Option<&str> {
        self.variable("TZ").filter(|name| crate::zone_named(name).is_ok())
    }

    /// The one to send to a server. The home's own never goes to another.
    pub fn client_token(&self) -> Option<&str> {
        self.variable(TOKEN).filter(|_| self.is_token_named)
    }

    pub fn admin_token(&self) -> Option<&str> {
        self.variable(TOKEN)
    }

    pub(crate) fn database(&self) -> Location {
        #[cfg(test)]
        if let Some(world) = crate::node::simulation::world() {
            return Location::Simulated(world.database.clone());
        }
        self.variable(DATABASE_URL).map_or_else(
            || Location::Sqlite(self.home.database()),
            |url| Location::Postgres(url.to_owned()),
        )
    }

    /// Hosts often share a name, and cloned ones an id, so the default has a part of each.
    pub(crate) fn machine(&self) -> Machine {
        Machine(self.settings.node.machine.clone().unwrap_or_else(|| {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let id = std::fs::read("/etc/machine-id").ok().filter(|id| !id.is_empty());
            id.map_or(host.clone(), |id| format!("{host}-{:.6}", Digest::of(&id)))
        }))
    }

    /// Two homes, or one home with two logs, never share this.
    pub(crate) fn installation(&self, home: &Path) -> String {
        let url = self.variable(DATABASE_URL).and_then(|url| url::Url::parse(url).ok());
        let database = url.as_ref().map(|url| (url.host_str(), url.port(), url.path()));
        let identity = serde_json::json!([self.machine(), home.to_string_lossy(), database]);
        format!("{:.16}", Digest::of(identity.to_string().as_bytes()))
    }

    /// The user at the command line, as the log names them.
    pub fn user(&self) -> Actor {
        let name = ["USER", "LOGNAME"]
            .iter()
            .find_map(|name| self.variable(name))
            .filter(|name| is_plain_name(name));
        Actor::Account(
            name.map_or_else(
                || format!("uid-{}", rustix::process::getuid().as_raw()),
                str::to_owned,
            ),
        )
    }

    /// Whoever can start a process with these settings can do all that they can.
    pub fn principal(&self) -> Principal {
        let is_agent = self.variable(kiroku_schemas::access::AGENT_VARIABLE).is_some();
        Principal { is_agent, ..Principal::new(self.user(), Role::Admin) }
    }

    pub(crate) fn variables(&self) -> &Arc<BTreeMap<String, String>> {
        &self.variables
    }

    pub(crate) fn default_executor(&self) -> &str {
        self.settings.executor.as_deref().unwrap_or(DEFAULT_EXECUTOR)
    }

    /// Whether this is not the default executor, and reaches beyond a workspace.
    pub fn is_privileged(&self, executor: &str) -> bool {
        executor != self.default_executor()
            && self.settings.executors.get(executor).is_some_and(ExecutorSettings::reaches_out)
    }

    pub(crate) fn executor(&self, name: &str) -> Result<ExecutorSettings, SettingsError> {
        executor(&self.settings, name)
    }
}

pub fn new_token() -> Result<String, Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::Bug(error.to_string()))?;
    Ok(format!("kiroku_{}", Digest(bytes)))
}

fn executor(settings: &Settings, name: &str) -> Result<ExecutorSettings, SettingsError> {
    let built_in = (name == DEFAULT_EXECUTOR).then(ExecutorSettings::default);
    settings.executors.get(name).cloned().or(built_in).ok_or_else(|| {
        let others = settings
            .executors
            .keys()
            .map(String::as_str)
            .filter(|known| *known != DEFAULT_EXECUTOR);
        unknown("executor", name, others.chain([DEFAULT_EXECUTOR]))
    })
}

/// The text of a file that the user writes, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>, SettingsError> {
    let fault = |message: String, hint| SettingsError::new(message, hint).in_file(path);
    let unreadable = |error| {
        fault(format!("it cannot be read: {error}"), "check that it is a file, and its permissions")
    };
    match crate::read_past(path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => Err(fault(
            format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20),
            "check that this is the right file",
        )),
        bytes => decode_exactly(&bytes.map_err(unreadable)?).map(Some).map_err(|why| {
            let line = if let NotText::Damaged(line) = why { Some(line) } else { None };
            fault("it is not text in UTF-8".to_owned(), "save it as UTF-8").on_line(line)
        }),
    }
}

pub(crate) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> SettingsError {
    SettingsError::new(format!("there is no {what} named `{name}`"), suggest(name, known))
}

/// Names the nearest of `known`, or all of them if none is near.
pub(crate) fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), name);
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        None => "there are none".to_owned(),
        _ => format!("the choices here are `{}`", known.join("`, `")),
    }
}

/// A mistake in the settings, with the way to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SettingsError {
    file: Option<PathBuf>,
    line: Option<usize>,
    message: String,
    pub hint: String,
}

impl SettingsError {
    fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { file: None, line: None, message: message.into(), hint: hint.into() }
    }

    fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }

    fn on_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        f.write_str(&self.message)
    }
}
