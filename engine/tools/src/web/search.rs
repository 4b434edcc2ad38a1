//! The search engines.

use std::collections::BTreeMap;

use kiroku_schemas::model::BaseUrl;
use kiroku_schemas::settings::{SearchEngine, WebSettings};
use kiroku_schemas::text::root_cause;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::json;

use super::{body_of, client_for, in_time};

/// Each engine with the variable that sets it up, and its usual root. SearXNG's variable is its root.
const ENGINES: [(SearchEngine, &str, Option<&str>); 3] = [
    (SearchEngine::Searxng, "SEARXNG_URL", None),
    (SearchEngine::Brave, "BRAVE_SEARCH_API_KEY", Some("https://api.search.brave.com/res/v1")),
    (SearchEngine::Tavily, "TAVILY_API_KEY", Some("https://api.tavily.com")),
];

pub(crate) struct Searcher {
    engine: SearchEngine,
    root: BaseUrl,
    key: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Hit {
    pub(crate) title: Option<String>,
    #[serde(default)]
    pub(crate) url: String,
    pub(crate) content: Option<String>,
    /// Brave's name for that.
    pub(crate) description: Option<String>,
}

#[derive(Deserialize)]
struct Found {
    #[serde(default)]
    results: Vec<Hit>,
    /// Where Brave has them.
    web: Option<Box<Self>>,
}

impl Searcher {
    /// Or else what the user has yet to set.
    pub(crate) fn of(
        settings: &WebSettings,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let implied = settings.search_url.as_ref().map(|_| SearchEngine::Searxng);
        let is_chosen = |(engine, variable, _): &(SearchEngine, &str, _)| {
            settings
                .search
                .or(implied)
                .map_or(variables.contains_key(*variable), |chosen| chosen == *engine)
        };
        let (engine, variable, usual_root) = ENGINES.into_iter().find(is_chosen).ok_or(
            "no search engine is set up; set SEARXNG_URL, BRAVE_SEARCH_API_KEY or TAVILY_API_KEY",
        )?;
        let value = |name: &str| {
            variables
                .get(name)
                .map(|it| it.trim().to_owned())
                .ok_or(format!("it needs {name}, which is not set"))
        };
        let root = match settings.search_url.clone() {
            Some(root) => root,
            None => BaseUrl::try_from(
                usual_root.map_or_else(|| value(variable), |it| Ok(it.to_owned()))?,
            )
            .map_err(|why| format!("{variable} is wrong: {why}"))?,
        };
        let key =
            settings.api_key_env.as_ref().map(|it| it.as_str()).or(usual_root.map(|_| variable));
        Ok(Self { engine, root, key: key.map(value).transpose()? })
    }

    pub(crate) async fn search(&self, query: &str, limit: usize) -> Result<Vec<Hit>, String> {
        let (route, pairs) = match self.engine {
            SearchEngine::Searxng => {
                ("/search", vec![("q", query.to_owned()), ("format", "json".to_owned())])
            }
            SearchEngine::Brave => {
                ("/web/search", vec![("q", query.to_owned()), ("count", limit.to_string())])
            }
            SearchEngine::Tavily => ("/search", vec![]),
        };
        let mut url = self.root.endpoint(route);
        pairs.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let client = client_for(&url).build().map_err(|error| root_cause(&error))?;
        let request = match self.engine {
            SearchEngine::Tavily => {
                let body = json!({ "query": query, "max_results": limit }).to_string();
                client.post(url).header(CONTENT_TYPE, "application/json").body(body)
            }
            _ => client.get(url),
        };
        let request = match (&self.key, self.engine) {
            (Some(key), SearchEngine::Brave) => request.header("X-Subscription-Token", key),
            (Some(key), _) => request.bearer_auth(key),
            (None, _) => request,
        };
        in_time(async {
            let response = request
                .header(ACCEPT, "application/json")
                .send()
                .await
                .map_err(|error| root_cause(&error))?;
            let status = response.status();
            let advice = match status.as_u16() {
                200..300 => None,
                403 if self.engine == SearchEngine::Searxng => {
                    Some("; the user must add `json` to its `search.formats`")
                }
                401 | 403 | 422 => Some("; the user should check its key"),
                _ => Some(""),
            };
            if let Some(advice) = advice {
                return Err(format!("the engine answers {status}{advice}"));
            }
            let found: Found = serde_json::from_slice(&body_of(response).await?.0)
                .map_err(|_| "the engine's answer is not a list of results")?;
            Ok(found.web.map_or(found.results, |web| web.results))
        })
        .await
    }
}
