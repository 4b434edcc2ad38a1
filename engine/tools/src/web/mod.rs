//! The web, as tools reach it. That is from this process, and not from a run's sandbox.

mod fetch;
mod readable;
mod refusal;
mod search;

use std::time::Duration;

use kiroku_schemas::model::is_loopback;
use kiroku_schemas::text::root_cause;
use reqwest::{ClientBuilder, Response, Url};

pub(crate) use self::fetch::Fetcher;
pub use self::fetch::client_for_public;
pub(crate) use self::readable::{readable, without_tags};
pub(crate) use self::search::{Hit, Searcher};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 5 << 20;
/// Half of one is of no use.
const MAX_DOCUMENT_BYTES: usize = 32 << 20;

/// It follows no redirect by itself, since that would take a key elsewhere or pass by a check.
pub fn client_for(url: &Url) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("kiroku/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(url) { builder.no_proxy() } else { builder }
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = |_| format!("it took more than {} s", TIMEOUT.as_secs());
    tokio::time::timeout(TIMEOUT, work).await.map_err(late)?
}

/// Also returns whether there was more.
async fn body_of(mut response: Response) -> Result<(Vec<u8>, bool), String> {
    let mut body = vec![];
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        body.extend_from_slice(&chunk);
        let most = if crate::is_document(&body) { MAX_DOCUMENT_BYTES } else { MAX_BODY_BYTES };
        if body.len() > most {
            body.truncate(most);
            return Ok((body, true));
        }
    }
    Ok((body, false))
}
