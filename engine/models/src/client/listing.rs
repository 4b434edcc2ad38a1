//! Asks a server which models it has, and what it knows of them. None of this costs anything.

use std::time::Duration;

use jiff::civil::Date;
use kiroku_schemas::Money;
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::{ModelInfo, ModelSpec, Price, ServerKind, Tier};
use reqwest::{Method, RequestBuilder, Url};
use serde_json::Value;

use super::{Client, MAX_PLAIN_BYTES, read_up_to, send};
use crate::{Credentials, ModelError};

/// A model of a server's list.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: String,
    pub info: ModelInfo,
}

impl Listed {
    /// The entry that a request for `id` would reach. Lists give the full name where a request may
    /// leave out Ollama's tag or Anthropic's date, and have none of OpenRouter's suffixes for routing.
    pub fn find<'a>(list: &'a [Self], id: &str) -> Option<&'a Self> {
        let is_date = |it: &str| it.len() == 8 && it.bytes().all(|digit| digit.is_ascii_digit());
        let is_alias = |it: &&Self| match it.id.strip_prefix(id) {
            Some(rest) => rest == ":latest" || rest.strip_prefix('-').is_some_and(is_date),
            None => {
                it.info.server == Some(ServerKind::OpenRouter)
                    && id.rsplit_once(':').is_some_and(|(base, _)| base == it.id)
            }
        };
        let id_is = |it: &&Self| it.id.eq_ignore_ascii_case(id.trim_start_matches("models/"));
        list.iter().find(id_is).or_else(|| list.iter().find(is_alias))
    }
}

/// One server, and how long each of its answers is waited for.
#[derive(Clone, Copy)]
pub struct ServerQuery<'a> {
    pub client: &'a Client,
    pub model: &'a ModelSpec,
    pub credentials: &'a Credentials,
    pub patience: Duration,
}

impl ServerQuery<'_> {
    /// The newest come first, where the server says which those are.
    pub async fn list(self) -> Result<Vec<Listed>, ModelError> {
        let mut page = self.json(self.request(Method::GET, "/models", |_| {})?).await?;
        // Anthropic's first page has 20.
        if page.get("has_more") == Some(&Value::Bool(true)) {
            let all = |url: &mut Url| _ = url.query_pairs_mut().append_pair("limit", "1000");
            page = self.json(self.request(Method::GET, "/models", all)?).await?;
        }
        let entries = page.get("data").unwrap_or(&page).as_array();
        let mut entries: Vec<_> = entries.into_iter().flatten().collect();
        entries.sort_by_key(|it| std::cmp::Reverse(it.get("created").and_then(Value::as_u64)));
        Ok(entries.into_iter().filter_map(listed).collect())
    }

    /// OpenRouter shows its list to anyone, so that says nothing of the key.
    pub async fn check_openrouter_key(self) -> Result<(), ModelError> {
        self.json(self.request(Method::GET, "/key", |_| {})?).await.map(drop)
    }

    pub(super) fn request(
        self,
        method: Method,
        route: &str,
        amend: impl FnOnce(&mut Url),
    ) -> Result<RequestBuilder, ModelError> {
        let (http, request) =
            self.client.request(self.model, method, route, self.credentials)?.build_split();
        let mut request =
            request.map_err(|error| ModelError::new(FailureClass::Rejected, error.to_string()))?;
        amend(request.url_mut());
        Ok(RequestBuilder::from_parts(http, request))
    }

    pub(super) async fn json(self, request: RequestBuilder) -> Result<Value, ModelError> {
        let body = read_up_to(send(request.timeout(self.patience)).await?, MAX_PLAIN_BYTES).await;
        serde_json::from_str(&body)
            .map_err(|_| ModelError::new(FailureClass::Rejected, "its answer is not JSON"))
    }
}

/// Each server has its own words, and one that is odd costs only that fact.
fn listed(entry: &Value) -> Option<Listed> {
    let tokens = |places: &[&str]| {
        places.iter().filter_map(|it| entry.pointer(it)?.as_u64()).find(|tokens| *tokens > 0)
    };
    let date = |field: &str| entry.get(field)?.as_str()?.get(..10)?.parse::<Date>().ok();
    let flag = |place: &str| entry.pointer(place)?.as_bool();
    let inputs = entry.pointer("/architecture/input_modalities").and_then(Value::as_array);
    let pricing = entry.get("pricing").filter(|_| entry.get("top_provider").is_some());
    let info = ModelInfo {
        // Anthropic, OpenRouter, vLLM, Mistral and llama.cpp.
        context_window: tokens(&[
            "/max_input_tokens",
            "/context_length",
            "/max_model_len",
            "/max_context_length",
            "/meta/n_ctx",
        ]),
        max_output: tokens(&["/max_tokens", "/top_provider/max_completion_tokens"]),
        vision: (flag("/capabilities/image_input/supported").or(flag("/capabilities/vision")))
            .or(inputs.map(|kinds| kinds.iter().any(|kind| kind == "image"))),
        price: entry.get("pricing").and_then(price),
        // Anthropic, OpenAI, OpenRouter and Mistral.
        ends: ["retires_at", "shutdown_date", "expiration_date", "deprecation"]
            .into_iter()
            .find_map(date),
        deprecated: entry.get("lifecycle").is_some_and(|it| it == "deprecated" || it == "retired"),
        server: pricing.map(|_| ServerKind::OpenRouter),
    };
    let id = entry.get("id")?.as_str()?;
    Some(Listed { id: id.trim_start_matches("models/").to_owned(), info })
}

/// OpenRouter's: dollars for one token, as text. A router, whose price depends on its choice, has -1.
fn price(pricing: &Value) -> Option<Price> {
    let tier = |above: u64, rates: &Value| {
        let rate = |name: &str| {
            let text = rates.get(name).or(pricing.get(name))?.as_str()?;
            Money::try_from(text.parse::<f64>().ok()? * 1e6).ok()
        };
        Some(Tier {
            above,
            input: rate("prompt")?,
            output: rate("completion")?,
            cache_read: rate("input_cache_read"),
            cache_write: rate("input_cache_write"),
        })
    };
    let Tier { input, output, cache_read, cache_write, .. } = tier(0, pricing)?;
    let overrides = pricing.get("overrides").and_then(Value::as_array).into_iter().flatten();
    let tiers = overrides
        .filter(|it| it.get("utc_start").or(it.get("utc_days")).is_none())
        .filter_map(|it| tier(it.get("min_prompt_tokens")?.as_f64()? as u64, it))
        .collect();
    Some(Price { input, output, cache_read, cache_write, tiers })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_short_name_finds_its_entry_and_no_other() {
        let list = ["qwen3:latest", "qwen3:8b", "claude-x-4-5-20251001", "models/gemini-9"]
            .map(|id| listed(&json!({ "id": id })).unwrap());
        let found = |id| Listed::find(&list, id).map(|it| it.id.as_str());
        assert_eq!(
            ["qwen3", "qwen3:8b", "claude-x-4-5", "gemini-9"].map(found),
            ["qwen3:latest", "qwen3:8b", "claude-x-4-5-20251001", "gemini-9"].map(Some)
        );
        assert_eq!(["qwen", "qwen3:4b", "claude-x-4"].map(found), [None; 3]);
    }

    #[test]
    fn odd_fields_cost_only_themselves() {
        let entry = json!({
            "id": "m", "max_input_tokens": 0, "context_length": "big", "max_model_len": 9000,
            "pricing": { "prompt": "-1", "completion": "-1" }, "shutdown_date": "あいうえお",
        });
        let known = ModelInfo { context_window: Some(9000), ..ModelInfo::default() };
        assert_eq!(listed(&entry).unwrap().info, known);
    }

    #[test]
    fn a_long_requests_prices_inherit_what_they_leave_out() {
        let pricing = json!({ "prompt": "0.000002", "completion": "0.00001", "overrides": [
            { "min_prompt_tokens": 272000, "prompt": "0.000004" },
            { "utc_start": 100, "utc_end": 400, "prompt": "0" },
        ] });
        assert_eq!(
            json!(price(&pricing)),
            json!({ "input": 2.0, "output": 10.0, "tiers": [{ "above": 272000, "input": 4.0, "output": 10.0 }] })
        );
    }
}
