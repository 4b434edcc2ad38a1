//! The models that need no settings: what `prefix/id` stands for.

use kiroku_schemas::model::{Api, BaseUrl, ModelInfo, ModelSpec, VariableName};
use kiroku_schemas::settings::ModelSettings;

use crate::{Config, SettingsError};

const OLLAMA_HOST: &str = "OLLAMA_HOST";

pub struct Provider {
    pub prefix: &'static str,
    /// As people know it.
    pub title: &'static str,
    /// A model to suggest.
    pub usual_id: &'static str,
    pub api: Api,
    pub base_url: &'static str,
    base_url_env: Option<&'static str>,
    pub api_key_env: Option<&'static str>,
    /// These two are for a model that neither its server nor the catalogue describes.
    vision: bool,
    context_window: Option<u64>,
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
        usual_id: "claude-sonnet-5-5",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com/v1",
        base_url_env: Some("ANTHROPIC_BASE_URL"),
        api_key_env: Some("ANTHROPIC_API_KEY"),
        vision: true,
        context_window: Some(200_000),
    },
    Provider {
        prefix: "openai",
        title: "OpenAI",
        usual_id: "gpt-6.2-sol",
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
        usual_id: "openai/gpt-6.2-sol",
        base_url: "https://openrouter.ai/api/v1",
        api_key_env: Some("OPENROUTER_API_KEY"),
        ..COMPATIBLE
    },
    Provider {
        prefix: "ollama",
        title: "Ollama",
        usual_id: "qwen3",
        base_url: "http://127.0.0.1:11434/v1",
        base_url_env: Some(OLLAMA_HOST),
        ..COMPATIBLE
    },
];

/// With the model's id.
pub(crate) fn provider_of(name: &str) -> Option<(&'static Provider, &str)> {
    let (prefix, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
    Some((PROVIDERS.iter().find(|provider| provider.prefix == prefix)?, id))
}

/// Ollama's own variable may leave out the scheme, the host or the port, and is also what its server
/// listens on.
fn ollama_url(variable: &str) -> String {
    let variable = variable.trim();
    let (scheme, rest) = variable.split_once("://").unwrap_or(("", variable));
    let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match address.rsplit_once(':') {
        _ if address.parse::<std::net::Ipv6Addr>().is_ok() => (format!("[{address}]"), None),
        Some((host, port)) if !port.ends_with(']') => (host.to_owned(), Some(port)),
        _ => (address.to_owned(), None),
    };
    let host = match host.as_str() {
        "" | "0.0.0.0" => "127.0.0.1",
        "[::]" => "[::1]",
        host => host,
    };
    let port = port.or(scheme.is_empty().then_some("11434")).map(|port| format!(":{port}"));
    let scheme = if scheme.is_empty() { "http" } else { scheme };
    let root = format!("{scheme}://{host}{}/{path}", port.unwrap_or_default());
    format!("{}/v1", root.trim_end_matches('/').trim_end_matches("/v1"))
}

impl Provider {
    pub(crate) fn usual_info(&self, api: Api) -> ModelInfo {
        let (vision, context_window) = (Some(self.vision && api == self.api), self.context_window);
        ModelInfo { vision, context_window, ..ModelInfo::default() }
    }

    fn url_in(&self, variable: &str) -> String {
        if self.base_url_env == Some(OLLAMA_HOST) {
            ollama_url(variable)
        } else {
            variable.to_owned()
        }
    }

    /// Fills in what the table leaves out. A variable that is merely unset in this shell does not send a
    /// run to another server than the one that it has `recorded`.
    pub(crate) fn complete(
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
            .or(moved.map(|it| parse(&self.url_in(it))).transpose()?)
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
            ..table
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_host_is_read_as_ollama_reads_it() {
        for (variable, root) in [
            ("box", "http://box:11434"),
            ("box:8", "http://box:8"),
            (":8", "http://127.0.0.1:8"),
            ("0.0.0.0", "http://127.0.0.1:11434"),
            ("::", "http://[::1]:11434"),
            ("[::1]:8", "http://[::1]:8"),
            ("https://box", "https://box"),
            ("http://box:8/ollama/", "http://box:8/ollama"),
            ("http://box:8/v1", "http://box:8"),
        ] {
            assert_eq!(ollama_url(variable), format!("{root}/v1"));
        }
    }
}
