//! Turns the name of a model into all that is needed to call it.

use std::path::Path;

use kiroku_schemas::model::{Api, BaseUrl, ModelSpec, ScriptStep, VariableName};
use kiroku_schemas::settings::{ModelSettings, Settings};

use super::{Config, SettingsError, read_text, suggest};
use crate::Error;

const SCRIPTED: &str = "scripted";

/// What `prefix/id` stands for.
struct Provider {
    prefix: &'static str,
    base_url: &'static str,
    base_url_env: Option<&'static str>,
    api_key_env: Option<&'static str>,
}

const PROVIDERS: [Provider; 3] = [
    Provider {
        prefix: "openai",
        base_url: "https://api.openai.com/v1",
        base_url_env: Some("OPENAI_BASE_URL"),
        api_key_env: Some("OPENAI_API_KEY"),
    },
    Provider {
        prefix: "openrouter",
        base_url: "https://openrouter.ai/api/v1",
        base_url_env: None,
        api_key_env: Some("OPENROUTER_API_KEY"),
    },
    Provider {
        prefix: "ollama",
        base_url: "http://127.0.0.1:11434/v1",
        base_url_env: None,
        api_key_env: None,
    },
];

fn provider_of(name: &str) -> Option<(&'static Provider, &str)> {
    let (prefix, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
    Some((PROVIDERS.iter().find(|provider| provider.prefix == prefix)?, id))
}

pub(super) fn check_name(settings: &Settings, name: &str) -> Result<(), SettingsError> {
    if settings.models.contains_key(name) || name == SCRIPTED || provider_of(name).is_some() {
        return Ok(());
    }
    let id = name.split_once('/').map(|(_, id)| id).filter(|id| !id.is_empty()).unwrap_or("ID");
    let shorthands = PROVIDERS.map(|provider| format!("{}/{id}", provider.prefix));
    let known = settings.models.keys().chain(&shorthands).map(String::as_str).chain([SCRIPTED]);
    let hint = format!(
        "{} (any other server gets a table under `[models]`; see docs/models.md)",
        suggest(name, known)
    );
    Err(SettingsError::new(format!("there is no model named `{name}`"), hint))
}

impl Config {
    /// The model that a new run gets, unless it names one.
    pub fn default_model(&self) -> Result<&str, Error> {
        let mut listed = self.settings.models.keys();
        let only = listed.next().filter(|_| listed.next().is_none());
        let name = self.variable("KIROKU_MODEL").or(self
            .settings
            .model
            .as_ref()
            .or(only)
            .map(String::as_str));
        name.ok_or_else(|| Error::NoModel { config: self.home.config() })
    }

    /// A table under `[models]`, or the one that a shorthand stands for.
    pub fn model_settings(&self, name: &str) -> Result<ModelSettings, SettingsError> {
        check_name(&self.settings, name)?;
        if let Some(listed) = self.settings.models.get(name) {
            return Ok(listed.clone());
        }
        let Some((provider, id)) = provider_of(name) else {
            return Ok(ModelSettings { api: Api::Scripted, ..ModelSettings::default() });
        };
        let moved = provider.base_url_env.and_then(|variable| self.variable(variable));
        let base_url =
            BaseUrl::try_from(moved.unwrap_or(provider.base_url).to_owned()).map_err(|why| {
                SettingsError::new(
                    format!("{} is wrong", provider.base_url_env.unwrap_or(name)),
                    why,
                )
            })?;
        // A server of the user's own may need no key.
        let key =
            provider.api_key_env.filter(|key| moved.is_none() || self.variable(key).is_some());
        let api_key_env = key.and_then(|key| VariableName::try_from(key.to_owned()).ok());
        Ok(ModelSettings {
            base_url: Some(base_url),
            id: Some(id.to_owned()),
            api_key_env,
            ..ModelSettings::default()
        })
    }

    pub(crate) fn model(&self, name: &str) -> Result<ModelSpec, SettingsError> {
        let ModelSettings {
            api,
            base_url,
            id,
            api_key_env,
            context_window,
            vision,
            params,
            timeouts,
            script,
        } = self.model_settings(name)?;
        let spec = ModelSpec {
            name: name.to_owned(),
            api,
            id: id.unwrap_or_else(|| SCRIPTED.to_owned()),
            base_url,
            api_key_env,
            context_window: context_window.map(u64::from),
            vision: vision && api != Api::Scripted,
            params: params.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
            timeouts,
            script: script.as_deref().map(|path| self.script(path)).transpose()?,
        };
        if serde_json::to_string(&spec).is_ok_and(|recorded| self.masker().finds_secret(&recorded))
        {
            let message = format!(
                "the settings of the model `{name}` hold a secret, and would be recorded in the log"
            );
            return Err(SettingsError::new(
                message,
                "keep the key in a variable, and name only that in `api_key_env`",
            ));
        }
        Ok(spec)
    }

    /// A run's own model, with any change that the user has made to it since. A variable that is
    /// merely unset in this shell is no such change: it would send the run to another server.
    pub(crate) fn refreshed(&self, recorded: &ModelSpec) -> Result<ModelSpec, SettingsError> {
        let moved = provider_of(&recorded.name)
            .and_then(|(provider, _)| self.variable(provider.base_url_env?));
        if self.settings.models.contains_key(&recorded.name) || moved.is_some() {
            self.model(&recorded.name)
        } else {
            Ok(recorded.clone())
        }
    }

    pub(crate) fn key_of(&self, model: &ModelSpec) -> Result<Option<&str>, SettingsError> {
        let Some(variable) = &model.api_key_env else { return Ok(None) };
        self.variable(variable.as_str()).map(|key| Some(key.trim())).ok_or_else(|| {
            SettingsError::new(
                format!("the model `{}` needs a key, and {variable} is not set", model.name),
                format!(
                    "export {variable}, or put `{variable}=…` in {}",
                    self.home.dotenv().display()
                ),
            )
        })
    }

    fn script(&self, path: &Path) -> Result<Vec<ScriptStep>, SettingsError> {
        let hint = r#"a script is a JSON list of replies: [{"call": [{"name": "terminal", "args": {"command": "ls"}}]}, {"say": "Done."}]"#;
        let fault = |message: String| SettingsError::new(message, hint).in_file(path);
        let text = read_text(path)?.ok_or_else(|| fault("there is no such file".to_owned()))?;
        serde_json::from_str(&self.masker().mask(&text)).map_err(|error| fault(error.to_string()))
    }
}
