//! Which model a run talks to, and how.

mod info;
mod price;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;

pub use self::info::{ModelChoices, ModelInfo, ServerKind};
pub use self::price::{Currency, Price, Tier};
use crate::events::Purpose;

/// What the APIs call the limit on a reply's length.
pub const OUTPUT_LIMITS: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// OpenAI's Chat Completions, and the servers that follow it.
    #[default]
    OpenaiChat,
    /// OpenAI's Responses.
    OpenaiResponses,
    /// Anthropic's Messages.
    Anthropic,
    /// No model at all: replies come from a script.
    Scripted,
}

/// The models of a run, by what each is asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelSet {
    #[serde(flatten)]
    pub lead: Arc<ModelSpec>,
    /// Those that stand in for it, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fallback: Vec<Arc<ModelSpec>>,
    /// The name of the preset in which `lead` acts on `advisers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advisers: Vec<Arc<ModelSpec>>,
    /// Asked for a summary before the run's own models are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub summarisers: Vec<Arc<ModelSpec>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub describers: Vec<Arc<ModelSpec>>,
}

impl ModelSet {
    pub fn of(lead: ModelSpec) -> Self {
        Self { lead: lead.into(), ..Self::default() }
    }

    /// What the user has named.
    pub fn name(&self) -> &str {
        self.preset.as_ref().unwrap_or(&self.lead.name)
    }

    /// The models for a purpose, in the order in which they are tried.
    pub fn chain(&self, purpose: Purpose) -> impl Iterator<Item = &Arc<ModelSpec>> {
        let (first, then_own) = match purpose {
            Purpose::Work | Purpose::WrapUp => (&[][..], true),
            Purpose::Compression => (&self.summarisers[..], true),
            Purpose::Vision => (&self.describers[..], false),
            Purpose::Advice(place) => {
                (self.advisers.get(usize::from(place)).map_or(&[][..], std::slice::from_ref), false)
            }
        };
        first.iter().chain([&self.lead].into_iter().chain(&self.fallback).filter(move |_| then_own))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ModelSpec>> {
        self.chain(Purpose::Compression).chain(&self.advisers).chain(&self.describers)
    }

    /// Each model once, with `lead` first.
    pub fn members(&self) -> Vec<&Arc<ModelSpec>> {
        let mut seen = BTreeSet::new();
        [&self.lead].into_iter().chain(self.all()).filter(|it| seen.insert(&it.name)).collect()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut ModelSpec> {
        let Self { lead, fallback, advisers, summarisers, describers, .. } = self;
        let others = [fallback, advisers, summarisers, describers].into_iter().flatten();
        others.chain([lead]).map(Arc::make_mut)
    }

    /// Whether an image is of any use to it.
    pub fn can_see(&self) -> bool {
        self.lead.vision || !self.describers.is_empty()
    }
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
    /// The longest reply that it can write, in tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output: Option<u64>,
    /// Whether it is shown images.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vision: bool,
    /// More fields for each request, each as JSON text, so that they render to the same bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    pub timeouts: Timeouts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Vec<ScriptStep>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    /// Of what its calls cost, if they cost anything and the currency is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<Currency>,
    /// Its server says what each call has cost, in US dollars, and that counts in place of `price`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reports_cost: bool,
    /// What its server has said of it. It stands for as long as the server says nothing else.
    #[serde(default, skip_serializing_if = "ModelInfo::is_empty")]
    pub reported: ModelInfo,
    /// More ways in which its provider says that a request is too long.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overflow_phrases: Vec<String>,
}

impl ModelSpec {
    /// In tokens, if its requests set one.
    pub fn output_limit(&self) -> Option<u64> {
        OUTPUT_LIMITS.iter().find_map(|name| self.params.get(*name)?.parse().ok())
    }

    /// The parameter that limits its replies, or would.
    pub fn output_limit_name(&self) -> &'static str {
        let given = OUTPUT_LIMITS.into_iter().find(|name| self.params.contains_key(*name));
        let is_openai = self.base_url.as_ref().is_some_and(|it| it.host().ends_with(".openai.com"));
        match self.api {
            Api::OpenaiChat if let Some(given) = given => given,
            Api::OpenaiChat if is_openai => "max_completion_tokens",
            Api::OpenaiResponses => "max_output_tokens",
            Api::OpenaiChat | Api::Anthropic | Api::Scripted => "max_tokens",
        }
    }

    pub fn with_output_limit(&self, tokens: u64) -> Self {
        let mut model = self.clone();
        model.params.retain(|name, _| !OUTPUT_LIMITS.contains(&name.as_str()));
        model.params.insert(self.output_limit_name().to_owned(), tokens.to_string());
        model
    }

    /// The tokens that its `params` set aside for thinking, in Anthropic's words or OpenRouter's.
    /// The limit on a reply includes them, and must be above them.
    pub fn thinking_budget(&self) -> u64 {
        let budget = |(param, field): (&str, &str)| {
            serde_json::from_str::<Value>(self.params.get(param)?).ok()?.get(field)?.as_u64()
        };
        let places = [("thinking", "budget_tokens"), ("reasoning", "max_tokens")];
        places.into_iter().find_map(budget).unwrap_or_default()
    }

    /// Whether its calls are known to cost something.
    pub fn costs_money(&self) -> bool {
        self.currency.is_some() || self.price.as_ref().is_some_and(|price| !price.is_free())
    }

    /// Whether each can read the other's signed blocks.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.api, &self.id, &self.base_url) == (other.api, &other.id, &other.base_url)
    }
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

    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.0)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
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
