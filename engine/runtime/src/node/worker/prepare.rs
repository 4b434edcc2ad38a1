//! The work between two effects: offering tools, rendering a request, checking calls, running hooks.
//!
//! Whatever has to wait returns to the loop afterwards, since the run may have changed meanwhile.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt as _;
use kiroku_core::{Breaker, Draft, HookOccasion, Input, Preparation, Verdict};
use kiroku_schemas::CallId;
use kiroku_schemas::events::{EffectClass, HookPoint, HookRuling, Purpose};
use kiroku_schemas::transcript::Entry;
use kiroku_tools::Intent;
use kiroku_tools::mcp::Patience;
use kiroku_tools::plugins::HookInput;

use super::{Worker, WorkerMode, run_tools};
use crate::node::tasks::missing;
use crate::workflow::validate_answer;
use crate::{Error, clock};
use kiroku_schemas::live::Progress;

impl Worker {
    pub(super) async fn prepare(&mut self, preparation: Preparation) -> Result<(), Error> {
        match preparation {
            Preparation::Advance if self.journal.run().flow.is_none() => {
                self.journal.record(Input::Advance)
            }
            Preparation::Advance => {
                self.journal.record(Input::Advance)?;
                Box::pin(self.start_followers()).await
            }
            Preparation::Render(_) if !self.run_tools.is_settled => self.await_servers().await,
            Preparation::Render(purpose) => self.render(purpose).await,
            Preparation::Check(calls) if self.await_servers_of(calls.iter().copied()).await? => {
                Ok(())
            }
            Preparation::Check(calls) => self.check(calls).await,
            Preparation::Validate => {
                let run = self.journal.run();
                let schema = run.turn.as_ref().and_then(|turn| turn.schema.as_ref());
                let verdict = schema
                    .map_or(Ok(()), |it| validate_answer(it, run.answer().unwrap_or_default()));
                self.journal.record(Input::Validated(verdict))
            }
            Preparation::Open(step) => Box::pin(self.open_step(step)).await,
            Preparation::Conclude => {
                self.conclude()?;
                Box::pin(self.start_followers()).await
            }
            Preparation::Judge(step) => self.judge_round(step),
        }
    }

    /// For calls that this node has taken over. Returns whether it has waited.
    pub(super) async fn await_servers_of(
        &mut self,
        mut calls: impl Iterator<Item = CallId>,
    ) -> Result<bool, Error> {
        let is_of_server =
            |call| self.journal.run().call(call).is_some_and(|it| it.name.starts_with("mcp__"));
        if self.run_tools.has_waited || !calls.any(is_of_server) {
            return Ok(false);
        }
        self.await_servers().await?;
        self.run_tools.is_settled = false;
        Ok(true)
    }

    async fn await_servers(&mut self) -> Result<(), Error> {
        let (engine, control) = (self.journal.engine.clone(), self.journal.control.clone());
        let warn = |warning: String| control.tell(|| Progress::Warning(warning));
        if !engine.tooling.has_just_been_refreshed() {
            self.journal.refresh_tools();
        }
        let (loaded, toolsets) = (engine.tooling.loaded(), run_tools::toolsets(&self.journal));
        let patience = match (self.run_tools.has_waited, &self.journal.run().toolsets) {
            (true, _) => Patience::None,
            (false, Some(_)) => Patience::Full,
            (false, None) => {
                Patience::Brief(Duration::from_secs(loaded.settings.wait_seconds.into()))
            }
        };
        let mut ready = pin!(engine.tooling.hub.ready(toolsets.as_deref(), patience));
        if (&mut ready).now_or_never().is_none() && self.meanwhile(ready).await?.is_none() {
            return Ok(());
        }
        self.run_tools.is_settled = true;
        if !std::mem::replace(&mut self.run_tools.has_waited, true) && control.observer.is_some() {
            for server in engine.tooling.hub.server_states() {
                server
                    .warnings
                    .iter()
                    .for_each(|it| warn(format!("MCP server {}: {it}", server.name)));
            }
        }
        Ok(())
    }

    async fn render(&mut self, purpose: Purpose) -> Result<(), Error> {
        self.run_tools.is_settled = false;
        let registry = self.run_tools.registry(&self.journal);
        let mut named = self.journal.run().toolsets.iter().flatten();
        if let Some((toolset, why)) = named.find_map(|name| Some((name, registry.lack(name)?))) {
            return self
                .journal
                .record(Input::SetupFailed(format!("the run needs the toolset {toolset}: {why}")));
        }
        let offer = self.run_tools.offer(&self.journal).await?;
        self.journal.record(Input::Offer(offer))?;
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let (room, throttled_until) =
            (run.room_for(purpose), engine.throttled_until(run, purpose).await?);
        let breaker = match engine.breaker_for(self.journal.id(), run).await? {
            // Whoever resumes it by hand wants it tried now.
            Breaker::Open(_) if self.mode == WorkerMode::Foreground => Breaker::Probing,
            breaker => breaker,
        };
        let day = match run.model_for(purpose) {
            Some(model) => {
                let all =
                    engine.daily_budgets(clock::now().into(), model, run.origin.team.as_ref());
                all.await?.into_iter().min_by_key(kiroku_core::DailyBudget::left)
            }
            None => None,
        };
        let mut request = self.requests.render(&engine.log, run, purpose, room, None).await?;
        let (tokens, reply_limit) = (request.tokens, run.reply_limit(purpose, request.tokens, day));
        if reply_limit.is_some() {
            request = self.requests.render(&engine.log, run, purpose, room, reply_limit).await?;
        }
        let draft = Draft {
            purpose,
            digest: request.digest,
            tokens,
            room,
            throttled_until,
            breaker,
            day,
            reply_limit,
        };
        self.tasks.requests.insert(purpose, request);
        self.journal.record(Input::Rendered(draft))
    }

    /// A call's hooks run only once the calls before it can change nothing more.
    async fn check(&mut self, calls: Vec<CallId>) -> Result<(), Error> {
        if !self.journal.run().access.just_approved.is_empty() {
            let version = self.journal.run().version;
            Box::pin(self.take_up_grants()).await?;
            if self.journal.run().version != version {
                return Ok(());
            }
        }
        let (registry, loaded) =
            (self.run_tools.registry(&self.journal), self.journal.engine.tooling.loaded());
        let (run, mut verdicts, mut delegations) = (self.journal.run(), vec![], vec![]);
        for id in calls {
            let call = run.call(id).ok_or_else(|| missing(id))?;
            let verdict = match registry.check(call) {
                Ok((effect, Intent::Command(command))) => {
                    Verdict::Valid { effect, command: Some(command) }
                }
                Ok((
                    effect,
                    Intent::Other | Intent::Edit(_) | Intent::Schedule(_) | Intent::Board(_),
                )) => Verdict::Valid { effect, command: None },
                Ok((effect, Intent::Fetch(urls))) => {
                    Box::pin(self.judge_fetch(effect, &urls)).await?
                }
                Ok((effect, Intent::Access(wish))) => {
                    Box::pin(self.judge_wish(effect, &wish)).await?
                }
                Ok((_, Intent::Question(question))) => Verdict::Question(question),
                Ok((_, Intent::Tasks(tasks))) => {
                    let verdict = self.judge_tasks(&tasks);
                    delegations.push((id, tasks));
                    verdict
                }
                Err(advice) => Verdict::Invalid(advice),
            };
            let is_hooked = loaded.plugins.has_hook(HookPoint::BeforeTool, &call.name);
            if is_hooked && run.awaits_hooks(id) && !matches!(verdict, Verdict::Invalid(_)) {
                let is_read = |(_, it): &(_, Verdict)| {
                    matches!(it, Verdict::Valid { effect: EffectClass::ReadOnly, .. })
                };
                if !verdicts.iter().all(is_read) {
                    break;
                }
                return self
                    .run_hooks(HookOccasion { point: HookPoint::BeforeTool, call: Some(id) })
                    .await;
            }
            verdicts.push((id, verdict));
        }
        let checked = Input::Checked(verdicts, self.journal.engine.rules.clone());
        if !Box::pin(self.snapshot_before(&checked)).await? {
            return Ok(());
        }
        self.journal.record(checked)?;
        delegations.into_iter().try_for_each(|(call, tasks)| self.create_children(call, tasks))
    }

    pub(super) async fn run_hooks(&mut self, occasion: HookOccasion) -> Result<(), Error> {
        let (engine, mut input) = (self.journal.engine.clone(), self.hook_input(occasion));
        input.user = engine.log.real_user(input.user).await?;
        let loaded = engine.tooling.loaded();
        let Some(mut judgements) = self.meanwhile(loaded.plugins.run_hooks(&input)).await? else {
            return Ok(());
        };
        for (verdict, reason) in &mut judgements {
            engine.config.masker().mask_in_place(reason);
            if verdict.ruling == HookRuling::Failed {
                tracing::warn!(run = %self.journal.id(), plugin = verdict.plugin, "a hook has failed");
            }
        }
        self.journal.record(Input::HooksRan(occasion, judgements))
    }

    fn hook_input(&self, HookOccasion { point, call }: HookOccasion) -> HookInput {
        let run = self.journal.run();
        let finished = call.and_then(|call| run.finished_call(call));
        let wanted = call.and_then(|call| run.call(call)).or(finished.map(|(call, _)| call));
        let prompt = run.turn.as_ref().and_then(|turn| run.transcript.get(turn.first_entry));
        HookInput {
            run: Some(self.journal.id()),
            turn: Some(run.turns),
            user: run.origin.user.clone(),
            workspace: run.workspace().map(str::to_owned),
            prompt: if let Some(Entry::User(said)) = prompt {
                Some(said.text.clone())
            } else {
                None
            },
            call,
            tool: wanted.map(|call| call.name.clone()),
            arguments: wanted.map(|call| {
                self.tasks.registry.arguments_of(call).unwrap_or(serde_json::json!({}))
            }),
            outcome: finished.map(|(_, result)| result.outcome),
            result: finished.map(|(_, result)| result.text.clone()),
            stop_reason: run.turn.as_ref().and_then(|turn| turn.stop_reason()),
            answer: run.turn.as_ref().and_then(|turn| turn.answer.clone()),
            ..HookInput::at(point)
        }
    }

    /// Commits, and then waits with an ear open. `None` if a cancel or a shutdown has cut that short.
    pub(super) async fn meanwhile<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Error> {
        let is_cancelling =
            |worker: &Self| worker.journal.run().open_turn().is_some_and(|turn| turn.cancelling);
        let (mut work, was_cancelling) = (pin!(work), is_cancelling(self));
        while is_cancelling(self) == was_cancelling {
            self.journal.commit().await?;
            let journal = &self.journal;
            tokio::select! {
                biased;
                done = &mut work => return Ok(Some(done)),
                () = journal.inbox_signal.notified() => self.journal.read_inbox().await?,
                () = journal.control.cancel.cancelled(), if !self.cancelled => break,
                () = journal.engine.closing.cancelled() => break,
            }
        }
        Ok(None)
    }
}
