//! Those who ask. Each tries one node after another, under the same key, until it has an answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use kiroku_core::Refusal;
use kiroku_schemas::RunId;
use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::Decision;
use kiroku_schemas::requests::Answer;
use kiroku_store::StoreError;
use serde_json::{from_value, json};
use tokio::task::JoinHandle;

use super::requests::{CallSummary, Kind, RunCommand};
use super::{Machine, Verdict, World, milliseconds, one_in};
use crate::{ApprovalId, Error, Node, SameSignal};

/// Then it asks elsewhere, though the first request may yet go through.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Clients {
    world: Arc<World>,
    petitions: Vec<Petition>,
    /// By the run that has asked a person.
    answering: BTreeMap<RunId, Attempt<()>>,
}

pub(super) struct Petition {
    pub(super) command: RunCommand,
    /// Once it has been acknowledged, with its run if it has one.
    pub(super) granted: Option<Option<RunId>>,
    not_before: Duration,
    attempt: Option<Attempt<Option<RunId>>>,
}

struct Attempt<T> {
    answer: JoinHandle<Result<T, Error>>,
    deadline: Duration,
}

enum RunProgress<T> {
    Open,
    Failed,
    Acknowledged(T),
}

impl<T: Send + 'static> Attempt<T> {
    fn make<F>(
        machines: &[Machine],
        now: Duration,
        request: impl FnOnce(Arc<Node>) -> F,
    ) -> Option<Self>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Some(Self { answer: fastrand::choice(machines)?.ask(request)?, deadline: now + PATIENCE })
    }

    fn standing(&mut self, now: Duration) -> Verdict<RunProgress<T>> {
        Ok(match (&mut self.answer).now_or_never() {
            None if now < self.deadline => RunProgress::Open,
            Some(Ok(Ok(answer))) => RunProgress::Acknowledged(answer),
            Some(Err(error)) if error.is_panic() => return Err("a request has panicked".to_owned()),
            Some(Ok(Err(error))) if !may_befall_a_client(&error) => {
                return Err(format!("a client was told: {error}"));
            }
            _ => RunProgress::Failed,
        })
    }
}

fn may_befall_a_client(error: &Error) -> bool {
    matches!(
        error,
        Error::Store(StoreError::Full | StoreError::Closed | StoreError::Fenced(_))
            | Error::Refused { refusal: Refusal::NotAsked | Refusal::QueueFull, .. }
    )
}

impl Clients {
    pub(super) fn new(world: &Arc<World>, wishes: Vec<RunCommand>) -> Self {
        let petition = |command: RunCommand| Petition {
            not_before: if command.is_in_burst { Duration::ZERO } else { milliseconds(0..4000) },
            command,
            granted: None,
            attempt: None,
        };
        let petitions = wishes.into_iter().map(petition).collect();
        Self { world: world.clone(), petitions, answering: BTreeMap::new() }
    }

    pub(super) fn wishes(&self) -> &[Petition] {
        &self.petitions
    }

    pub(super) fn unanswered(&self) -> Vec<&Kind> {
        self.petitions.iter().filter(|it| it.granted.is_none()).map(|it| &it.command.kind).collect()
    }

    pub(super) fn are_content(&self) -> bool {
        self.unanswered().is_empty()
    }

    pub(super) fn act(&mut self, machines: &[Machine]) -> Verdict {
        (0..self.petitions.len()).try_for_each(|place| self.press(place, machines))?;
        self.approve(machines)
    }

    fn press(&mut self, place: usize, machines: &[Machine]) -> Verdict {
        let (world, now) = (self.world.clone(), self.world.sky.elapsed());
        let subject = match self.petitions[place].command.kind {
            Kind::Message { to: other, .. } | Kind::Cancel { of: other } => {
                self.petitions[other].granted
            }
            // One that still queues for its key would not get it.
            Kind::Signal { to } => self.petitions[to].granted.filter(|run| {
                !world
                    .query(&format!(
                        "SELECT 1 FROM runs WHERE id = '{}' AND wants_key IS NULL",
                        run.unwrap()
                    ))
                    .is_empty()
            }),
            _ => Some(None),
        };
        let petition = &mut self.petitions[place];
        let Some(subject) =
            subject.filter(|_| petition.granted.is_none() && now >= petition.not_before)
        else {
            return Ok(());
        };
        match petition.attempt.as_mut().map_or(Ok(RunProgress::Failed), |it| it.standing(now))? {
            RunProgress::Open => {}
            RunProgress::Acknowledged(run) => petition.granted = Some(run),
            RunProgress::Failed => {
                let kind = petition.command.kind.clone();
                petition.attempt =
                    Attempt::make(machines, now, |node| request(node, world, place, kind, subject));
            }
        }
        Ok(())
    }

    fn approve(&mut self, machines: &[Machine]) -> Verdict {
        let now = self.world.sky.elapsed();
        for (run, mut attempt) in std::mem::take(&mut self.answering) {
            if matches!(attempt.standing(now)?, RunProgress::Open) {
                self.answering.insert(run, attempt);
            }
        }
        for run in self
            .world
            .query("SELECT id FROM runs WHERE asking = 1")
            .iter()
            .map(|it| it.parse().unwrap())
        {
            if !self.answering.contains_key(&run) && one_in(3) {
                let attempt =
                    Attempt::make(machines, now, |node| approve(node, self.world.clone(), run));
                self.answering.extend(attempt.map(|it| (run, it)));
            }
        }
        Ok(())
    }
}

pub(super) fn name_of(place: usize) -> String {
    format!("wish-{place}")
}

async fn request(
    node: Arc<Node>,
    world: Arc<World>,
    place: usize,
    kind: Kind,
    subject: Option<RunId>,
) -> Result<Option<RunId>, Error> {
    let (key, workspace, user) =
        (name_of(place), &world.workspace, Principal::new(Actor::User, Role::Admin));
    let run = match kind {
        Kind::Conversation { prompt } => {
            node.submit(
                &from_value(json!({ "prompt": prompt, "workspace": workspace }))?,
                Some(&key),
                &user,
            )
            .await?
            .run
        }
        Kind::Signal { to } => {
            let new = from_value(json!({ "name": "go", "key": name_of(to), "data": key }))?;
            return node
                .signal(
                    new,
                    Some(SameSignal { key: &key, within: None, is_guess: false }),
                    false,
                    &user,
                )
                .await
                .map(|_| subject);
        }
        Kind::Workflow { yaml, inner } => {
            let workflow = json!({ "main": "main", "files": { "main": yaml, "inner": inner } });
            let new = from_value(json!({ "workflow": workflow, "workspace": workspace }))?;
            node.submit_workflow(&new, Some(&key), &user).await?.run
        }
        Kind::Message { prompt, .. } => {
            node.send(
                subject.unwrap(),
                &from_value(json!({ "prompt": prompt }))?,
                Some(&key),
                &user,
            )
            .await?
        }
        Kind::Cancel { .. } => node.cancel(subject.unwrap(), user.actor).await?,
        Kind::Schedule { prompt, times, missed, overlap } => {
            let new = json!({
                "name": key, "schedule": "every 1s", "tz": "UTC", "prompt": prompt, "times": times, "missed": missed,
                "overlap": overlap, "max_late": "30s", "workspace": workspace, "deliver": ["https://receiver.invalid"],
            });
            return match node.add_schedule(&from_value(new)?, &user).await {
                // An earlier attempt has taken the name.
                Ok(_) | Err(Error::Conflict(_)) => Ok(None),
                Err(error) => Err(error),
            };
        }
    };
    Ok(Some(run.id))
}

async fn approve(node: Arc<Node>, world: Arc<World>, run: RunId) -> Result<(), Error> {
    for approval in node.log().run(run).await?.approvals {
        world.record().approved.extend(CallSummary::named_in(&approval.arguments));
        let answer = Answer { decision: Decision::Approve, text: String::new() };
        node.answer(ApprovalId { run: approval.run, call: approval.call }, answer, Actor::User)
            .await?;
    }
    Ok(())
}
