//! `[gateway]`: chat platforms, and webhooks that come in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::chat::{Platform, Rank};
use crate::model::VariableName;
use crate::{Period, UserId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    pub telegram: Option<PlatformSettings>,
    pub discord: Option<PlatformSettings>,
    pub slack: Option<PlatformSettings>,
    pub matrix: Option<PlatformSettings>,
    pub signal: Option<PlatformSettings>,
    pub whatsapp: Option<PlatformSettings>,
    pub qq: Option<PlatformSettings>,
    pub wecom: Option<PlatformSettings>,
    pub webhooks: BTreeMap<String, WebhookSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlatformSettings {
    /// The variable that has the bot's token.
    pub token_env: Option<VariableName>,
    /// Slack: the variable that has the app-level token.
    pub app_token_env: Option<VariableName>,
    /// WhatsApp, QQ and WeCom: the variable that has the app's secret.
    pub secret_env: Option<VariableName>,
    /// WhatsApp: the variable that has the word that verifies its webhook.
    pub verify_token_env: Option<VariableName>,
    /// Signal: the bot's number. WhatsApp: its phone number's id. QQ: the app's id. WeCom: the bot's id.
    pub account: Option<PlatformId>,
    /// The platform's API, in place of its usual address.
    pub api_url: Option<String>,
    /// The ids of the users who may talk.
    pub allow: Vec<PlatformId>,
    /// If it is set, only these approve calls, and they may talk too.
    pub approvers: Option<Vec<PlatformId>>,
    /// Whether a stranger is offered a code that the owner can confirm.
    pub pairing: bool,
    /// The folder that its chats work in. Without it, each gets a fresh one.
    pub workspace: Option<PathBuf>,
    /// The model of its chats. The default is the server's.
    pub model: Option<String>,
    /// Their executor. The default is the server's.
    pub executor: Option<String>,
    /// Their toolsets. The default is the server's.
    pub toolsets: Option<Vec<String>>,
    /// Whether an answer is shown as it is written, where messages can be edited.
    pub stream: bool,
    /// A message that has waited longer is not acted on, and its sender is told so.
    pub max_age: Period,
}

impl Default for PlatformSettings {
    fn default() -> Self {
        let (token_env, app_token_env, secret_env, verify_token_env, account, api_url) =
            Default::default();
        let (allow, approvers, workspace, model, executor, toolsets) = Default::default();
        let (pairing, stream, max_age) = (true, true, Period::seconds(24 * 3600));
        Self {
            token_env,
            app_token_env,
            secret_env,
            verify_token_env,
            account,
            api_url,
            allow,
            approvers,
            pairing,
            workspace,
            model,
            executor,
            toolsets,
            stream,
            max_age,
        }
    }
}

/// Many look like numbers, and are written without quotes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an id is text in quotes")]
pub enum PlatformId {
    Text(String),
    Number(i64),
}

impl std::fmt::Display for PlatformId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.trim().fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// `POST /webhooks/NAME` starts a prompt or a workflow, or sends a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// The variable that has the secret that requests are signed with, or carry as a bearer token.
    pub secret_env: VariableName,
    /// The request's body follows it.
    pub prompt: Option<String>,
    /// A file, or a stored workflow's name. Its input `payload`, if it has one, is the request's body.
    pub workflow: Option<PathBuf>,
    /// Templates for that workflow's inputs.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// The name of a signal, whose data is the request's body.
    pub signal: Option<String>,
    /// A template for that signal's key.
    pub key: Option<String>,
    /// An expression. A request for which it is false is acknowledged, and does nothing.
    pub filter: Option<String>,
    /// The request's headers that are passed on. No signature covers them.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Whose runs it starts or signals.
    pub team: Option<crate::TeamId>,
    /// The folder that its runs work in. Without it, each gets a fresh one.
    pub workspace: Option<PathBuf>,
    /// The model of its runs. The default is the server's.
    pub model: Option<String>,
    /// Chats, files and URLs for the result.
    #[serde(default)]
    pub deliver: Vec<String>,
    /// For how long a request that comes again starts no run.
    pub ignore_copies_for: Option<crate::Period>,
}

impl GatewaySettings {
    pub fn platform(&self, platform: Platform) -> Option<&PlatformSettings> {
        let Self { telegram, discord, slack, matrix, signal, whatsapp, qq, wecom, .. } = self;
        Platform::ALL
            .into_iter()
            .zip([telegram, discord, slack, matrix, signal, whatsapp, qq, wecom])
            .find(|(it, _)| *it == platform)?
            .1
            .as_ref()
    }

    pub fn platforms(&self) -> impl Iterator<Item = (Platform, &PlatformSettings)> {
        Platform::ALL.into_iter().filter_map(|it| Some((it, self.platform(it)?)))
    }

    pub fn platforms_mut(&mut self) -> impl Iterator<Item = (Platform, &mut PlatformSettings)> {
        let Self { telegram, discord, slack, matrix, signal, whatsapp, qq, wecom, .. } = self;
        let all = Platform::ALL
            .into_iter()
            .zip([telegram, discord, slack, matrix, signal, whatsapp, qq, wecom]);
        all.filter_map(|(platform, settings)| Some((platform, settings.as_mut()?)))
    }

    /// All that hold secrets.
    pub fn variables(&self) -> impl Iterator<Item = &VariableName> {
        let of_platforms = self.platforms().flat_map(|(_, it)| {
            [&it.token_env, &it.app_token_env, &it.secret_env, &it.verify_token_env]
        });
        of_platforms.flatten().chain(self.webhooks.values().map(|it| &it.secret_env))
    }

    /// `None` for someone whom the settings do not name.
    pub fn rank_of(&self, user: &UserId) -> Option<Rank> {
        let (platform, id) = user.0.split_once(':')?;
        let PlatformSettings { allow, approvers, .. } =
            self.platform(Platform::named(platform)?)?;
        let has = |ids: &[PlatformId]| ids.iter().any(|it| it.to_string() == id);
        match approvers {
            Some(approvers) if has(approvers) => Some(Rank::Approver),
            Some(_) => has(allow).then_some(Rank::Guest),
            None => has(allow).then_some(Rank::Member),
        }
    }
}
