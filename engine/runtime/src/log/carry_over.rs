//! What a backup takes over from the log that it replaces, which is all that takes something away, and what it only names.

use std::collections::BTreeMap;

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::envelope::{Actor, Content, ERASURE_KIND};
use kiroku_schemas::events::{NoFacts, PairingEvent, ServiceEvent, TokenRevoked};
use kiroku_schemas::schedule::Switch;
use kiroku_schemas::{RunId, StreamId, UserId, Version};
use kiroku_store::{Cursor, EventFilter};

use super::chats::{append, chat_of, paired_user, pairing_stream};
use crate::{Error, Log};

/// A bookmark with the streams that were erased since the backup, each with the version of that event.
pub(super) const ERASED_SINCE: &str = "erased-since";
/// A bookmark with the unfinished runs that were taken further since the backup, each with the status that it reached.
pub(super) const REPEATS: &str = "repeats";
/// `forget` takes these by their own names.
const NAMED: [&str; 4] = ["skill:", "memory:", "schedule:", "workflow:"];

type Erasures = BTreeMap<String, Version>;
type Repeats = BTreeMap<RunId, RunStatus>;

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    /// One part of the replaced log may be damaged, and the others sound.
    fn read<T>(&mut self, what: &str, read: Result<T, Error>) -> Option<T> {
        let note = |why| format!("the replaced log does not say {what}: {why}");
        read.map_err(|why| self.0.push(note(why))).ok()
    }
}

impl Log {
    /// Returns a line for each thing that it has done, or could not.
    pub(super) async fn carry_over(&self, old: &Self, actor: &Actor) -> Result<Vec<String>, Error> {
        let mut notes = Notes::default();
        self.revoke_tokens_as(old, actor, &mut notes).await?;
        self.unpair_as(old, actor, &mut notes).await?;
        self.revoke_grants_as(old, actor, &mut notes).await?;
        self.stop_schedules_as(old, actor, &mut notes).await?;
        self.name_what_is_newer_in(old, &mut notes).await?;
        self.mark_repeats(old, &mut notes).await?;
        let mut erased = Erasures::new();
        for (stream, version) in
            notes.read("what was erased", old.erasures().await).unwrap_or_default()
        {
            if self.name_to_forget(&stream, version).await?.is_some() {
                erased.insert(stream, version);
            }
        }
        self.store.set_bookmark(ERASED_SINCE, Some(&serde_json::to_string(&erased)?)).await?;
        Ok(notes.0)
    }

    async fn revoke_tokens_as(
        &self,
        old: &Self,
        actor: &Actor,
        notes: &mut Notes,
    ) -> Result<(), Error> {
        let all = old.tokens().await.map(|it| it.all().to_vec());
        let mut revived = notes.read("which tokens were revoked", all).unwrap_or_default();
        let own = self.tokens().await?;
        revived.retain(|it| {
            it.revoked_at.is_some() && own.named(&it.name).is_some_and(|it| it.revoked_at.is_none())
        });
        drop(own);
        notes.0.extend(revived.iter().map(|it| format!("the token {} stays revoked", it.name)));
        let events = revived
            .into_iter()
            .map(|it| ServiceEvent::TokenRevoked { facts: TokenRevoked { name: it.name } });
        self.change_tokens(actor, |_| Ok(events.clone().collect())).await
    }

    async fn unpair_as(&self, old: &Self, actor: &Actor, notes: &mut Notes) -> Result<(), Error> {
        for user in self.pairings().await?.into_iter().filter(|it| it.paired).map(|it| it.user) {
            let name = self.known_name(user.clone()).await?;
            let later = notes.read(&format!("whether {name} is paired"), old.pairing(&user).await);
            if later.is_some_and(|it| !it.is_paired && it.head.version > Version(0)) {
                let head = self.pairing(&user).await?.head;
                let event = PairingEvent::Revoked { facts: NoFacts {} }.encode()?;
                self.store
                    .commit(vec![append(pairing_stream(&user), head, vec![event], actor)])
                    .await?;
                notes.0.push(format!("{name} stays unpaired"));
            }
        }
        Ok(())
    }

    async fn revoke_grants_as(
        &self,
        old: &Self,
        actor: &Actor,
        notes: &mut Notes,
    ) -> Result<(), Error> {
        let revoked =
            notes.read("which grants were revoked", old.revoked_grants().await).unwrap_or_default();
        for own in self.project_grants().await? {
            if revoked.iter().any(|it| it.project == own.project && it.grant == own.grant) {
                self.revoke_grant(own.id, actor.clone()).await?;
                notes.0.push(format!("the grant of {} stays revoked", own.grant));
            }
        }
        Ok(())
    }

    async fn stop_schedules_as(
        &self,
        old: &Self,
        actor: &Actor,
        notes: &mut Notes,
    ) -> Result<(), Error> {
        for (id, own) in self.named_schedules().await? {
            let later = notes
                .read(&format!("whether the schedule {id} is on"), old.held_schedule(&id).await);
            let (to, word) = match later.and_then(|it| it.state).map(|it| it.switch) {
                Some(Switch::Removed) => (Switch::Removed, "removed"),
                Some(Switch::Paused | Switch::Proposed) if own.switch == Switch::On => {
                    (Switch::Paused, "paused")
                }
                _ => continue,
            };
            self.switch_schedule(&id, to, actor).await?;
            notes.0.push(format!("the schedule {id} stays {word}"));
        }
        Ok(())
    }

    /// These are not taken over, since they would add to what the backup does.
    async fn name_what_is_newer_in(&self, old: &Self, notes: &mut Notes) -> Result<(), Error> {
        let tokens = old.tokens().await.map(|it| it.all().to_vec()).unwrap_or_default();
        let own = self.tokens().await?;
        for token in tokens {
            if token.revoked_at.is_none() && own.named(&token.name).is_none() {
                notes.0.push(format!("the token {} was made since, and is gone", token.name));
            }
        }
        drop(own);
        let own = self.named_schedules().await?;
        let schedules = notes.read("which schedules it has", old.named_schedules().await);
        for (id, schedule) in schedules.unwrap_or_default() {
            if schedule.switch == Switch::On && own.iter().all(|(it, _)| *it != id) {
                notes.0.push(format!("the schedule {id} was set since, and is gone"));
            }
        }
        Ok(())
    }

    async fn mark_repeats(&self, old: &Self, notes: &mut Notes) -> Result<(), Error> {
        let marked = old.marked_repeats().await;
        let marked = notes.read("which runs it would have repeated", marked).unwrap_or_default();
        let mut repeats = Repeats::new();
        for run in self.unfinished_runs().await? {
            let what = format!("what the run {} has done since", run.short());
            let later = notes.read(&what, self.taken_further(run, old).await).flatten();
            repeats.extend(marked.get(&run).copied().or(later).map(|status| (run, status)));
        }
        Ok(self.store.set_bookmark(REPEATS, Some(&serde_json::to_string(&repeats)?)).await?)
    }

    /// A run's own stream stands still while its steps and subagents work, so theirs count too.
    async fn taken_further(&self, run: RunId, old: &Self) -> Result<Option<RunStatus>, Error> {
        for stream in self.family(run).await?.into_iter().map(StreamId::from) {
            if old.store.head(&stream).await?.version > self.store.head(&stream).await?.version {
                return Ok(old.store.standing(run).await?.map(|it| it.status));
            }
        }
        Ok(None)
    }

    /// It has some if it is a backup that is still paused.
    pub(super) async fn marked_repeats(&self) -> Result<Repeats, Error> {
        let marked = self.store.bookmark(REPEATS).await?;
        Ok(serde_json::from_str(marked.as_deref().unwrap_or("{}"))?)
    }

    /// Those that people have asked for. Retention makes its own again.
    async fn erasures(&self) -> Result<Erasures, Error> {
        let filter = EventFilter { kinds: vec![ERASURE_KIND.to_owned()], ..EventFilter::default() };
        let (mut all, mut after) = (self.marked_erasures().await?, Cursor::default());
        loop {
            let batch = self.store.select(&filter, after, 500).await?;
            let Some((last, ..)) = batch.last() else { return Ok(all) };
            after = *last;
            let asked =
                batch.into_iter().filter(|(.., event)| event.actor != Actor::Engine.to_string());
            all.extend(asked.map(|(_, stream, event)| (stream.0, event.version)));
        }
    }

    /// It has some if it is itself a backup that is still paused.
    async fn marked_erasures(&self) -> Result<Erasures, Error> {
        let marked = self.store.bookmark(ERASED_SINCE).await?;
        Ok(serde_json::from_str(marked.as_deref().unwrap_or("{}"))?)
    }

    /// What was erased since the backup and is still here, as `forget` takes it.
    pub(super) async fn erased_since(&self) -> Result<Vec<String>, Error> {
        let mut names = vec![];
        for (stream, version) in self.marked_erasures().await? {
            names.extend(self.name_to_forget(&stream, version).await?);
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// `None` if it has no content from before that version, or goes with a run, as a delivery does.
    async fn name_to_forget(
        &self,
        name: &str,
        erased_at: Version,
    ) -> Result<Option<String>, Error> {
        let stream = StreamId(name.to_owned());
        let events = self.store.read(&stream).await?.events;
        let mut earlier = events.iter().filter(|it| it.version < erased_at);
        if !earlier.any(|it| matches!(it.payload.content, Content::Present(_))) {
            return Ok(None);
        } else if name.parse::<RunId>().is_ok() || NAMED.iter().any(|it| name.starts_with(it)) {
            return Ok(Some(name.to_owned()));
        }
        let user = match chat_of(&stream) {
            Some(chat) => self.chat(&chat).await?.1.map(|it| it.opened.user),
            None => paired_user(&stream),
        };
        let Some(user) = user else { return Ok(None) };
        Ok(Some(format!("--user {}", self.known_name(user).await?)))
    }

    async fn known_name(&self, user: UserId) -> Result<UserId, Error> {
        Ok(self.real_user(Some(user.clone())).await?.unwrap_or(user))
    }
}
