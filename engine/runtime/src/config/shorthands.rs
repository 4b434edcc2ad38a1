//! The models that need no settings: what `prefix/id` stands for.

use std::num::NonZeroU64;

use kiroku_schemas::model::{Api, BaseUrl, ModelSpec, VariableName};
use kiroku_schemas::settings::ModelSettings;

use super::{Config, SettingsError};

pub struct Provider {
    pub prefix: &'static str,
    /// As people know it.
    pub title: &'static str,
    /// A model to suggest.
    pub usual_id: &'static str,
    pub(crate) api: Api,
    pub(crate) base_url: &'static str,
    base_url_env: Option<&'static str>,
    pub api_key_env: Option<&'static str>,
    /// These two hold for all of its current models, if they are set.
    vision: bool,
    context_window: Option<NonZeroU64>,
}

const COMPATIBLE: Provider = Provider {
    prefix: "",
    title: "",
    usual_id: "",
    api: Api::OpenaiChat,
    base_url: "",
    base_url_env: None,
    api_key_env: None,
    vision: false,
    context_window: None,
};

pub const PROVIDERS: [Provider; 4] = [
    Provider {
        prefix: "anthropic",
        title: "Anthropic",
        usual_id: "claude-sonnet-4-5",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        base_url_env: Some("ANTHROPIC_BASE_URL"),
        api_key_env: Some("ANTHROPIC_API_KEY"),
        vision: true,
        context_window: NonZeroU64::new(200_000),
    },
    Provider {
        prefix: "openai",
        title: "OpenAI",
        usual_id: "gpt-4.1",
        api: Api::OpenaiResponses,
        base_url: "https://api.openai.com/v1",
        base_url_env: Some("OPENAI_BASE_URL"),
        api_key_env: Some("OPENAI_API_KEY"),
        vision: true,
        context_window: None,
    },
    Provider {
        prefix: "openrouter",
        title: "OpenRouter",
        usual_id: "openai/gpt-4.1",
        base_url: "https://openrouter.ai/api/v1",
        api_key_env: Some("OPENROUTER_API_KEY"),
        ..COMPATIBLE
    },
    Provider {
        prefix: "ollama",
        title: "Ollama, on this machine",
        usual_id: "qwen3",
        base_url: "http://127.0.0.1:11434/v1",
        ..COMPATIBLE
    },
];

/// With the model's id.
pub(super) fn provider_of(name: &str) -> Option<(&'static Provider, &str)> {
    let (prefix, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
    Some((PROVIDERS.iter().find(|provider| provider.prefix == prefix)?, id))
}

impl Provider {
    /// Fills in what the table leaves out. A variable that is merely unset in this shell does not send a
    /// run to another server than the one that it has `recorded`.
    pub(super) fn complete(
        &self,
        table: ModelSettings,
        id: &str,
        recorded: Option<&ModelSpec>,
        config: &Config,
    ) -> Result<ModelSettings, SettingsError> {
        let parse = |text: &str| {
            BaseUrl::try_from(text.to_owned()).map_err(|why| {
                SettingsError::new(
                    format!("{} is wrong", self.base_url_env.unwrap_or(self.prefix)),
                    why,
                )
            })
        };
        let (usual, moved) = (
            parse(self.base_url)?,
            self.base_url_env.and_then(|variable| config.variable(variable)),
        );
        let remembered = recorded
            .and_then(|model| model.base_url.clone())
            .filter(|_| self.base_url_env.is_some());
        let base_url = table
            .base_url
            .or(moved.map(parse).transpose()?)
            .or(remembered)
            .unwrap_or(usual.clone());
        let is_elsewhere = base_url.host() != usual.host();
        // A server of the user's own may need no key, and is likelier to know the older API.
        let had_key = moved.is_none() && recorded.is_some_and(|model| model.api_key_env.is_some());
        let key = self
            .api_key_env
            .filter(|key| !is_elsewhere || had_key || config.variable(key).is_some());
        let api = if is_elsewhere && self.api == Api::OpenaiResponses {
            Api::OpenaiChat
        } else {
            self.api
        };
        Ok(ModelSettings {
            api: table.api.or(Some(api)),
            base_url: Some(base_url),
            id: table.id.or(Some(id.to_owned())),
            api_key_env: table
                .api_key_env
                .or(key.and_then(|key| VariableName::try_from(key.to_owned()).ok())),
            vision: table.vision.or(Some(self.vision && api == self.api)),
            context_window: table.context_window.or(self.context_window),
            ..table
        })
    }
}
