//! The fields that a model's requests get beyond the user's own.

use std::collections::BTreeMap;

use kiroku_schemas::model::{Api, ModelSpec, OUTPUT_LIMITS, ServerKind};

use crate::catalogue::known_of;

/// Where the API demands a limit on a reply, or a cap on cost does. It has room for thinking and a
/// long file. A model's whole output would be held against the caps by every call.
const USUAL_OUTPUT_TOKENS: u64 = 32_000;

/// For an unknown model on Chat Completions, where many a server refuses more.
const CAUTIOUS_OUTPUT_TOKENS: u64 = 8192;

fn usual_limit(model: &ModelSpec) -> u64 {
    let is_unknown = model.api == Api::OpenaiChat && model.max_output.is_none();
    let usual = if is_unknown { CAUTIOUS_OUTPUT_TOKENS } else { USUAL_OUTPUT_TOKENS };
    let usual = model.context_window.map_or(usual, |window| usual.min(window / 4));
    usual.saturating_add(model.thinking_budget()).min(model.max_output.unwrap_or(u64::MAX)).max(1)
}

/// The user's, with the limit on a reply under the name that the API has for it, and what is missing.
pub(crate) fn usual_params(model: &ModelSpec, is_capped: bool) -> BTreeMap<String, String> {
    let (mut params, name) = (model.params.clone(), model.output_limit_name());
    if model.api == Api::Scripted {
        return params;
    } else if model.api != Api::OpenaiChat || !params.contains_key(name) {
        let given = OUTPUT_LIMITS.iter().filter_map(|name| params.remove(*name)).last();
        let is_needed = model.api == Api::Anthropic || (is_capped && model.costs_money());
        let limit = given.or(is_needed.then(|| usual_limit(model).to_string()));
        params.extend(limit.map(|limit| (name.to_owned(), limit)));
    }
    let mut add = |name: &str, json: &str| _ = params.entry(name.into()).or_insert(json.into());
    // Models that do not reason refuse to be asked for their reasoning.
    if model.api == Api::OpenaiResponses
        && !["gpt-3", "gpt-4", "chatgpt-4"].iter().any(|old| model.id.starts_with(old))
    {
        add("include", r#"["reasoning.encrypted_content"]"#);
    }
    // Claude caches only when it is asked to. On Messages, the request has its own markers.
    if model.api == Api::OpenaiChat
        && model.id.trim_start_matches('~').starts_with("anthropic/")
        && known_of(model).server == Some(ServerKind::OpenRouter)
    {
        add("cache_control", r#"{"type":"ephemeral"}"#);
    }
    params
}
