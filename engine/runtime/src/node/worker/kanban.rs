//! The agent's changes to the board. A card is a queued run, and waits for the run that has added
//! it: so it can still be linked, and stopping that run stops it too.

use std::collections::BTreeSet;

use kiroku_core::{Input, Selection};
use kiroku_schemas::RunId;
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::events::RunCreated;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::text::clip;
use kiroku_store::Append;
use kiroku_tools::{BoardAction, BoardEdit};

use super::Worker;
use super::edits::refuse;
use crate::log::Folded;
use crate::node::journal::Journal;
use crate::{Error, Scope};

/// Of one user's, unfinished; and of those that one card waits for.
const MAX_CARDS: usize = 20;

impl Worker {
    pub(super) async fn edit_board(
        &self,
        edit: &BoardEdit,
        cause: Option<EventRef>,
    ) -> Result<(String, Vec<Append>), Error> {
        let (log, user) = (&self.journal.engine.log, &self.journal.run().origin.user);
        let mut board = log.board(&Scope::User(user.clone())).await?;
        board.retain(|card| card.id != self.journal.id());
        let mut after = vec![];
        for name in edit.after.iter().flatten().take(MAX_CARDS + 1) {
            after.push(self.own_card(name).await?.id);
        }
        match (edit.action, &edit.prompt, &edit.card) {
            _ if after.len() > MAX_CARDS => {
                refuse(format!("a card waits for at most {MAX_CARDS} others"))
            }
            (BoardAction::List, ..) if board.is_empty() => {
                Ok(("The board is empty.".to_owned(), vec![]))
            }
            (BoardAction::List, ..) => {
                Ok((board.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"), vec![]))
            }
            (BoardAction::Add, Some(_), _)
                if board.iter().filter(|it| !it.status.is_finished()).count() >= MAX_CARDS =>
            {
                refuse(format!("the board has {MAX_CARDS} unfinished cards, which is the limit"))
            }
            (BoardAction::Add, Some(prompt), _) => self.add_card(prompt, after, cause).await,
            (BoardAction::Link, _, Some(card)) if !after.is_empty() => {
                self.link_card(self.own_card(card).await?, after).await
            }
            _ => refuse("`add` needs a `prompt`, and `link` a `card` and `after`"),
        }
    }

    async fn own_card(&self, name: &str) -> Result<Folded, Error> {
        let log = &self.journal.engine.log;
        if let Ok(id) =
            log.find_in(&Scope::User(self.journal.run().origin.user.clone()), name).await
            && let folded = log.fold(id).await?
            && folded.is_card()
            && folded.run.origin.user == self.journal.run().origin.user
        {
            return Ok(folded);
        }
        refuse(format!("there is no card `{}`; `list` shows them", clip(name, 80)))
    }

    /// It has what this run has, but for the network.
    async fn add_card(
        &self,
        prompt: &str,
        mut after: Vec<RunId>,
        cause: Option<EventRef>,
    ) -> Result<(String, Vec<Append>), Error> {
        let (engine, run, id) =
            (&self.journal.engine, self.journal.run(), RunId(crate::clock::new_id()));
        let executor = run.turn.as_ref().map(|turn| turn.setup.executor.clone());
        let message = NewMessage {
            prompt: prompt.to_owned(),
            executor,
            toolsets: run.toolsets.clone(),
            ..NewMessage::default()
        };
        let (facts, mut prompt) = engine.admit(&message, None)?;
        prompt.grants = run.known_urls_in(&prompt.text);
        after.push(self.journal.id());
        let origin = RunCreated {
            added_by: Some(self.journal.id()),
            quotes: cause,
            after,
            untrusted: run.has_read_untrusted,
            fresh_workspace: run.origin.fresh_workspace,
            ..RunCreated::of(run.origin.owner())
        };
        let place = run
            .machine
            .clone()
            .zip(run.placement.clone())
            .map(|(machine, it)| Input::Place(machine, it));
        let equip = run
            .model_set
            .clone()
            .map(|model_set| Input::Equip(Selection { model_set, renderer: run.renderer }));
        let inputs =
            [Input::Create(origin), Input::Address(run.own_chat().into_iter().cloned().collect())];
        let mut card = Journal::new(engine, Folded::empty(id), None);
        (inputs.into_iter().chain(place).chain(equip).chain([Input::Message(facts, prompt)]))
            .try_for_each(|input| card.record_as(&Actor::Model, input))?;
        let server = if engine.log.has_server().await? {
            ""
        } else {
            " No server is running: tell the user that cards run only while `kiroku serve` does."
        };
        Ok((
            format!("Added card {}. It can begin once you have answered.{server}", id.short()),
            vec![card.into_append()?],
        ))
    }

    async fn link_card(
        &self,
        card: Folded,
        after: Vec<RunId>,
    ) -> Result<(String, Vec<Append>), Error> {
        let (engine, id) = (&self.journal.engine, card.id);
        if !card.run.is_unstarted()
            || card.problem().is_some()
            || card.stream_state.as_ref().is_some_and(|it| it.lease.is_some())
        {
            return refuse(format!("card {} has begun", id.short()));
        } else if card.run.origin.added_by.is_none() {
            return refuse(
                "the user has queued that card, and only cards that an agent has added can be linked",
            );
        }
        let (mut ahead, mut seen) = (after.clone(), BTreeSet::new());
        while let Some(next) = ahead.pop() {
            if next == id {
                return refuse("the cards would wait for each other");
            } else if seen.insert(next) {
                ahead.extend(engine.log.fold(next).await?.run.awaited());
            }
        }
        let mut journal = Journal::new(engine, card, None);
        after
            .into_iter()
            .try_for_each(|other| journal.record_as(&Actor::Model, Input::Link(other)))?;
        Ok((format!("Card {} waits for those too.", id.short()), vec![journal.into_append()?]))
    }
}
