//! A person's side of a run, for entrances that stay open: the terminal chat, and editors.
//!
//! A turn that begins here is worked by the API's foreground, so in this process it has this process's
//! tools. One that another process has is only followed.

mod watch;

use std::sync::Arc;

use kiroku_api::{Api, Control, Error, ErrorCode, Job, NewAnswer, NewCommand, Result, Wait};
use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::commands::CommandReply;
use kiroku_schemas::events::{Decision, RequestKind};
use kiroku_schemas::live::Progress;
use kiroku_schemas::requests::{Answer, NewFork, NewMessage, NewRun};
use kiroku_schemas::{RunId, Version};
use tokio::sync::{mpsc, watch as latest};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub(crate) use self::watch::Change;
use self::watch::Watcher;

const BACKLOG: usize = 1024;

pub(crate) struct Conversation {
    /// Its run is in the log from the first message on.
    watcher: Watcher,
    /// What a new run, or the next turn, is set up with.
    setup: NewRun,
    changes: mpsc::Receiver<Change>,
    watching: Option<AbortOnDropHandle<()>>,
}

/// What has come of something that was said.
#[derive(Debug)]
pub(crate) enum Heard {
    /// A command's answer, in Markdown.
    Reply(String),
    /// The run goes on from this version.
    Turn(Version),
}

impl Conversation {
    /// Without a run, the first message begins one.
    pub(crate) fn open(api: Arc<dyn Api>, run: Option<RunId>, setup: NewRun) -> Self {
        let (sender, changes) = mpsc::channel(BACKLOG);
        let _ = sender.try_send(Change::Opened);
        let watcher = Watcher {
            api,
            run: run.unwrap_or_else(|| RunId(uuid::Uuid::now_v7())),
            workers: TaskTracker::new(),
            changes: sender,
        };
        Self { watching: run.map(|_| watcher.spawn()), watcher, setup, changes }
    }

    /// A turn that is under way in the last one goes on.
    pub(crate) fn switch(&mut self, run: Option<RunId>) {
        *self = Self::open(self.watcher.api.clone(), run, self.setup.clone());
    }

    pub(crate) fn id(&self) -> RunId {
        self.watcher.run
    }

    /// All that the run has had so far, and then the rest as it happens. It may be given up at any time.
    pub(crate) async fn next(&mut self) -> Change {
        // The watcher keeps the channel open.
        self.changes.recv().await.unwrap_or(Change::Opened)
    }

    /// `None` before the first message.
    pub(crate) async fn state(&self) -> Result<Option<RunObject>> {
        self.watcher.state().await
    }

    /// A command, the answer to an open question, or a prompt. It is durable once this returns.
    pub(crate) async fn say(&mut self, message: NewMessage) -> Result<Heard> {
        let state = self.state().await?;
        let (run, before) = state.as_ref().map(|it| (it.id, it.version)).unzip();
        if message.shell {
            self.send(message, state).await?;
            return Ok(Heard::Turn(before.unwrap_or_default()));
        }
        let command =
            NewCommand { text: message.prompt.clone(), run, model: self.setup.model.clone() };
        let question =
            state.iter().flat_map(|it| &it.approvals).find(|it| it.kind == RequestKind::Question);
        match (self.watcher.api.run_command(command).await?, question) {
            (CommandReply::NoCommand, Some(_)) if !message.images.is_empty() => {
                return Err(Error::invalid("a question is open, and its answer takes no images"));
            }
            (CommandReply::NoCommand, Some(question)) => {
                self.answer(question, Answer { decision: Decision::Approve, text: message.prompt })
                    .await?
            }
            (CommandReply::NoCommand, None) => self.send(message, state).await?,
            (CommandReply::Prompt { text }, _) => {
                self.send(NewMessage { prompt: text, ..message }, state).await?
            }
            (CommandReply::Compress, _) => {
                self.send(NewMessage { compress: true, ..NewMessage::default() }, state).await?
            }
            (CommandReply::Stopped, _) => return Ok(Heard::Reply(String::new())),
            (CommandReply::Say { text }, _) => return Ok(Heard::Reply(text)),
            (CommandReply::New { text }, _) => {
                self.switch(None);
                return Ok(Heard::Reply(text));
            }
            (CommandReply::Model { name, text }, _) => {
                self.setup.model = Some(name);
                return Ok(Heard::Reply(text));
            }
            (CommandReply::Retry { run, at }, _) => {
                let NewRun { model, network, .. } = self.setup.clone();
                let new = NewFork { at: Some(at), model, network, ..NewFork::default() };
                let mut fork = Self::open(self.watcher.api.clone(), None, self.setup.clone());
                fork.work(Job::Fork { run: run.to_string(), new }).await?;
                *self = fork;
                return Ok(Heard::Turn(Version(0)));
            }
        }
        Ok(Heard::Turn(before.unwrap_or_default()))
    }

    async fn send(
        &mut self,
        NewMessage { prompt, images, mode, compress, shell, .. }: NewMessage,
        state: Option<RunObject>,
    ) -> Result<()> {
        let (new, run) = (
            NewRun {
                prompt,
                images,
                shell,
                verify: self.setup.verify.clone().filter(|_| !shell),
                ..self.setup.clone()
            },
            self.id().to_string(),
        );
        let message = NewMessage { compress, ..new.first_message() };
        match state {
            None => self.work(Job::Run { new, id: Some(self.id()) }).await,
            Some(state) if state.status.is_finished() => {
                self.work(Job::Continue { run, message, workspace: None }).await
            }
            Some(_) => self
                .watcher
                .api
                .send_message(run, NewMessage { mode, ..message }, None, Wait::NO)
                .await
                .map(drop),
        }
    }

    /// The run goes on in this process, unless another one has it.
    pub(crate) async fn answer(&mut self, request: &ApprovalObject, answer: Answer) -> Result<()> {
        let job = Job::Resume {
            run: self.id().to_string(),
            unpark: false,
            answer: Some((request.clone(), answer.clone())),
        };
        match self.work(job).await {
            Err(error) if error.code == ErrorCode::Busy => {
                let answer = NewAnswer { decision: Some(answer.decision), text: answer.text };
                self.watcher.api.answer(request.id.clone(), answer, Wait::NO).await.map(drop)
            }
            worked => worked,
        }
    }

    /// Ends the turn, if there is one.
    pub(crate) async fn cancel(&self) -> Result<()> {
        match self.state().await? {
            Some(run) => self.watcher.api.cancel_run(run.id.to_string()).await.map(drop),
            None => Ok(()),
        }
    }

    /// Returns at the job's first commit, or with the error that has come before that. Later ones are changes.
    async fn work(&mut self, job: Job) -> Result<()> {
        let (Watcher { api, run, workers, changes }, (progress, mut heard)) =
            (self.watcher.clone(), latest::channel((self.id(), false)));
        let warnings = changes.clone();
        let observer = move |news| match news {
            Progress::Began { run, .. } => progress.send_modify(|(id, _)| *id = run),
            Progress::Committed(_) => {
                progress.send_modify(|(_, is_committed)| *is_committed = true)
            }
            Progress::Warning(text) | Progress::Status(text) => {
                drop(warnings.try_send(Change::Warning(text)))
            }
            _ => {}
        };
        let control =
            Control { observer: Some(Arc::new(observer)), is_attended: true, ..Control::default() };
        let (began, place) = (heard.clone(), workers.token());
        let mut task = tokio::spawn(async move {
            let (worked, _place) = (api.work(job, control).await, place);
            if worked.is_err() {
                let run = began.borrow().0;
                let _ = api.let_go(run).await;
            }
            worked.map(drop)
        });
        let is_committed =
            async { heard.wait_for(|(_, is_committed)| *is_committed).await.is_ok() };
        tokio::select! {
            biased;
            true = is_committed => drop(tokio::spawn(async move {
                if let Ok(Err(error)) = task.await {
                    let _ = changes.send(Change::Fault(error.detail())).await;
                }
            })),
            ended = &mut task => ended.map_err(Error::internal)??,
        }
        self.watcher.run = heard.borrow().0;
        if self.watcher.run != run || self.watching.as_ref().is_none_or(|it| it.is_finished()) {
            self.watching = Some(self.watcher.spawn());
        }
        Ok(())
    }
}
