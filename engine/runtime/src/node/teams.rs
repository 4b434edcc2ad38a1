//! What a team's runs may use. It is checked when work is handed in, and again as each turn begins.

use std::collections::BTreeSet;

use kiroku_schemas::TeamId;
use kiroku_schemas::delivery::Destination;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::schedule::{Job, Work};
use kiroku_schemas::settings::TeamSettings;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Definition, StepKind};

use super::Engine;
use crate::Error;

/// What a turn or a step names. For the rest it gets its team's defaults.
#[derive(Default)]
pub struct Needs<'a> {
    pub executor: Option<&'a str>,
    pub model: Option<&'a str>,
    pub toolsets: BTreeSet<&'a str>,
}

impl<'a> From<&'a NewMessage> for Needs<'a> {
    fn from(message: &'a NewMessage) -> Self {
        let named = message.toolsets.iter().flatten().map(String::as_str);
        let toolsets = named.chain(message.verify.as_ref().map(|_| "terminal")).collect();
        Self { executor: message.executor.as_deref(), model: message.model.as_deref(), toolsets }
    }
}

impl Engine {
    /// A team needs no table.
    pub(super) fn team_settings(&self, team: Option<&TeamId>) -> Option<&TeamSettings> {
        self.config.settings.teams.get(&team?.0)
    }

    pub(super) fn default_executor(&self, team: Option<&TeamId>) -> &str {
        let own = self.team_settings(team).and_then(|it| it.executors.as_ref()?.first());
        own.map_or(self.config.default_executor(), String::as_str)
    }

    pub fn default_model(&self, team: Option<&TeamId>) -> Result<&str, Error> {
        let own = self.team_settings(team).and_then(|it| it.models.as_ref()?.first());
        own.map_or_else(|| Ok(self.config.default_model()?), |it| Ok(it))
    }

    /// `None` stands for all.
    pub(super) fn default_toolsets(&self, team: Option<&TeamId>) -> Option<Vec<String>> {
        let own = self.team_settings(team).and_then(|it| it.toolsets.clone());
        own.or_else(|| self.tooling.loaded().settings.toolsets.clone())
    }

    pub fn is_default_toolset(&self, team: Option<&TeamId>, name: &str) -> bool {
        name == kiroku_tools::ON_DEMAND
            || self.default_toolsets(team).is_none_or(|all| all.iter().any(|it| it == name))
    }

    /// The names that a caller can choose from.
    pub fn models_for(&self, team: Option<&TeamId>) -> Vec<String> {
        let default = || self.default_model(team).into_iter().map(str::to_owned).collect();
        match team {
            Some(_) => {
                self.team_settings(team).and_then(|it| it.models.clone()).unwrap_or_else(default)
            }
            None => self.config.settings.models.keys().cloned().collect(),
        }
    }

    pub fn require_allowed(&self, team: Option<&TeamId>, needs: &Needs<'_>) -> Result<(), Error> {
        let Some(name) = team else { return Ok(()) };
        let executors = self.team_settings(team).and_then(|it| it.executors.clone());
        let executors = executors.unwrap_or_else(|| vec![self.default_executor(team).to_owned()]);
        let toolset = needs.toolsets.iter().copied().find(|it| !self.is_default_toolset(team, it));
        let choices = [
            ("executor", needs.executor, executors),
            ("model", needs.model, self.models_for(team)),
            ("toolset", toolset, self.default_toolsets(team).unwrap_or_default()),
        ];
        choices.into_iter().try_for_each(|(kind, wanted, allowed)| match wanted {
            Some(wanted) if !allowed.iter().any(|it| it == wanted) => Err(Error::Forbidden(format!(
                "the team {name} may not use the {kind} `{}`, only: {}; `teams.{name}.{kind}s` in the server's settings decides",
                clip(wanted, 80),
                allowed.join(", "),
            ))),
            _ => Ok(()),
        })
    }

    pub(super) fn require_job_allowed(
        &self,
        team: Option<&TeamId>,
        job: &Job,
    ) -> Result<(), Error> {
        if team.is_some() && job.deliver.iter().any(|to| !matches!(to, Destination::Webhook { .. }))
        {
            return Err(Error::Forbidden(
                "a team's schedule delivers only to a webhook".to_owned(),
            ));
        }
        let Job { model, executor, toolsets, verify, check, .. } = job.clone();
        let message = NewMessage {
            model,
            executor,
            toolsets,
            verify: verify.or(check),
            ..NewMessage::default()
        };
        self.require_allowed(team, &(&message).into())?;
        match &job.work {
            Work::Workflow(launch) => self.require_steps_allowed(team, &launch.definition),
            Work::Prompt(_) | Work::Stored { .. } => Ok(()),
        }
    }

    /// Better now than after the steps before have run.
    pub(super) fn require_steps_allowed(
        &self,
        team: Option<&TeamId>,
        definition: &Definition,
    ) -> Result<(), Error> {
        for name in definition.workflow.steps.values().flat_map(|it| &it.credentials) {
            let known = self.config.settings.credentials.keys().map(String::as_str);
            if let Some(team) = team.filter(|_| {
                !self.team_settings(team).is_some_and(|it| it.credentials.contains(name))
            }) {
                return Err(Error::Forbidden(format!(
                    "the team {team} may not use the credential `{}`; `teams.{team}.credentials` in the server's settings decides",
                    clip(name, 80)
                )));
            } else if !self.config.settings.credentials.contains_key(name) {
                return Err(kiroku_config::unknown("credential", name, known).into());
            }
        }
        for step in definition.workflow.steps.values().filter(|_| team.is_some()) {
            let own = match step.action() {
                (StepKind::Shell | StepKind::Check, _) => Some("terminal".to_owned()),
                (StepKind::Tool, tool) => self.tooling.toolset_of(&tool).ok(),
                _ => step.verify.as_ref().map(|_| "terminal".to_owned()),
            };
            let named = step.tools.iter().flat_map(|it| it.as_slice());
            let toolsets = named.chain(&own).map(String::as_str).collect();
            let (executor, model) = (step.fixed_executor(), step.model.as_deref());
            self.require_allowed(team, &Needs { executor, model, toolsets })?;
        }
        definition.nested.values().try_for_each(|it| self.require_steps_allowed(team, it))
    }
}
