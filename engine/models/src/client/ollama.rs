//! Ollama's own routes. It gives a model a window of its own choosing, often far below what the model
//! could take, and cuts a longer request without a word. Its OpenAI routes do not tell of that.

use std::time::Duration;

use kiroku_schemas::model::{ModelInfo, ServerKind};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::ServerQuery;

/// The first request would have had to wait for the load anyway.
const LOAD_TIMEOUT: Duration = Duration::from_secs(120);

impl ServerQuery<'_> {
    /// `None` if the server is no Ollama. A window that the model's file does not fix is chosen only
    /// when the model is loaded.
    pub async fn ask_ollama(self, may_load: bool) -> Option<ModelInfo> {
        let mut loaded = self.loaded_window().await?;
        let shown = self.ollama(Method::POST, "show").await;
        let fixed = shown.as_ref().and_then(fixed_window);
        // Even if it is loaded: another client may have asked for another window than we will get.
        if may_load && fixed.is_none() {
            Self { patience: LOAD_TIMEOUT, ..self }.ollama(Method::POST, "generate").await;
            loaded = self.loaded_window().await.flatten();
        }
        let abilities = shown.as_ref().and_then(|it| it.get("capabilities")?.as_array());
        Some(ModelInfo {
            context_window: fixed.into_iter().chain(loaded).min().filter(|tokens| *tokens > 0),
            vision: abilities.map(|all| all.iter().any(|it| it == "vision")),
            server: Some(ServerKind::Ollama),
            ..ModelInfo::default()
        })
    }

    /// The outer `None` is for a server that has no such list.
    async fn loaded_window(self) -> Option<Option<u64>> {
        let running = self.ollama(Method::GET, "ps").await?;
        let bare = |name: &str| name.trim_end_matches(":latest").to_lowercase();
        let is_ours = |it: &&Value| {
            let mut names = ["name", "model"].into_iter().filter_map(|key| it.get(key)?.as_str());
            names.any(|name| bare(name) == bare(&self.model.id))
        };
        let ours = running.get("models")?.as_array()?.iter().find(is_ours);
        Some(ours.and_then(|it| it.get("context_length")?.as_u64()))
    }

    /// With no prompt, `generate` only loads the model.
    async fn ollama(self, method: Method, route: &str) -> Option<Value> {
        let mut root = None;
        let beside_v1 = |url: &mut Url| {
            root = url.path().strip_suffix("/v1/models").map(str::to_owned);
            url.set_path(&format!("{}/api/{route}", root.as_deref().unwrap_or_default()));
        };
        let mut request = self.request(method.clone(), "/models", beside_v1).ok()?;
        root?;
        if method == Method::POST {
            let body = json!({ "model": self.model.id, "stream": false }).to_string();
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        self.json(request).await.ok()
    }
}

/// The `num_ctx` of the model's file, up to what the model was trained for.
fn fixed_window(shown: &Value) -> Option<u64> {
    let mut lines = shown.get("parameters")?.as_str()?.lines();
    let wanted: u64 = lines.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok())?;
    let trained = || {
        let facts = shown.get("model_info")?;
        let family = facts.get("general.architecture")?.as_str()?;
        facts.get(format!("{family}.context_length"))?.as_u64()
    };
    Some(wanted.min(trained().unwrap_or(wanted)))
}
