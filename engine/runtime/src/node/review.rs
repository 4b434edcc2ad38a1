//! Reviews: child runs that draw lessons from their parent, after it has answered.

use kiroku_core::{Input, Selection};
use kiroku_models::retelling;
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Lineage, MessageQueued, Prompt, Rating, RunCreated, Share, UseKind};
use kiroku_schemas::model::{Api, ModelSet};
use kiroku_store::Lease;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode, toolsets};
use super::{Control, Node};
use crate::Error;
use crate::log::Folded;

pub(super) const TEMPLATE: &str = include_str!("review.md");

const TOOLSETS: [&str; 2] = ["memory", "skills"];
/// After any work that someone waits for.
const PRIORITY: i8 = -100;
const MAX_RETELLING_BYTES: u64 = 60_000;

impl Journal {
    /// Queues one, in the commit that ends the turn, if the turn deserves it.
    pub(super) fn review_if_deserved(&mut self) -> Result<(), Error> {
        let (run, settings, own) = (self.run(), &self.engine.config.settings, toolsets(self));
        // A script would only be played again.
        let has_model = settings.side_models.review.is_some()
            || run.model_set.as_ref().is_some_and(|it| it.lead.api != Api::Scripted);
        let toolsets: Vec<_> = TOOLSETS
            .map(str::to_owned)
            .into_iter()
            .filter(|it| own.as_ref().is_none_or(|own| own.contains(it)))
            .collect();
        if run.deserves_review(&settings.learning) && has_model && !toolsets.is_empty() {
            self.start_review(run.experience.reviewed_entries, toolsets, None)?;
        }
        Ok(())
    }

    fn start_review(
        &mut self,
        first_entry: usize,
        toolsets: Vec<String>,
        lease: Option<Lease>,
    ) -> Result<RunId, Error> {
        let (id, run, config) = (RunId(crate::clock::new_id()), self.run(), &self.engine.config);
        let (learning, model) =
            (config.settings.learning, config.settings.side_models.review.clone());
        let share = Share {
            steps: learning.steps.get(),
            tokens: learning.tokens.get(),
            cost: run.money_left(),
        };
        let above = run.origin.lineage;
        let lineage = Lineage {
            parent: self.id(),
            root: above.map_or(self.id(), |it| it.root),
            depth: 1,
            share,
        };
        let origin = RunCreated {
            review_of: Some(run.version),
            priority: PRIORITY,
            ..run.origin.below(lineage, run.has_read_untrusted)
        };
        let own = run.model_set.clone().filter(|_| model.is_none()).map(|model_set| ModelSet {
            preset: None,
            advisers: vec![],
            ..model_set
        });
        let window = own
            .clone()
            .or_else(|| config.model_set(model.as_ref()?).ok())
            .and_then(|model_set| model_set.lead.context_window);
        // About a quarter of the window, and a tenth of the budget, which pays for it at each step.
        let room = window.unwrap_or(u64::MAX).min(share.tokens / 10 * 4).min(MAX_RETELLING_BYTES);
        let used: Vec<_> = run
            .experience
            .used_or_changed()
            .filter(|(it, _)| it.how == UseKind::Used)
            .map(|(it, _)| it.lesson.name())
            .collect();
        let outcome = match (run.experience.rating, run.verified()) {
            (Some(Rating::Good), _) => "The user has rated it good",
            (Some(Rating::Bad), _) => "The user has rated it bad",
            (_, Some(true)) => "Its verify command has passed",
            (_, Some(false)) => "Its verify command has failed",
            (None, None) => "Nothing has checked whether the job was done",
        };
        let text = format!(
            "Review run {}\n\nIts project: {}. It ended as {}{}. {outcome}. Skills that it used: {}.\n\n{}What should be learned from this?",
            self.id().short(),
            run.project().as_ref().map_or("none", |it| it.name()),
            run.status(),
            run.error().map(|why| format!(" ({why})")).unwrap_or_default(),
            if used.is_empty() { "none".to_owned() } else { used.join(", ") },
            retelling(
                run.transcript.get(first_entry..).unwrap_or_default(),
                usize::try_from(room).unwrap_or(usize::MAX)
            ),
        );
        let equip =
            own.map(|model_set| Input::Equip(Selection { model_set, renderer: run.renderer }));
        let message = Input::Message(
            MessageQueued { toolsets: Some(toolsets), ..MessageQueued::default() },
            Prompt { text, model, project: run.project(), ..Prompt::default() },
        );

        let mut review = Journal::new(&self.engine, Folded::empty(id), lease);
        // A chat has no other way to hear of it.
        let chat = run.own_chat().map(|to| Input::Address(vec![to.clone()]));
        [Input::Create(origin)]
            .into_iter()
            .chain(chat)
            .chain(equip)
            .chain([message])
            .try_for_each(|input| review.record_as(&Actor::Engine, input))?;
        self.also(review.into_append()?);
        self.record(Input::Review(id)).map(|()| id)
    }
}

impl Node {
    /// Reviews all of a finished run, here and now, and returns the review.
    pub async fn learn(&self, run: RunId, control: Control) -> Result<RunObject, Error> {
        let lease = Some(Lease::first(self.engine.record.id));
        let review = self.start_review(run, lease).await?;
        self.work_review(
            Journal::new(&self.engine, self.engine.fold_runnable(review).await?, lease),
            control,
        )
        .await
    }

    /// Without a lease, it is queued for a server.
    pub async fn start_review(&self, run: RunId, lease: Option<Lease>) -> Result<RunId, Error> {
        let folded = self.wait_until_released(run).await?;
        if !folded.run.status().is_finished() {
            return Err(Error::Unfinished(run));
        } else if folded.run.is_review()
            || folded.run.origin.trial.is_some()
            || !folded.run.is_conversation()
            || folded.run.transcript.is_empty()
        {
            return Err(Error::Invalid(format!(
                "run {} is not a conversation, so there is nothing to learn from it",
                run.short()
            )));
        }
        let mut journal = Journal::acquire(&self.engine, folded).await?;
        let review = journal.start_review(0, TOOLSETS.map(str::to_owned).into(), lease)?;
        journal.release().await.map(|_| review)
    }

    /// Works one that a turn has queued, unless a server has taken it.
    pub async fn work_queued_review(&self, review: RunId) -> Result<(), Error> {
        match Journal::acquire(&self.engine, self.engine.fold_runnable(review).await?).await {
            Err(Error::Busy { .. }) => Ok(()),
            journal => self.work_review(journal?, Control::default()).await.map(drop),
        }
    }

    async fn work_review(
        &self,
        mut journal: Journal,
        control: Control,
    ) -> Result<RunObject, Error> {
        journal.control = control;
        let review = Worker::new(journal, WorkerMode::Foreground).take_up().await?;
        // With no server, nothing else would.
        self.engine.curate().await.map(|_| review)
    }
}
