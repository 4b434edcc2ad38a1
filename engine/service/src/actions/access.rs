//! What the one rule of access takes for each run and each request.

use kiroku_runtime::Error;
use kiroku_schemas::access::{self, Action, Principal};
use kiroku_schemas::api::ApprovalObject;
use kiroku_schemas::events::{Decision, RequestKind};
use kiroku_schemas::grants::{Grant, in_words};
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::{RunId, TeamId};

use crate::actions::Actions;

fn require(by: &Principal, action: Action, to: &str) -> Result<(), Error> {
    access::require(by, action, to).map_err(|refusal| Error::Forbidden(refusal.message))
}

impl Actions {
    /// Whether this principal may give a run of `team` all that the message asks for.
    pub(crate) fn require_rights(
        &self,
        by: &Principal,
        team: Option<&TeamId>,
        message: &NewMessage,
    ) -> Result<(), Error> {
        let engine = &self.engine;
        let is_unusual = |name: &str| team.is_none() && !engine.is_default_toolset(None, name);
        let reaches_out =
            message.executor.as_ref().is_some_and(|name| self.config().is_privileged(name));
        let for_admins = [
            (message.network, "grant the network"),
            (!message.add_dirs.is_empty(), "grant a path"),
            (
                message.verify.is_some() && is_unusual("terminal"),
                "give a verify command while `tools.toolsets` has no terminal",
            ),
            (team.is_none() && reaches_out, "name an executor that reaches beyond the workspace"),
            (
                message.toolsets.iter().flatten().any(|it| is_unusual(it)),
                "name a toolset that is not in `tools.toolsets`",
            ),
        ];
        let mut asked = for_admins.into_iter().filter(|(is_asked, _)| *is_asked);
        asked.try_for_each(|(_, to)| require(by, Action::Administer, to))?;
        self.require_may_grant(by, team, message.allow_hosts.iter().cloned().map(Grant::Host))?;
        engine.require_allowed(team, &message.into())
    }

    fn require_may_grant(
        &self,
        by: &Principal,
        team: Option<&TeamId>,
        grants: impl IntoIterator<Item = Grant>,
    ) -> Result<(), Error> {
        grants.into_iter().try_for_each(|grant| {
            let is_own = self.engine.is_the_teams_to_give(team, &grant);
            let action = if is_own { Action::Manage } else { Action::Administer };
            let why = match grant.host() {
                Some(host) if host.is_private() => ", which is a private address",
                Some(_) if !is_own && team.is_some() => ", which is not among the team's `hosts`",
                _ => "",
            };
            require(by, action, &format!("grant {}{why}", in_words([&grant])))
        })
    }

    /// It takes as much to direct a run as it took to start it.
    pub(crate) async fn require_say_in(&self, by: &Principal, run: RunId) -> Result<(), Error> {
        if by.may(Action::Administer) {
            return Ok(());
        }
        require(by, Action::Submit, "direct a run")?;
        let mut next = Some(run);
        while let Some(id) = next {
            let run = self.log().fold(id).await?.run;
            let is_unusual =
                !run.named_toolsets.iter().all(|name| self.engine.is_default_toolset(None, name))
                    || run.named_executors.iter().any(|name| self.config().is_privileged(name));
            let to = "direct a run that only an admin can start";
            if !run.origin.fresh_workspace
                || run.was_granted_network
                || !run
                    .access
                    .given
                    .iter()
                    .all(|it| self.engine.is_the_teams_to_give(run.origin.team.as_ref(), it))
                || (is_unusual && run.origin.team.is_none())
            {
                require(by, Action::Administer, to)?;
            } else if !run.is_conversation() || run.origin.schedule.is_some() {
                require(by, Action::Manage, to)?;
            }
            // A child or a fork shares the workspace of the runs above it.
            next = run.origin.lineage.map(|it| it.parent).or(run.origin.fork_of.map(|it| it.run));
        }
        Ok(())
    }

    pub(crate) async fn require_may_answer(
        &self,
        by: &Principal,
        request: &ApprovalObject,
        decision: Decision,
    ) -> Result<(), Error> {
        match (request.kind, decision) {
            (RequestKind::Question, _) => {}
            (_, Decision::Deny) => {
                require(by, Action::Manage, "answer anything but an open question")?
            }
            _ => {
                // Otherwise whoever can start a run could approve all that it does.
                require(by, Action::Manage, "answer anything but an open question")?;
                require(by, Action::Approve, "approve")?;
                self.require_another_than_the_caller(by, request.run).await?;
                self.require_may_grant(by, by.team.as_ref(), request.grants.clone())?;
            }
        }
        self.require_say_in(by, request.run).await
    }

    /// A call of an exposed tool is the request of whichever agent has made it.
    async fn require_another_than_the_caller(
        &self,
        by: &Principal,
        id: RunId,
    ) -> Result<(), Error> {
        let run = self.log().fold(id).await?.run;
        if !run.is_direct_call || run.origin.step.is_some() {
            return Ok(());
        }
        let first = self.log().events(id, Default::default(), 1).await?.pop();
        let is_a_token = matches!(by.actor, kiroku_schemas::envelope::Actor::Token(_));
        match by.is_mcp_client || (is_a_token && first.is_some_and(|it| it.actor == by.actor.to_string())) {
            true => Err(Error::Forbidden(
                "a client cannot approve a call that a client has made; the user can, with `kiroku approve` or another token".to_owned(),
            )),
            false => Ok(()),
        }
    }

    /// Whether the settings hand this secret to agents' commands, or to the servers of their tools.
    pub(crate) fn is_granted_to_agents(&self, secret: &str) -> bool {
        let loaded = self.engine.tooling.loaded();
        let has_it = |name: &str| {
            loaded.surroundings.variables.get(name).is_some_and(|it| it.contains(secret))
        };
        let executors = self.config().settings.executors.values();
        let mut of_servers = loaded.servers.values().flat_map(|it| {
            let env = it.env.templates().into_iter().map(|(_, text)| text);
            env.chain(it.headers.values().chain(&it.args).cloned())
        });
        let credentials = self.config().settings.credentials.values().map(|it| &it.env);
        executors.flat_map(|it| &it.env).chain(credentials).any(|name| has_it(name.as_str()))
            || of_servers.any(|text| {
                text.contains(secret) || kiroku_schemas::variables::variables_in(&text).any(has_it)
            })
    }
}
