//! Turns that a caller stays for. In this process they are worked here. With a server they are queued
//! there and followed, by the operations that have routes.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use kiroku_schemas::RunId;
use kiroku_schemas::access::Action;
use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::live::Progress;
use kiroku_schemas::requests::{
    Answer, NewFiring, NewFork, NewMessage, NewRetry, NewRun, NewWorkflowRun,
};
use tokio_util::sync::CancellationToken;

use crate::{Guard, Guarded, Result};

#[async_trait]
pub trait Foreground: Send + Sync {
    /// Returns once the run has finished, or waits for a person.
    async fn work(&self, job: Job, control: Control) -> Result<RunObject>;

    /// Works the run for as long as it has work, unless another process does.
    async fn attend(&self, run: RunId) -> Result<()>;

    /// Gives up a run whose work here has failed, for a process that goes on.
    async fn let_go(&self, run: RunId) -> Result<()>;

    /// The runs that [`Job::Resume`] may find work in, oldest first. A server takes those up by itself.
    async fn unfinished_runs(&self) -> Result<Vec<RunId>>;
}

pub enum Job {
    /// A server gives the run an id of its own choice.
    Run {
        new: NewRun,
        id: Option<RunId>,
    },
    /// `workspace`, if named, must be the run's own.
    Continue {
        run: String,
        message: NewMessage,
        workspace: Option<PathBuf>,
    },
    /// Carries on a turn whose process is gone, or whose wait is over.
    Resume {
        run: String,
        unpark: bool,
        answer: Option<(ApprovalObject, Answer)>,
    },
    Fork {
        run: String,
        new: NewFork,
    },
    Workflow(NewWorkflowRun),
    Retry(String, NewRetry),
    Schedule(String, NewFiring),
    Review(String),
    /// A review that a turn has queued.
    QueuedReview(String),
}

#[derive(Clone, Default)]
pub struct Control {
    /// Cancels the turn and its command.
    pub cancel: CancellationToken,
    /// A person watches, and can answer at once.
    pub is_attended: bool,
    /// It is called in the run's own task, so it must not block.
    pub observer: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Control {
    pub fn tell(&self, progress: Progress) {
        self.observer.iter().zip([progress]).for_each(|(observer, it)| observer(it));
    }
}

/// Work in this process has no route, and is only for the owner of the home.
#[async_trait]
impl<S: Foreground + Guard> Foreground for Guarded<S> {
    async fn work(&self, job: Job, control: Control) -> Result<RunObject> {
        self.0.require(Action::Administer, "work a run here")?;
        self.0.work(job, control).await
    }

    async fn attend(&self, run: RunId) -> Result<()> {
        self.0.require(Action::Administer, "work a run here")?;
        self.0.attend(run).await
    }

    async fn let_go(&self, run: RunId) -> Result<()> {
        self.0.require(Action::Administer, "work a run here")?;
        self.0.let_go(run).await
    }

    async fn unfinished_runs(&self) -> Result<Vec<RunId>> {
        self.0.require(Action::Administer, "work a run here")?;
        self.0.unfinished_runs().await
    }
}
