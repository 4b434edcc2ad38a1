//! The owner's side of a run, for entrances that stay open: the terminal chat, and editors.
//!
//! A turn that begins here is worked here, so it streams, and has this process's tools. One that
//! another process has is only followed.

mod watch;

use std::sync::Arc;

use kiroku_core::Input;
use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::chat::Rank;
use kiroku_schemas::events::{Decision, MessageQueued, RequestKind};
use kiroku_schemas::requests::{Answer, NewFork, NewMessage, NewRun};
use kiroku_schemas::{RunId, Version};
use kiroku_store::Lease;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use self::watch::Tidings;
use super::intake::{Circumstances, Errand};
use super::journal::Journal;
use super::worker::{Duty, Worker};
use super::{Control, Node, Progress, Response, Resumption, Speaker};
use crate::{ApprovalId, Error, clock};

const BACKLOG: usize = 1024;

pub struct Conversation {
    desk: Desk,
    /// What a new run, or the next turn, is set up with.
    setup: NewRun,
    tidings: mpsc::Receiver<Tidings>,
    _watcher: AbortOnDropHandle<()>,
}

/// What the conversation shares with its tasks.
#[derive(Clone)]
struct Desk {
    node: Arc<Node>,
    /// It is in the log from its first message on.
    run: RunId,
    /// Those that work the run.
    workers: TaskTracker,
    tidings: mpsc::Sender<Tidings>,
}

/// What has come of something that the owner said.
#[derive(Debug)]
pub enum Heard {
    /// A command's answer, in Markdown.
    Reply(String),
    /// The run goes on from this version.
    Turn(Version),
}

impl Conversation {
    /// Without a run, the first message begins one.
    pub fn open(node: Arc<Node>, run: Option<RunId>, setup: NewRun) -> Self {
        let (sender, tidings) = mpsc::channel(BACKLOG);
        let run = run.unwrap_or_else(|| RunId(clock::new_id()));
        let desk = Desk { node, run, workers: TaskTracker::new(), tidings: sender };
        let _watcher = AbortOnDropHandle::new(tokio::spawn(desk.clone().watch()));
        Self { desk, setup, tidings, _watcher }
    }

    /// A turn that is under way in the last one goes on.
    pub fn switch(&mut self, run: Option<RunId>) {
        *self = Self::open(self.desk.node.clone(), run, self.setup.clone());
    }

    pub fn id(&self) -> RunId {
        self.desk.run
    }

    /// All that the run has had so far, and then the rest as it happens. It may be given up at any time.
    pub async fn next(&mut self) -> Tidings {
        // The desk keeps the channel open.
        self.tidings.recv().await.unwrap_or(Tidings::Opened)
    }

    /// `None` before the first message.
    pub async fn state(&self) -> Result<Option<RunObject>, Error> {
        self.desk.state().await
    }

    /// A command, the answer to an open question, or a prompt. It is durable once this returns.
    pub async fn say(&mut self, mut message: NewMessage) -> Result<Heard, Error> {
        let (node, state) = (self.desk.node.clone(), self.state().await?);
        let (actor, before) = (node.config().user(), state.as_ref().map(|it| it.version));
        let speaker = Speaker {
            actor: actor.clone(),
            rank: Rank::Approver,
            run: state.as_ref().map(|it| it.id),
            model: self.setup.model.clone(),
            chat: None,
            is_private: true,
            spoke_at: clock::now(),
        };
        let question =
            state.iter().flat_map(|it| &it.approvals).find(|it| it.kind == RequestKind::Question);
        match (node.slash(&message.prompt, &speaker).await?, question) {
            (None, Some(_)) if !message.images.is_empty() => {
                return Err(Error::Usage(
                    "a question is open, and its answer takes no images".to_owned(),
                ));
            }
            (None, Some(question)) => {
                self.answer(question, Answer { decision: Decision::Approve, text: message.prompt })
                    .await?
            }
            (None, None) => self.send(message, state, false).await?,
            (Some(Response::Prompt(text)), _) => {
                message.prompt = text;
                self.send(message, state, false).await?;
            }
            (Some(Response::Compress), _) => self.send(NewMessage::default(), state, true).await?,
            (Some(Response::Stopped), _) => return Ok(Heard::Reply(String::new())),
            (Some(Response::Say(text)), _) => return Ok(Heard::Reply(text)),
            (Some(Response::New(text)), _) => {
                self.switch(None);
                return Ok(Heard::Reply(text));
            }
            (Some(Response::Model { name, text }), _) => {
                self.setup.model = Some(name);
                return Ok(Heard::Reply(text));
            }
            (Some(Response::Retry(run, at)), _) => {
                let NewRun { model, network, .. } = self.setup.clone();
                let new = NewFork { at: Some(at), model, network, ..NewFork::default() };
                let journal = node.fork(run, &new, &actor, true).await?.journal;
                let fork = Self::open(node, Some(journal.id()), self.setup.clone());
                fork.desk.begin(journal).await?;
                *self = fork;
                return Ok(Heard::Turn(Version(0)));
            }
        }
        Ok(Heard::Turn(before.unwrap_or_default()))
    }

    async fn send(
        &self,
        NewMessage { prompt, images, mode, .. }: NewMessage,
        state: Option<RunObject>,
        compresses: bool,
    ) -> Result<(), Error> {
        let Desk { node, run, .. } = &self.desk;
        let (engine, actor) = (&node.engine, node.config().user());
        let new = NewRun { prompt, images, ..self.setup.clone() };
        let Some(state) = state else {
            let circumstances =
                Circumstances { id: Some(*run), ..Lease::first(engine.record.id).into() };
            return self
                .desk
                .begin(node.create(&new, Errand::Prompt, circumstances, &actor).await?)
                .await;
        };
        let message = NewMessage { mode, ..new.first_message() };
        if !state.status.is_finished() {
            return node.send(*run, &message, None, actor).await.map(drop);
        }
        let (facts, prompt) = match compresses {
            true => engine.admit_even_empty(&message, None)?,
            false => engine.admit(&new.first_message(), None)?,
        };
        node.log().require_unawaited(*run).await?;
        let mut journal = Journal::acquire(engine, node.outwait_wind_down(*run).await?).await?;
        if let Err(error) =
            journal.record_as(&actor, Input::Message(MessageQueued { compresses, ..facts }, prompt))
        {
            return journal.release().await.and(Err(error));
        }
        self.desk.begin(journal).await
    }

    /// The run goes on in this process, unless another one has it.
    pub async fn answer(&self, request: &ApprovalObject, answer: Answer) -> Result<(), Error> {
        let (node, run) = (self.desk.node.clone(), self.desk.run);
        let id = ApprovalId { run: request.run, call: request.call };
        let work = move |control| async move {
            let resumption = Resumption { unpark: false, answer: Some((id, answer.clone())) };
            match node.resume(run, resumption, control).await {
                Err(Error::Busy { .. } | Error::Elsewhere { .. }) => {
                    node.answer(id, answer, node.config().user()).await
                }
                worked => worked,
            }
        };
        self.desk.work(work).await
    }

    /// Ends the turn, if there is one.
    pub async fn cancel(&self) -> Result<(), Error> {
        let Desk { node, run, .. } = &self.desk;
        match self.state().await? {
            Some(_) => node.cancel(*run, node.config().user()).await.map(drop),
            None => Ok(()),
        }
    }
}

impl Desk {
    async fn state(&self) -> Result<Option<RunObject>, Error> {
        let log = self.node.log();
        match log.store.tenure(&self.run.into()).await? {
            Some(_) => log.run(self.run).await.map(Some),
            None => Ok(None),
        }
    }

    async fn begin(&self, mut journal: Journal) -> Result<(), Error> {
        let work = move |control| async move {
            journal.control = control;
            Worker::new(journal, Duty::Foreground).begin().await
        };
        self.work(work).await
    }

    /// Returns at its first commit, or with the error that has come before that. Later ones are tidings.
    async fn work<Work>(&self, work: impl FnOnce(Control) -> Work) -> Result<(), Error>
    where
        Work: Future<Output = Result<RunObject, Error>> + Send + 'static,
    {
        let (committed, tidings) = (Arc::new(Notify::new()), self.tidings.clone());
        let observer = {
            let committed = committed.clone();
            move |progress| match progress {
                Progress::Committed(_) => committed.notify_one(),
                Progress::Warning(text) | Progress::Status(text) => {
                    drop(tidings.try_send(Tidings::Warning(text)))
                }
                _ => {}
            }
        };
        let work = Box::pin(work(Control {
            observer: Some(Arc::new(observer)),
            is_attended: true,
            ..Control::default()
        }));
        let (desk, mut task) =
            (self.clone(), self.node.attendants.spawn(self.workers.track_future(work)));
        let outcome = |joined: Result<Result<RunObject, Error>, tokio::task::JoinError>| {
            joined.map_err(|panic| Error::Bug(panic.to_string()))?.map(drop)
        };
        tokio::select! {
            biased;
            () = committed.notified() => {}
            joined = &mut task => {
                let Err(error) = outcome(joined) else { return Ok(()) };
                return self.let_go().await.and(Err(error));
            }
        }
        tokio::spawn(async move {
            if let Err(error) = outcome(task.await) {
                let _ = desk.let_go().await;
                desk.tell(Tidings::Fault(error.with_hint())).await;
            }
        });
        Ok(())
    }

    /// A worker that has failed leaves its lease behind, and this process does not end with it.
    async fn let_go(&self) -> Result<(), Error> {
        let engine = &self.node.engine;
        let lease = engine.log.store.tenure(&self.run.into()).await?.and_then(|it| it.lease);
        match lease.filter(|it| it.node == engine.record.id && self.workers.is_empty()) {
            Some(lease) => Journal::new(engine, engine.log.fold(self.run).await?, Some(lease))
                .release()
                .await
                .map(drop),
            None => Ok(()),
        }
    }

    async fn tell(&self, tidings: Tidings) {
        // Nobody listens once the conversation is closed.
        let _ = self.tidings.send(tidings).await;
    }
}

impl Node {
    /// Leaves the turns of all conversations for the next process. Their commands go on.
    pub async fn hand_over(&self) {
        self.closing().cancel();
        self.attendants.close();
        let _ = tokio::time::timeout(self.hand_over_patience(), self.attendants.wait()).await;
    }
}
