//! Which model a run talks to, and how.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// OpenAI's Chat Completions, and the servers that follow it.
    #[default]
    OpenaiChat,
    /// No model at all: replies come from a script.
    Scripted,
}

/// All that is needed to call a model, except its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelSpec {
    /// What the user calls it: a name under `[models]`, or `provider/id`.
    pub name: String,
    pub api: Api,
    /// What the provider calls it.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_url: Option<BaseUrl>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<VariableName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// Whether it is shown the images in tools' results.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vision: bool,
    /// More fields for each request, each as JSON text, so that they render to the same bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    pub timeouts: Timeouts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Vec<ScriptStep>>,
}

/// How long, in seconds, a model may make no progress. Keep-alives are not progress.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// Until its first token.
    pub first_token: u32,
    /// Between two tokens.
    pub idle: u32,
    /// For the whole reply.
    pub total: u32,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { first_token: 300, idle: 120, total: 1800 }
    }
}

/// One reply of the scripted model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScriptStep {
    /// Its text, in which `{result}` stands for the newest tool result.
    pub say: String,
    pub call: Vec<ScriptCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptCall {
    pub name: String,
    #[serde(default)]
    pub args: Map<String, Value>,
}

/// The root of a provider's API. It is recorded in the log, so it never holds a credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct BaseUrl(Url);

impl BaseUrl {
    /// The URL of `route` below this root. A root that already ends in it is forgiven.
    pub fn endpoint(&self, route: &str) -> Url {
        let root = self.0.path().trim_end_matches('/');
        let mut url = self.0.clone();
        url.set_path(&format!("{}{route}", root.strip_suffix(route).unwrap_or(root)));
        url
    }

    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(url::Host::Domain("localhost")),
        }
    }
}

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("expected a URL such as \"http://127.0.0.1:8080/v1\"")?;
        let is_key = |name: &str| matches!(name, "key" | "api_key" | "api-key" | "token");
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query_pairs().any(|(name, _)| is_key(&name))
        {
            return Err("a URL is recorded in the log, so it must not hold a password or key; \
                 put that in a variable and name the variable in `api_key_env`");
        }
        Ok(Self(url))
    }
}

impl From<BaseUrl> for String {
    fn from(url: BaseUrl) -> Self {
        url.0.into()
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct VariableName(String);

impl VariableName {
    pub fn is_valid(name: &str) -> bool {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if Self::is_valid(&name) {
            Ok(Self(name))
        } else {
            Err(
                "expected the name of an environment variable, such as \"MY_API_KEY\", not its value",
            )
        }
    }
}

impl fmt::Display for VariableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(root: &str) -> Result<String, &'static str> {
        BaseUrl::try_from(root.to_owned()).map(|url| url.endpoint("/chat/completions").into())
    }

    #[test]
    fn roots_as_people_type_them_reach_the_same_endpoint() {
        for root in ["http://h/v1", "http://h/v1/", " http://h/v1/chat/completions "] {
            assert_eq!(endpoint(root).unwrap(), "http://h/v1/chat/completions");
        }
        assert_eq!(endpoint("https://h?v=1").unwrap(), "https://h/chat/completions?v=1");
    }

    #[test]
    fn a_root_is_http_and_holds_no_credential() {
        for root in ["localhost:8080", "ftp://h", "http://me:pw@h/v1", "http://h/v1?key=abc"] {
            assert!(endpoint(root).is_err(), "{root}");
        }
    }
}
