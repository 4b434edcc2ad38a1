//! From a run's state to its projections, and to what users are shown.

use super::Folded;
use crate::Error;
use kiroku_core::{Ask, Flow, KeyState, Ledger};
use kiroku_schemas::Timestamp;
use kiroku_schemas::api::{Activity, ApprovalObject, RunObject};
use kiroku_schemas::events::UseKind;
use kiroku_schemas::files::Project;
use kiroku_schemas::schedule::name_of;
use kiroku_schemas::text::{clip, without_nul};
use kiroku_schemas::workflow::Awaited;
use kiroku_schemas::{Digest, TeamId};
use kiroku_skills::RunSummary;
use kiroku_store::RunPlaces;
use kiroku_store::{Holder, KeyEntry, Listing, RunDetails, RunProgress, Spending, Summary};

impl Folded {
    pub fn listing(&self) -> Listing {
        let run = &self.run;
        // Work that has begun goes before any that has not.
        let head_start =
            if run.open_turn().is_some() || (run.origin.lineage.is_some() && !run.is_review()) {
                1000
            } else {
                0
            };
        let held_up = run.is_held_up() || run.open_turn().is_some_and(|turn| turn.parked);
        Listing {
            id: self.id,
            // A trial's run has its task's words, so it is listed below that one, and erased with it.
            parent: run.origin.lineage.map(|it| it.parent).or(run
                .origin
                .trial
                .as_ref()
                .map(|it| it.task)),
            standing: RunProgress { status: run.status(), held_up },
            machine: run.machine.clone(),
            due_at: run.due_at(),
            urgency: head_start + i64::from(run.origin.priority),
            awaited: run.awaited(),
            awaits_any: run.open_flow().is_some(),
            asking: run.asks().next().is_some(),
            wrote_at: match run.files.writer {
                Some((call, _)) if run.dispatched_at(call).is_some() => Some(Timestamp(i64::MAX)),
                _ => run.files.wrote_at,
            },
            key: self.key_entry(),
            details: Some(self.details()),
        }
    }

    /// A run that is to follow others keeps nobody waiting meanwhile.
    fn key_entry(&self) -> Option<KeyEntry> {
        let (key, rules, state) = self.run.concurrency_key()?;
        (state != KeyState::Wanted || self.run.awaited().is_empty()).then(|| KeyEntry {
            key: digest_within(self.run.origin.team.as_ref(), &[key]),
            limit: rules.limit.get(),
            is_held: state == KeyState::Held,
            is_awaited: state == KeyState::Awaited,
        })
    }

    pub(crate) fn details(&self) -> RunDetails {
        let (run, is_whole) = (&self.run, !self.run.erased);
        let workflow = run.flow.as_ref().filter(|_| is_whole);
        RunDetails {
            owner: run.origin.owner(),
            source: run.origin.source(),
            schedule: self.schedule(),
            is_on_board: self.is_card(),
            created_at: run.created_at,
            workflow: workflow
                .map(|it| without_nul(&clip(&it.launch.definition.workflow.name, 200))),
            labels: if is_whole { run.labels.clone() } else { Default::default() },
            places: if is_whole { self.places() } else { RunPlaces::default() },
            signals: (run.flow.as_ref())
                .filter(|it| !it.launch.signals.is_empty() && run.origin.lineage.is_none())
                .map(|_| {
                    let digest = |it: &Awaited| {
                        digest_of_signal(run.origin.team.as_ref(), &it.name, it.key.as_deref())
                    };
                    run.listens_for().into_iter().map(digest).collect()
                }),
        }
    }

    fn places(&self) -> RunPlaces {
        let (run, origin) = (&self.run, &self.run.origin);
        let is_by_hand = origin.lineage.is_none()
            && (origin.schedule.is_none() || run.started_from.is_some())
            && (origin.user.is_none() && origin.added_by.is_none() && origin.imported.is_none())
            && origin.follows.is_none()
            && origin.trial.is_none()
            && !run.is_direct_call;
        let top = |project: Option<Project>| project.filter(|_| is_by_hand).map(|it| it.root);
        RunPlaces {
            project: run.project().map(|it| it.name().to_owned()),
            folder: run.workspace().map(str::to_owned),
            works_in: top(run.own_project()),
            started_from: top(run.started_from.clone()),
        }
    }

    fn schedule(&self) -> Option<String> {
        self.run.origin.schedule.as_deref().map(|id| name_of(id).to_owned())
    }

    pub(crate) fn summary(&self) -> Result<Option<Summary>, Error> {
        self.run_summary().as_ref().map(super::run_summaries::summary_of).transpose()
    }

    /// Only a run that has used or taught something has one. A review's doings are its parent's.
    pub fn run_summary(&self) -> Option<RunSummary> {
        let (run, experience) = (&self.run, &self.run.experience);
        let has_to_do_with_lessons =
            experience.used_or_changed().next().is_some() || !experience.reviews.is_empty();
        (has_to_do_with_lessons && !run.is_review() && run.origin.trial.is_none())
            .then(|| self.summarise())
    }

    pub fn summarise(&self) -> RunSummary {
        let (run, experience) = (&self.run, &self.run.experience);
        RunSummary {
            id: self.id,
            others: 0,
            title: clip(
                run.title.iter().flat_map(|it| it.trim().lines()).next().unwrap_or_default(),
                300,
            )
            .into_owned(),
            user: run.origin.user.clone(),
            team: run.origin.team.clone(),
            created_at: run.created_at,
            end: Some(run.status()).filter(|it| it.is_finished()).map(|status| {
                (status, run.steps, run.usage.total().saturating_add(run.children_usage.total()))
            }),
            rating: experience.rating,
            verified: run.verified(),
            settled_at: (run.status().is_finished() || experience.rating.is_some())
                .then_some(run.updated_at),
            uses: experience
                .used_or_changed()
                .filter(|(it, _)| it.how == UseKind::Used)
                .cloned()
                .collect(),
        }
    }

    /// The rows that are not as they are in `earlier`.
    pub(crate) fn spending_since(&self, earlier: &Ledger) -> Vec<Spending> {
        let changed = self.run.ledger.iter().filter(|(key, tally)| earlier.get(key) != Some(tally));
        let rows = changed.map(|((day, model, currency), tally)| Spending {
            run: self.id,
            day: *day,
            model: model.clone(),
            currency: *currency,
            schedule: self.schedule(),
            owner: self.run.origin.owner(),
            is_review: self.run.is_review(),
            tally: *tally,
        });
        rows.collect()
    }

    pub fn describe(&self, holder: Option<&Holder>) -> RunObject {
        let run = &self.run;
        let pid = holder.map(|holder| holder.node.pid);
        let is_leased =
            self.stream_state.as_ref().is_some_and(|stream_state| stream_state.lease.is_some());
        let activity = match (run.open_turn(), run.retry_at(), pid) {
            (None, ..) => (!run.status().is_finished()).then_some(Activity::Queued),
            (Some(turn), ..) if turn.parked => Some(Activity::Parked),
            _ if run.is_held_up() && run.asks().next().is_some() => Some(Activity::Asking),
            _ if run.is_held_up() => run.due_at().map(|until| Activity::AwaitingSignal { until }),
            (_, _, None) if is_leased && run.flow.is_some() => Some(Activity::Interrupted),
            _ if run.is_delegating() => Some(Activity::Delegating),
            _ if let Some(until) = run.idle_flow().and_then(Flow::timer) => {
                Some(Activity::Sleeping { until })
            }
            _ if let Some((until, _)) = run.wait_at_daily_cap() => {
                Some(Activity::AtDailyCap { until })
            }
            _ if let Some(wait) = run.wait_for_model() => {
                Some(Activity::ModelUnavailable { reason: wait.class, until: wait.until })
            }
            (_, Some(at), pid) => Some(Activity::Retrying { at, pid }),
            (_, None, Some(pid)) => Some(Activity::Working { pid }),
            _ if is_leased => Some(Activity::Interrupted),
            _ => Some(Activity::Ready),
        };
        RunObject {
            id: self.id,
            status: run.status(),
            stop_reason: run.stop_reason(),
            outcome: run.outcome(),
            verify: run.verify_command().map(str::to_owned),
            activity,
            answer: run.answer().map(str::to_owned),
            error: run.error().map(str::to_owned),
            refused_access: run.access.refused.iter().cloned().collect(),
            problem: self.problem(),
            parent: run
                .origin
                .lineage
                .map(|it| it.parent)
                .or(run.origin.fork_of.map(|it| it.run))
                .or(run.origin.trial.as_ref().map(|it| it.task)),
            forked_at: run.origin.fork_of.map(|it| it.version),
            imported: run.origin.imported.clone(),
            prompt: run.title.clone(),
            model: run.model_set.as_ref().map(|model_set| model_set.name().to_owned()),
            executor: run.turn.as_ref().map(|turn| turn.setup.executor.clone()),
            window_percent: run.window_percent(),
            workspace: run.workspace().map(str::to_owned),
            project: run.project().map(|it| it.name().to_owned()),
            machine: run.machine.clone(),
            fresh_workspace: run.origin.fresh_workspace,
            priority: run.origin.priority,
            start_at: run.origin.start_at,
            after: run.origin.after.clone(),
            queued_messages: run.queue.len(),
            approvals: run.asks().map(|ask| self.approval(ask)).collect(),
            turns: run.turns,
            steps: run.steps,
            usage: run.usage,
            user: run.origin.user.clone(),
            team: run.origin.team.clone(),
            labels: run.labels.clone(),
            reviews: run.experience.reviews.clone(),
            rating: run.experience.rating,
            opinion: None,
            lessons: run.experience.used_or_changed().map(|(it, _)| it.clone()).collect(),
            children: run.children.clone(),
            schedule: self.schedule(),
            workflow: run.flow.as_ref().map(Flow::describe),
            children_usage: run.children_usage,
            version: run.version,
            created_at: run.created_at,
            updated_at: run.updated_at,
        }
    }

    fn approval(&self, Ask { at, facts, request, .. }: &Ask) -> ApprovalObject {
        ApprovalObject {
            id: format!("{}.{}", self.id, facts.call),
            run: self.id,
            call: facts.call,
            kind: facts.kind,
            tool: facts.tool.clone(),
            text: request.text.clone(),
            arguments: self
                .run
                .call(facts.call)
                .map(|call| call.arguments.clone())
                .unwrap_or_default(),
            rules: request.rules.clone(),
            grants: request.grants.clone(),
            always: request.always_covers(),
            choices: request.choices.clone(),
            workflow: self.run.flow.as_ref().map(|it| it.launch.definition.workflow.name.clone()),
            requester: match (self.schedule(), &self.run.origin.user) {
                (Some(name), _) => format!("schedule:{name}"),
                (None, user) => user.as_ref().map_or("owner".to_owned(), ToString::to_string),
            },
            approvers: request.approvers.clone(),
            requested_at: at.time,
            expires_at: facts.expires_at,
        }
    }
}

/// Each team has keys of its own.
pub(crate) fn digest_within(team: Option<&TeamId>, parts: &[&str]) -> Digest {
    Digest::of(serde_json::json!([team, parts]).to_string().as_bytes())
}

pub(crate) fn digest_of_signal(team: Option<&TeamId>, name: &str, key: Option<&str>) -> Digest {
    digest_within(team, &[name, key.unwrap_or_default()])
}
