//! Settings from all their sources. The environment wins over the home's `.env` and `config.toml`;
//! flags, which win over all, arrive as arguments.

mod catalogue;
mod credentials;
mod dotenv;
mod draft;
mod error;
mod executors;
mod file;
mod files;
mod gateway;
mod home;
mod mcp;
mod models;
mod network;
mod new_servers;
mod params;
mod readiness;
mod secrets;
mod shorthands;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{ExecutorSettings, McpSettings, Settings};
use kiroku_schemas::{Digest, Machine, is_plain_name};

pub use catalogue::known_of;
pub use dotenv::entries as dotenv_entries;
pub use draft::SettingsDraft;
pub use file::{guarded_points, parse_manifest};
pub use home::Home;
pub use mcp::tidy_name;
pub use new_servers::{CATALOGUE, NewServers};
pub use readiness::ending;
pub use secrets::{may_show_project_secret, project_secrets};
pub use shorthands::{PROVIDERS, Provider};

pub use catalogue::provider_at;
pub use credentials::names_variable;
pub use error::{Error, SettingsError, hint_for_io, suggest, unknown};
pub use files::{read_past, read_text};
pub use secrets::MIN_SUSPECT_CHARS;

const DEFAULT_EXECUTOR: &str = "local";
const TOKEN: &str = "KIROKU_TOKEN";
const DATABASE_URL: &str = "KIROKU_DATABASE_URL";

pub struct Config {
    pub home: Home,
    pub settings: Settings,
    /// The environment, over `.env`. Empty values count as unset.
    variables: Arc<BTreeMap<String, String>>,
    /// `KIROKU_TOKEN` is set, and does not just stand for the home's file.
    is_token_named: bool,
    masker: RwLock<Arc<Masker>>,
}

/// What stands in for the home's files, or goes with them.
#[derive(Default)]
pub struct Overrides {
    pub settings: Option<String>,
    pub dotenv: Option<String>,
    pub database_url: Option<String>,
    pub guests: BTreeMap<String, McpSettings>,
}

impl Config {
    /// Creates nothing: a missing home is an empty one.
    pub fn load() -> Result<Self, Error> {
        Self::load_with(Overrides::default())
    }

    pub fn load_with(overrides: Overrides) -> Result<Self, Error> {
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

    pub fn from_variables(
        mut variables: BTreeMap<String, String>,
        overrides: Overrides,
    ) -> Result<Self, Error> {
        variables.extend(overrides.database_url.map(|url| (DATABASE_URL.to_owned(), url)));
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
        Ok(Self { home, settings, variables: variables.into(), is_token_named, masker })
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// With every known secret masked.
    pub fn masked(&self, text: &str) -> String {
        self.masker().mask(text).into_owned()
    }

    pub fn masker(&self) -> Arc<Masker> {
        self.masker.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// From now on they are masked too. One that has been removed is a secret still.
    pub fn learn_secrets_of(&self, newer: &Self) -> Result<(), SettingsError> {
        let mut known = self.masker.write().unwrap_or_else(PoisonError::into_inner);
        *known = known.joined(&newer.masker()).map_err(secrets::too_long)?.into();
        Ok(())
    }

    pub fn secrets_among(&self, names: &[VariableName]) -> Vec<VariableName> {
        let is_secret = |name: &&VariableName| {
            self.variable(name.as_str()).is_some_and(|value| self.masker().finds_secret(value))
        };
        names.iter().filter(is_secret).cloned().collect()
    }

    /// The one to send to a server. The home's own never goes to another.
    pub fn client_token(&self) -> Option<&str> {
        self.variable(TOKEN).filter(|_| self.is_token_named)
    }

    pub fn admin_token(&self) -> Option<&str> {
        self.variable(TOKEN)
    }

    /// Without one, the log is SQLite in the home.
    pub fn database_url(&self) -> Option<&str> {
        self.variable(DATABASE_URL)
    }

    /// Of the secrets under this name, only the newest `most` stay masked.
    pub fn add_secret(&self, name: &str, secret: &str, most: usize) -> Result<(), String> {
        let mut known = self.masker.write().unwrap_or_else(PoisonError::into_inner);
        *known = known.with_newer(name, secret, most).map_err(|why| why.to_string())?.into();
        Ok(())
    }

    /// Hosts often share a name, and cloned ones an id, so the default has a part of each.
    pub fn machine(&self) -> Machine {
        Machine(self.settings.node.machine.clone().unwrap_or_else(|| {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let id = std::fs::read("/etc/machine-id").ok().filter(|id| !id.is_empty());
            id.map_or(host.clone(), |id| format!("{host}-{:.6}", Digest::of(&id)))
        }))
    }

    /// Two homes, or one home with two logs, never share this.
    pub fn installation(&self, home: &Path) -> String {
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

    pub fn variables(&self) -> &Arc<BTreeMap<String, String>> {
        &self.variables
    }

    pub fn default_executor(&self) -> &str {
        self.settings.executor.as_deref().unwrap_or(DEFAULT_EXECUTOR)
    }

    /// Whether this is not the default executor, and reaches beyond a workspace.
    pub fn is_privileged(&self, executor: &str) -> bool {
        executor != self.default_executor()
            && self.settings.executors.get(executor).is_some_and(ExecutorSettings::reaches_out)
    }

    pub fn executor(&self, name: &str) -> Result<ExecutorSettings, SettingsError> {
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
