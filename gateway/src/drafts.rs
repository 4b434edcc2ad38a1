//! Shows a reply as it is written, by editing one message, which the reply's delivery then finishes.
//!
//! A bookmark is set before a draft is first sent, and gets its id afterwards. So the next holder
//! finishes it too; and where the platform takes a key, even if it never learned the id.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt as _;
use kiroku_api::{Error, Handoff};
use kiroku_schemas::chat::Address;
use kiroku_schemas::events::ModelReplied;
use kiroku_schemas::live::Update;
use kiroku_schemas::{RunId, Version};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::adapter::{Outgoing, key_of};
use crate::api::Fault;
use crate::connection::{Link, lock};
use crate::outbox::without_files;

/// Before the first edit, so that a quick answer is just sent; and between two.
const PACE: Duration = Duration::from_millis(1500);
const PACES_PER_TYPING: usize = 3;

/// The tasks that show runs.
#[derive(Default)]
pub(crate) struct Drafts(Mutex<HashMap<RunId, AbortHandle>>);

impl Drafts {
    pub(crate) fn stop(&self) {
        lock(&self.0).drain().for_each(|(_, task)| task.abort());
    }
}

/// The message of one step of one turn. Whoever uses it holds its chat's place in the send queue.
pub(crate) struct Draft<'a> {
    link: &'a Link,
    name: String,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(link: &'a Link, run: RunId, (turn, step): (u32, u32)) -> Self {
        Self { link, name: format!("draft:{run}:{turn}:{step}") }
    }

    async fn id(&self) -> Result<Option<String>, Error> {
        self.link.host.bookmark(self.link.platform, &self.name).await
    }

    async fn set_id(&self, id: Option<&str>) -> Result<(), Error> {
        self.link.host.set_bookmark(self.link.platform, &self.name, id).await
    }

    /// `false` if there is no draft that can be found.
    pub(crate) async fn replace(&self, message: Outgoing<'_>) -> Result<bool, Fault> {
        let adapter = &self.link.adapter;
        let id = match self.id().await? {
            Some(id) if !id.is_empty() => id,
            Some(_) if adapter.traits().takes_key => {
                adapter.send(Outgoing { key: &key_of(&self.name), ..message }).await?
            }
            _ => return Ok(false),
        };
        adapter.edit(&id, message).await.map(|()| true)
    }

    /// For one that cannot be finished. Someone may have deleted it already.
    pub(crate) async fn delete(&self, from: &Address) -> Result<(), Error> {
        if let Some(id) = self.id().await?.filter(|it| !it.is_empty()) {
            let _ = self.link.adapter.delete(&id, from).await;
        }
        Ok(())
    }

    async fn show(&self, to: &Address, markdown: &str, may_begin: bool) -> Result<(), Fault> {
        let Some(text) = self.link.split(&without_files(markdown).0, 1).pop() else {
            return Ok(());
        };
        let key = key_of(&format!("{} {markdown}", self.name));
        let message = Outgoing { to, text: &text, buttons: &[], key: &key };
        if !self.replace(message).await? && may_begin && self.id().await?.is_none() {
            self.set_id(Some("")).await?;
            self.set_id(Some(
                &self.link.adapter.send(Outgoing { key: &key_of(&self.name), ..message }).await?,
            ))
            .await?;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        if self.id().await?.is_some() { self.set_id(None).await } else { Ok(()) }
    }
}

#[derive(Clone, Default, PartialEq)]
struct Writing {
    /// Its turn and its step.
    place: (u32, u32),
    request: Version,
    text: String,
}

#[derive(Default)]
struct Progress {
    current: Writing,
    /// The words of steps that went on to call tools. No delivery has those.
    asides: Vec<Writing>,
    is_over: bool,
}

impl Progress {
    fn take(&mut self, update: Update) {
        let current = &mut self.current;
        match update {
            Update::Token(token) if token.offset == 0 => {
                (current.request, current.text) = (token.request, token.text)
            }
            Update::Token(token)
                if (token.request, token.offset) == (current.request, current.text.len()) =>
            {
                current.text += &token.text
            }
            Update::Event(event) if event.kind == "turn.started" => current.place.0 += 1,
            Update::Event(event) if event.kind == "model.replied" => {
                let Some(facts) = serde_json::from_value::<ModelReplied>(event.facts)
                    .ok()
                    .filter(|it| it.purpose.is_step())
                else {
                    return;
                };
                let text = event
                    .content
                    .get("text")
                    .and_then(|it| it.as_str())
                    .unwrap_or_default()
                    .to_owned();
                self.asides.extend((facts.calls > 0).then(|| Writing { text, ..current.clone() }));
                *current =
                    Writing { place: (current.place.0, current.place.1 + 1), ..Writing::default() };
            }
            _ => {}
        }
    }
}

impl Link {
    pub(crate) fn show_as_it_goes(self: &Arc<Self>, handoff: Handoff) {
        let settings = self.host.settings().platform(self.platform);
        let mut tasks = lock(&self.drafts.0);
        tasks.retain(|_, task| !task.is_finished());
        if self.adapter.traits().edits
            && settings.is_some_and(|it| it.stream)
            && (handoff.was_idle || !tasks.contains_key(&handoff.run))
        {
            tasks
                .insert(handoff.run, tokio::spawn(self.clone().show(handoff)).abort_handle())
                .inspect(|earlier| earlier.abort());
        }
    }

    async fn show(
        self: Arc<Self>,
        Handoff { address, run, mut follower, turns, steps, .. }: Handoff,
    ) {
        let current = Writing { place: (turns, steps + 1), ..Writing::default() };
        let progress = Mutex::new(Progress { current, ..Progress::default() });
        let read = async {
            while let Some(Ok(update)) = follower.next().await {
                lock(&progress).take(update);
            }
            lock(&progress).is_over = true;
        };
        let paint = async {
            let mut shown = Writing::default();
            for pace in (0..PACES_PER_TYPING).cycle() {
                sleep(PACE).await;
                let (current, asides, is_over) = {
                    let mut progress = lock(&progress);
                    (
                        progress.current.clone(),
                        std::mem::take(&mut progress.asides),
                        progress.is_over,
                    )
                };
                let is_news = !is_over
                    && !current.text.is_empty()
                    && shown != current
                    && self
                        .send_queues
                        .takes_an_edit(&address, self.adapter.time_between_edits(&address));
                if is_news {
                    shown.clone_from(&current);
                }
                let painted = self
                    .paint(&address, run, asides, is_news.then_some(current), pace == 0 && !is_over)
                    .await;
                // The delivery does not depend on any of this.
                painted.unwrap_or_else(|fault| self.send_queues.note_fault(&address, &fault));
                if is_over {
                    break;
                }
            }
        };
        tokio::join!(read, paint);
    }

    async fn paint(
        &self,
        to: &Address,
        run: RunId,
        asides: Vec<Writing>,
        current: Option<Writing>,
        types: bool,
    ) -> Result<(), Fault> {
        let _inside = self.send_queues.enter(to).await;
        for Writing { place, text, .. } in asides {
            let draft = Draft::new(self, run, place);
            draft.show(to, &text, false).await?;
            draft.close().await?;
        }
        match current {
            // Once the request has its outcome, the delivery may have finished the message.
            Some(Writing { place, request, text }) if self.is_open(run, request).await? => {
                Draft::new(self, run, place).show(to, &format!("{text} …"), true).await
            }
            None if types => self.adapter.show_typing(to).await,
            _ => Ok(()),
        }
    }

    async fn is_open(&self, run: RunId, request: Version) -> Result<bool, Error> {
        let later = self.host.events(run, request, 200).await?;
        Ok(later
            .iter()
            .all(|it| !matches!(it.kind.as_str(), "model.replied" | "model.failed" | "turn.ended")))
    }
}
