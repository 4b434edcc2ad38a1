//! What is known of a model beyond the settings: what its server has said, and then the catalogue.

use std::collections::HashMap;
use std::sync::LazyLock;

use kiroku_schemas::model::{BaseUrl, ModelInfo, ModelSpec, ServerKind};

use crate::shorthands::provider_of;

/// A line for each model: `provider/id`, a tab, and JSON. Only the line that is wanted is parsed.
const CATALOGUE: &str = include_str!("../catalogue/models.tsv");

const HOSTS: [(&str, &str); 12] = [
    ("api.anthropic.com", "anthropic"),
    ("api.cerebras.ai", "cerebras"),
    ("api.deepseek.com", "deepseek"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral"),
    ("api.moonshot.ai", "moonshot"),
    ("api.openai.com", "openai"),
    ("api.together.ai", "together_ai"),
    ("api.together.xyz", "together_ai"),
    ("api.x.ai", "xai"),
    ("generativelanguage.googleapis.com", "gemini"),
    ("openrouter.ai", "openrouter"),
];

/// Nobody else runs their models, so behind any gateway their ids mean the same. An open model's
/// window and price are those of whoever serves it.
const MAKERS: [&str; 4] = ["anthropic", "openai", "gemini", "xai"];

fn row(provider: &str, id: &str) -> Option<ModelInfo> {
    static ROWS: LazyLock<HashMap<&str, &str>> =
        LazyLock::new(|| CATALOGUE.lines().filter_map(|line| line.split_once('\t')).collect());
    serde_json::from_str(ROWS.get(format!("{provider}/{id}").as_str())?).ok()
}

/// OpenRouter passes its makers' prices on, and writes Anthropic's versions with a dot.
fn by_openrouter_id(id: &str) -> Option<ModelInfo> {
    let (maker, name) = id.split_once('/')?;
    row("openrouter", id).or_else(|| match maker {
        "anthropic" => row(maker, &name.replace('.', "-")),
        "openai" => row(maker, name),
        "google" => row("gemini", name),
        "x-ai" => row("xai", name),
        _ => None,
    })
}

/// The provider that is at this address, if the catalogue has it.
pub fn provider_at(url: &BaseUrl) -> Option<&'static str> {
    HOSTS.iter().find(|(host, _)| url.host() == *host).map(|(_, provider)| *provider)
}

pub fn known_of(model: &ModelSpec) -> ModelInfo {
    let Some(url) = &model.base_url else { return ModelInfo::default() };
    let (host, shorthand) = (provider_at(url), provider_of(&model.name).map(|(it, _)| it));
    let server = model.reported.server.or(match host.or(shorthand.map(|it| it.prefix)) {
        Some("ollama") => Some(ServerKind::Ollama),
        Some("openrouter") => Some(ServerKind::OpenRouter),
        _ => None,
    });
    let id = model.id.trim_start_matches("models/");
    let listed = match (server, host) {
        (Some(ServerKind::Ollama), _) => None,
        (Some(ServerKind::OpenRouter), _) => by_openrouter_id(id),
        (None, Some(provider)) => row(provider, id),
        (None, None) => MAKERS.iter().find_map(|maker| row(maker, id)),
    };
    let usual = shorthand.map(|provider| provider.usual_info(model.api));
    let known = listed.into_iter().chain(usual).fold(model.reported.clone(), ModelInfo::or);
    ModelInfo { server, ..known }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PROVIDERS;

    fn known(name: &str, url: &str, id: &str) -> ModelInfo {
        let (name, id, base_url) = (name.into(), id.into(), url.to_owned().try_into().ok());
        known_of(&ModelSpec { name, id, base_url, ..ModelSpec::default() })
    }

    #[test]
    fn every_line_can_be_read_and_has_a_host() {
        for (name, _) in CATALOGUE.lines().skip(1).map(|line| line.split_once('\t').unwrap()) {
            let (provider, id) = name.split_once('/').unwrap();
            assert!(HOSTS.iter().any(|(_, it)| *it == provider), "{name}");
            assert!(row(provider, id).is_some(), "{name}");
        }
    }

    #[test]
    fn the_models_that_init_suggests_have_a_price_and_no_end() {
        for provider in PROVIDERS.iter().filter(|it| it.api_key_env.is_some()) {
            let info = known("main", provider.base_url, provider.usual_id);
            assert!(info.price.is_some() && info.ends.is_none(), "{}", provider.usual_id);
        }
    }

    #[test]
    fn an_open_model_has_a_price_only_at_the_host_that_asks_it() {
        let is_priced = |name, url, id| known(name, url, id).price.is_some();
        assert!(is_priced("main", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"));
        assert!(!is_priced("main", "http://127.0.0.1:8000/v1", "openai/gpt-oss-120b"));
        assert!(is_priced("main", "https://gateway.example/v1", "claude-sonnet-5-5"));
        assert!(is_priced("main", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.5"));
        assert!(!is_priced("ollama/gpt-4o", "http://box.example/v1", "gpt-4o"));
    }
}
