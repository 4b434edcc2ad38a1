//! Hooks: a plugin's say before and after a call, and at the start and end of a run's turn.

use std::collections::BTreeSet;
use std::time::Duration;

use kiroku_schemas::chat::Platform;
use kiroku_schemas::events::{HookPoint, HookRuling, HookVerdict, StopReason, ToolOutcome};
use kiroku_schemas::plugin::Hook;
use kiroku_schemas::text::{clip, matches_wildcard, without_nul};
use kiroku_schemas::{CallId, RunId, UserId, is_plain_name};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Plugins;
use super::process::Plugin;

/// Where a hook can object.
pub(super) const GUARD_POINTS: [HookPoint; 2] = [HookPoint::BeforeTool, HookPoint::GatewayMessage];
const BROKEN: &str = "Its hook is required, and its manifest is broken; `kiroku doctor` says how.";
const DEFAULT_SECONDS: u32 = 10;
const MAX_SECONDS: u32 = 300;
const MAX_REASON_BYTES: usize = 2000;

/// What a hook reads. The fields that do not apply to its point are null.
#[derive(Clone, Debug, Serialize)]
pub struct HookInput {
    pub event: HookPoint,
    pub run: Option<RunId>,
    pub turn: Option<u32>,
    pub workspace: Option<String>,
    pub prompt: Option<String>,
    pub call: Option<CallId>,
    pub tool: Option<String>,
    pub arguments: Option<Value>,
    pub outcome: Option<ToolOutcome>,
    pub result: Option<String>,
    pub stop_reason: Option<StopReason>,
    pub answer: Option<String>,
    pub platform: Option<Platform>,
    pub chat: Option<String>,
    pub user: Option<UserId>,
    pub error: Option<String>,
}

impl HookInput {
    pub fn at(event: HookPoint) -> Self {
        let (run, turn, workspace, prompt, call, tool, arguments, outcome) = Default::default();
        let (result, stop_reason, answer, platform, chat, user, error) = Default::default();
        Self {
            event,
            run,
            turn,
            workspace,
            prompt,
            call,
            tool,
            arguments,
            outcome,
            result,
            stop_reason,
            answer,
            platform,
            chat,
            user,
            error,
        }
    }
}

/// Strict, so that a misspelt refusal does not pass for consent.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HookOutput {
    verdict: Said,
    #[serde(alias = "note")]
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Said {
    #[default]
    Allow,
    Ask,
    Deny,
}

impl Plugins {
    pub fn hook_points(&self) -> BTreeSet<HookPoint> {
        let broken = self.broken_guards.iter().map(|(_, point)| *point);
        self.hooks.iter().map(|(_, hook)| hook.on).chain(broken).collect()
    }

    pub fn has_hook(&self, point: HookPoint, tool: &str) -> bool {
        self.hooks.iter().any(|(_, hook)| applies(hook, point, Some(tool)))
            || self.broken_guards.iter().any(|it| it.1 == point)
    }

    pub(super) fn points_guarded_by(&self, name: &str) -> Vec<HookPoint> {
        let sound = self.hooks.iter().filter(|(plugin, hook)| plugin.name == name && hook.required);
        let broken = self.broken_guards.iter().filter(|it| it.0 == name).map(|it| it.1);
        sound
            .map(|(_, hook)| hook.on)
            .chain(broken)
            .filter(|it| GUARD_POINTS.contains(it))
            .collect()
    }

    /// One after another. Each verdict comes with its reason.
    pub async fn run_hooks(&self, input: &HookInput) -> Vec<(HookVerdict, String)> {
        let mut judgements = vec![];
        for (name, _) in self.broken_guards.iter().filter(|it| it.1 == input.event) {
            // It is recorded among the log's facts.
            let plugin = if is_plain_name(name) { name } else { "plugin" }.to_owned();
            judgements.push((HookVerdict { plugin, ruling: HookRuling::Deny }, BROKEN.to_owned()));
        }
        for (plugin, hook) in
            self.hooks.iter().filter(|(_, it)| applies(it, input.event, input.tool.as_deref()))
        {
            let can_object = GUARD_POINTS.contains(&input.event);
            let (ruling, reason) = match consult(plugin, hook, input).await {
                Ok(HookOutput { verdict: Said::Ask, reason }) if can_object => {
                    (HookRuling::Ask, reason)
                }
                Ok(HookOutput { verdict: Said::Deny, reason }) if can_object => {
                    (HookRuling::Deny, reason)
                }
                Ok(HookOutput { reason, .. }) => (HookRuling::Allow, reason),
                Err(why) if hook.required && can_object => {
                    (HookRuling::Deny, format!("Its hook is required, and failed: {why}"))
                }
                Err(why) => (HookRuling::Failed, why),
            };
            let reason = without_nul(&clip(plugin.masker.mask(&reason).trim(), MAX_REASON_BYTES));
            judgements.push((HookVerdict { plugin: plugin.name.clone(), ruling }, reason));
        }
        judgements
    }
}

fn applies(hook: &Hook, point: HookPoint, tool: Option<&str>) -> bool {
    let names = |(patterns, tool): (&Vec<String>, &str)| {
        patterns.iter().any(|it| matches_wildcard(it, tool))
    };
    hook.on == point && hook.tools.as_ref().zip(tool).is_none_or(names)
}

async fn consult(plugin: &Plugin, hook: &Hook, input: &HookInput) -> Result<HookOutput, String> {
    let seconds = hook.timeout.map_or(DEFAULT_SECONDS, u32::from).min(MAX_SECONDS);
    let output = tokio::time::timeout(Duration::from_secs(seconds.into()), plugin.run(input)).await;
    let output = output.map_err(|_| format!("it did not end within {seconds} s"))??;
    if output.trim().is_empty() {
        return Ok(HookOutput::default());
    }
    serde_json::from_str(&output).map_err(|error| format!("its output is not a verdict: {error}"))
}
