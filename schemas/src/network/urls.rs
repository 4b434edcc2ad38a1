//! Which URLs the web tools fetch unasked. One that a model has made up can carry away whatever the
//! model has read; one that it has only been shown cannot.

use std::collections::BTreeSet;
use std::sync::Arc;

use linkify::{LinkFinder, LinkKind};
use url::{Position, Url};

use super::{Endpoint, Network};

/// Beyond so many, a run learns no more, and asks.
const MAX_KNOWN: usize = 100_000;

/// Those that a run has been shown word for word.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownUrls(Arc<BTreeSet<String>>);

/// What one run may fetch.
#[derive(Clone, Debug, Default)]
pub struct WebAccess {
    pub known: KnownUrls,
    pub network: Network,
}

/// As people write it, with or without `https://`.
pub fn parse_url(text: &str) -> Result<Url, url::ParseError> {
    match text.trim() {
        text if text.contains("://") => Url::parse(text),
        text => Url::parse(&format!("https://{text}")),
    }
}

/// All of it that a server is told, but for the scheme.
fn key(url: &Url) -> &str {
    url[Position::BeforeUsername..Position::AfterQuery].trim_end_matches('/')
}

impl KnownUrls {
    /// Each as it is written there.
    pub fn find(text: &str) -> impl Iterator<Item = &str> {
        let mut finder = LinkFinder::new();
        finder.kinds(&[LinkKind::Url]).url_must_have_scheme(false);
        finder.links(text).map(|link| link.as_str())
    }

    /// Only those with a scheme, which no file's name is taken for.
    pub fn find_whole(text: &str) -> impl Iterator<Item = &str> {
        Self::find(text).filter(|it| it.contains("://"))
    }

    pub fn learn(&mut self, text: &str) {
        if let Ok(url) = parse_url(text)
            && self.0.len() < MAX_KNOWN
            && !self.has(&url)
        {
            Arc::make_mut(&mut self.0).insert(key(&url).to_owned());
        }
    }

    pub fn has(&self, url: &Url) -> bool {
        self.0.contains(key(url))
    }
}

impl WebAccess {
    /// Where it leads, if that takes a person's consent.
    pub fn unallowed(&self, url: &Url) -> Option<Endpoint> {
        Endpoint::of(url).filter(|it| !self.known.has(url) && !self.network.covers(&it.pattern()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_known_as_it_was_written_and_with_nothing_added() {
        let text = "Read https://a.example/x?y=1. Then [b](https://b.example/p_(q)), `c.example/docs/` \
                    and <http://127.0.0.1:81/z#top>.";
        let mut known = KnownUrls::default();
        KnownUrls::find(text).for_each(|it| known.learn(it));
        let has = |text| known.has(&parse_url(text).unwrap());
        for url in [
            "https://A.example/x?y=1#part",
            "https://b.example/p_(q)",
            "https://c.example/docs",
            "http://127.0.0.1:81/z",
        ] {
            assert!(has(url), "{url}");
        }
        for url in [
            "https://a.example/x?y=2",
            "https://a.example/x",
            "https://key@c.example/docs",
            "https://key.c.example/docs",
            "https://c.example:444/docs",
        ] {
            assert!(!has(url), "{url}");
        }
    }
}
