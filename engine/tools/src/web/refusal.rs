//! Why a search engine has given no results.

use std::time::Duration;

use kiroku_schemas::settings::SearchEngine;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use super::without_tags;

const USUAL_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Where Tavily, Brave, SearXNG and proxies before them say what is wrong.
const MESSAGES: [&str; 6] =
    ["/detail/error", "/error/detail", "/error/message", "/error", "/detail", "/message"];

/// How long to wait before asking again, if that may help within a call's time.
pub(super) fn wait_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.trim().parse().ok());
    let wait = asked.map_or(USUAL_WAIT, Duration::from_secs);
    (matches!(status.as_u16(), 429 | 502..=504) && wait <= LONGEST_WAIT).then_some(wait)
}

/// What to do about it, and then the engine's own words, however long.
pub(super) fn explain(engine: SearchEngine, status: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let advice = match status.as_u16() {
        403 if engine == SearchEngine::Searxng => {
            "; the user must add `json` to its `search.formats`"
        }
        // Brave answers 422 to a query that it does not take, too.
        422 if !text.to_lowercase().replace('-', "_").contains("subscription_token") => "",
        401 | 403 | 422 => "; the user should check its key",
        402 | 432 | 433 => {
            "; the limit of the user's plan is reached, so other words will not help"
        }
        429 => "; it limits how often it is asked, so search less or later",
        _ => "",
    };
    let said = match serde_json::from_slice::<Value>(body) {
        Ok(json) => {
            let message = MESSAGES.iter().find_map(|place| json.pointer(place)?.as_str());
            // Brave's list of what is wrong with a request.
            let faults = json.pointer("/error/meta/errors").map(|it| format!(" {it}"));
            message.map_or_else(|| text.to_string(), str::to_owned) + &faults.unwrap_or_default()
        }
        Err(_) => without_tags(&text),
    };
    let said = Some(said.trim()).filter(|it| !it.is_empty()).map(|it| format!(". It says: {it}"));
    let reason = status.canonical_reason().map(|it| format!(" {it}")).unwrap_or_default();
    format!("the engine answers {}{reason}{advice}{}", status.as_u16(), said.unwrap_or_default())
}

/// SearXNG lists the engines behind it that have failed, each as a name and a cause.
pub(super) fn unresponsive(engines: &[Value]) -> String {
    let one = |engine: &Value| match [0, 1].map(|at| engine.get(at).and_then(Value::as_str)) {
        [Some(name), Some(why)] => format!("{name} ({why})"),
        _ => engine.to_string(),
    };
    let engines = engines.iter().map(one).collect::<Vec<_>>().join(", ");
    format!("nothing was found, but these of SearXNG's engines did not answer: {engines}")
}
