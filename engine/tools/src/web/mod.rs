//! The web, as tools reach it. That is from this process, and not from a run's sandbox.

mod address;
mod fetch;
mod readable;
mod search;

use std::time::Duration;

use reqwest::{ClientBuilder, Response, Url};

pub(crate) use self::fetch::Fetcher;
pub(crate) use self::readable::{readable, without_tags};
pub(crate) use self::search::{Hit, Searcher};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 5 << 20;

/// It follows no redirect by itself, since that would take a key elsewhere or pass by a check.
pub fn client_for(url: &Url) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_loopback { builder.no_proxy() } else { builder }
}

/// The deepest cause, which is the one that says something.
pub fn explain(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| format!("it took more than {} s", TIMEOUT.as_secs());
    tokio::time::timeout(TIMEOUT, work).await.map_err(late)?
}

/// Also returns whether there was more.
async fn body_of(mut response: Response) -> Result<(Vec<u8>, bool), String> {
    let mut body = vec![];
    while let Some(chunk) = response.chunk().await.map_err(|error| explain(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            body.truncate(MAX_BODY_BYTES);
            return Ok((body, true));
        }
    }
    Ok((body, false))
}
