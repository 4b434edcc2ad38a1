//! Fetches a URL that a model has chosen, and so may have been talked into.

use std::net::SocketAddr;
use std::sync::Arc;

use kiroku_schemas::text::root_cause;
use kiroku_schemas::text::{clip, matches_wildcard};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Response, Url};

use super::{body_of, client_for, in_time};
use kiroku_schemas::network::{WebAccess, is_public, parse_url};

const MAX_REDIRECTS: usize = 5;

#[derive(Clone)]
pub(crate) struct Fetcher {
    pub(crate) allow_private: Arc<[String]>,
}

pub(crate) struct Page {
    /// After redirects.
    pub(super) url: Url,
    /// In lower case.
    pub(super) content_type: String,
    pub(crate) body: Vec<u8>,
    pub(super) is_cut: bool,
}

impl Fetcher {
    /// Or else why not.
    pub(crate) async fn get(&self, url: &str, access: &WebAccess) -> Result<Page, String> {
        let url = parse_url(url).map_err(|error| format!("it is not a URL ({error})"))?;
        in_time(self.follow(url, access)).await
    }

    async fn follow(&self, mut url: Url, access: &WebAccess) -> Result<Page, String> {
        // An allowed host may send a made-up URL on to any other, with all that is in it.
        let is_made_up = !access.known.has(&url);
        for _ in 0..=MAX_REDIRECTS {
            if let Some(host) = access.unallowed(&url).filter(|_| is_made_up) {
                return Err(format!(
                    "it leads to {}, which is not allowed; ask for that host with request_access",
                    host.pattern()
                ));
            }
            let response = self.ask(&url).await?;
            let header = |name| {
                response.headers().get(name).map(|it| String::from_utf8_lossy(it.as_bytes()))
            };
            let status = response.status();
            if let Some(next) = header(LOCATION).filter(|_| status.is_redirection()) {
                url = url.join(&next).map_err(|_| "it redirects to something that is not a URL")?;
            } else if status.is_success() {
                let content_type = header(CONTENT_TYPE).unwrap_or_default().to_lowercase();
                let (body, is_cut) = body_of(response).await?;
                return Ok(Page { url, content_type, body, is_cut });
            } else {
                return Err(format!("the server answers {status}"));
            }
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    }

    async fn ask(&self, url: &Url) -> Result<Response, String> {
        let client = client_for_public(url, &self.allow_private).await?;
        let request =
            client.get(url.clone()).header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
        request.send().await.map_err(|error| root_cause(&error))
    }
}

/// The connection goes to the very addresses that were checked, so a name cannot change between.
pub async fn client_for_public(
    url: &Url,
    allow_private: &[String],
) -> Result<reqwest::Client, String> {
    let (Some(host), Some(port), "http" | "https") =
        (url.host_str(), url.port_or_known_default(), url.scheme())
    else {
        return Err("only http and https URLs are fetched".to_owned());
    };
    let place = format!("{host}:{port}");
    let found = tokio::net::lookup_host(&place).await;
    let addresses: Vec<SocketAddr> =
        found.map_err(|_| format!("the host {} is not known", clip(host, 100)))?.collect();
    let is_allowed =
        allow_private.iter().any(|it| matches_wildcard(it, host) || matches_wildcard(it, &place));
    if !is_allowed && !addresses.iter().all(|address| is_public(address.ip())) {
        return Err(format!(
            "{place} is a private address, which only the user can allow, in `web.allow_private`"
        ));
    }
    client_for(url).resolve_to_addrs(host, &addresses).build().map_err(|error| root_cause(&error))
}
