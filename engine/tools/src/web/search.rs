//! The search engines.

use std::collections::BTreeMap;

use kiroku_schemas::model::BaseUrl;
use kiroku_schemas::settings::{SearchEngine, WebSettings};
use kiroku_schemas::text::root_cause;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{body_of, client_for, in_time, refusal};

const ATTEMPTS: usize = 3;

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
    #[serde(default)]
    unresponsive_engines: Vec<Value>,
    /// From an engine or a proxy that answers 200 whatever happens.
    error: Option<Value>,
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

    /// An error may quote the engine at any length.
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
            let response = send(request.header(ACCEPT, "application/json")).await?;
            let (status, (body, _)) = (response.status(), body_of(response).await?);
            if !status.is_success() {
                return Err(refusal::explain(self.engine, status, &body));
            }
            let found: Found = serde_json::from_slice(&body)
                .map_err(|_| "the engine's answer is not a list of results")?;
            match found.web.map_or(found.results, |web| web.results) {
                hits if !hits.is_empty() => Ok(hits),
                _ if found.error.is_some() => Err(refusal::explain(self.engine, status, &body)),
                none if found.unresponsive_engines.is_empty() => Ok(none),
                _ => Err(refusal::unresponsive(&found.unresponsive_engines)),
            }
        })
        .await
    }
}

async fn send(request: RequestBuilder) -> Result<Response, String> {
    for copy in (1..ATTEMPTS).map_while(|_| request.try_clone()).collect::<Vec<_>>() {
        let response = copy.send().await.map_err(|error| root_cause(&error))?;
        match refusal::wait_after(response.status(), response.headers()) {
            Some(wait) => tokio::time::sleep(wait).await,
            None => return Ok(response),
        }
    }
    request.send().await.map_err(|error| root_cause(&error))
}
