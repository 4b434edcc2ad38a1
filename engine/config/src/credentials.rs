//! A model's key and headers. They come from today's settings by the model's name, and never from the
//! log, so nothing that a run has recorded can start a command.

use std::collections::BTreeMap;

use http::header::{HeaderMap, HeaderName, HeaderValue};
use kiroku_schemas::Digest;
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::settings::{ModelSettings, Settings};
use kiroku_schemas::variables::{fill, variables_in};

use crate::{Config, SettingsError};

/// They describe the body or the connection.
const RESERVED_HEADERS: [&str; 4] =
    ["connection", "content-length", "content-type", "transfer-encoding"];

/// An error comes with the key that it is about.
pub(crate) fn check(table: &ModelSettings) -> Result<(), (&'static str, SettingsError)> {
    let fault = |key, message: &str, hint| Err((key, SettingsError::new(message, hint)));
    if table.api_key_command.is_some() && table.api_key_env.is_some() {
        let message = "a model's key comes from `api_key_env` or from `api_key_command`";
        return fault("api_key_command", message, "remove one of them");
    } else if table.api_key_command.as_ref().is_some_and(|it| it.trim().is_empty()) {
        return fault("api_key_command", "the command is empty", "write one that prints the key");
    }
    for name in table.headers.keys() {
        match name.parse::<HeaderName>() {
            // It is not quoted, since it may be a whole header with its secret.
            Err(_) => {
                let hint = r#"write them as headers = { "api-key" = "${MY_KEY}" }"#;
                return fault("headers", "a header's name has a character that none may", hint);
            }
            Ok(parsed) if RESERVED_HEADERS.contains(&parsed.as_str()) => {
                return fault("headers", &format!("`{name}` is Kiroku's to set"), "remove it");
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Each header of each model with its name, both as it is written and as it is sent.
pub(crate) fn header_texts<'a>(
    settings: &'a Settings,
    variables: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a str, String)> {
    let headers = settings.models.values().flat_map(|table| &table.headers);
    headers.flat_map(|(name, text)| {
        [text.clone()]
            .into_iter()
            .chain(fill(text, variables))
            .map(move |text| (name.as_str(), text))
    })
}

impl Config {
    pub fn key_command(&self, model: &ModelSpec) -> Option<&str> {
        self.settings.models.get(&model.name)?.api_key_command.as_deref()
    }

    /// The key and the headers, as far as they can be had without running a command.
    pub fn fixed_credentials(
        &self,
        model: &ModelSpec,
    ) -> Result<(Option<String>, HeaderMap), SettingsError> {
        let unset = |what: &str, variable: &str| {
            SettingsError::new(
                format!("the model `{}` needs {what}, and {variable} is not set", model.name),
                format!(
                    "export {variable}, or put `{variable}=…` in {}",
                    self.home.dotenv().display()
                ),
            )
        };
        let key = match model.api_key_env.as_ref().filter(|_| self.key_command(model).is_none()) {
            Some(name) => {
                Some(self.variable(name.as_str()).ok_or_else(|| unset("a key", name.as_str()))?)
            }
            None => None,
        };
        let mut headers = HeaderMap::new();
        for (name, text) in self.settings.models.get(&model.name).iter().flat_map(|it| &it.headers)
        {
            let filled = fill(text, &self.variables).map_err(|_| {
                let missing = variables_in(text).filter(|it| self.variable(it).is_none());
                unset(&format!("the header `{name}`"), &missing.collect::<Vec<_>>().join(" or "))
            })?;
            let parsed =
                name.parse::<HeaderName>().ok().zip(filled.trim().parse::<HeaderValue>().ok());
            let (name, mut value) = parsed.ok_or_else(|| {
                SettingsError::new(
                    format!(
                        "the header `{name}` of the model `{}` has a character that no header may",
                        model.name
                    ),
                    "keep its value on one line",
                )
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok((key.map(|key| key.trim().to_owned()), headers))
    }

    /// Where to look when the key is refused.
    pub fn key_source(&self, model: &ModelSpec) -> String {
        let has_headers =
            self.settings.models.get(&model.name).is_some_and(|it| !it.headers.is_empty());
        match &model.api_key_env {
            _ if self.key_command(model).is_some() => {
                "the key is taken from `api_key_command`".to_owned()
            }
            Some(variable) => format!("the key is taken from {variable}"),
            None if has_headers => "no key was sent but what the model's `headers` hold".to_owned(),
            None => "no key was sent; `api_key_env` names the variable that holds it".to_owned(),
        }
    }

    /// The same for all models that a server takes for one account, however often their key changes.
    pub fn account(&self, model: &ModelSpec) -> Option<String> {
        let origin = model.base_url.as_ref()?.endpoint("").origin().ascii_serialization();
        let (key, headers) = self.fixed_credentials(model).ok()?;
        let key = key.as_deref().or(self.key_command(model)).unwrap_or_default();
        let (mut identity, masker) = (format!("{origin} {key}"), self.masker());
        let values = headers.values().filter_map(|it| it.to_str().ok());
        identity.extend(values.filter(|value| masker.finds_secret(value)));
        Some(format!("{:.12}", Digest::of(identity.as_bytes())))
    }

    /// The variables that a model's table names, with their values.
    pub fn variables_named_in(&self, table: &ModelSettings) -> Vec<(String, String)> {
        let is_named = |name: &str| {
            table.api_key_env.as_ref().is_some_and(|it| it.as_str() == name)
                || table.headers.values().flat_map(|it| variables_in(it)).any(|it| it == name)
                || table.api_key_command.as_ref().is_some_and(|it| names_variable(it, name))
        };
        let named = self.variables.iter().filter(|(name, _)| is_named(name));
        named.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

/// Whether the variable's name is a word of the command.
pub fn names_variable(command: &str, variable: &str) -> bool {
    command.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').any(|it| it == variable)
}
