//! Following a conversation's run, and working it when no server would.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt as _;
use kiroku_api::{Api, ErrorCode, EventQuery, MAX_PAGE, Result, Timeline, Wait};
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::live::{Output, Token, Until, Update};
use kiroku_schemas::timeline::TimelineEntry;
use kiroku_schemas::{RunId, Version};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// Behind its own events, for what its children do and who holds it.
const POLL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) enum Change {
    /// What follows is of another run than before.
    Opened,
    TimelineEntry(TimelineEntry),
    /// The next piece of the reply that is being written.
    Text(String),
    Output(Output),
    /// All entries up to its version have been told.
    State(Box<RunObject>),
    Warning(String),
    /// This process cannot go on with the run.
    Fault(String),
}

#[derive(Clone)]
pub(super) struct Watcher {
    pub(super) api: Arc<dyn Api>,
    pub(super) run: RunId,
    /// Those that work the run.
    pub(super) workers: TaskTracker,
    pub(super) changes: mpsc::Sender<Change>,
}

/// A server that restarts is waited for, as its stream is.
async fn patiently<T, Work: Future<Output = Result<T>>>(ask: impl Fn() -> Work) -> Result<T> {
    loop {
        match ask().await {
            Err(error) if error.code == ErrorCode::Unavailable => tokio::time::sleep(POLL).await,
            answer => return answer,
        }
    }
}

impl Watcher {
    /// It ends at once if the run is not in the log yet.
    pub(super) fn spawn(&self) -> AbortOnDropHandle<()> {
        let watcher = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let (told, heard) = watch::channel(Version(0));
            match tokio::try_join!(watcher.tell_timeline(told), watcher.tell_states(heard)) {
                Err(error) if error.code != ErrorCode::NotFound => {
                    watcher.tell(Change::Fault(error.detail())).await
                }
                _ => {}
            }
        }))
    }

    pub(super) async fn state(&self) -> Result<Option<RunObject>> {
        match self.api.get_run(self.run.to_string(), Wait::NO).await {
            Err(error) if error.code == ErrorCode::NotFound => Ok(None),
            run => run.map(Some),
        }
    }

    async fn tell(&self, change: Change) {
        // Nobody listens once the conversation is closed.
        let _ = self.changes.send(change).await;
    }

    /// Tells the entries of so many more events, and returns whether there were that many.
    async fn catch_up(&self, told: &watch::Sender<Version>, events: u32) -> Result<bool> {
        let query =
            EventQuery { after: *told.borrow(), limit: Some(events), ..EventQuery::default() };
        let Timeline { beats, version } =
            patiently(|| self.api.run_timeline(self.run.to_string(), query.clone())).await?;
        for beat in beats {
            self.tell(Change::TimelineEntry(beat)).await;
        }
        told.send_replace(version);
        Ok(version.0 - query.after.0 == events)
    }

    async fn tell_timeline(&self, told: watch::Sender<Version>) -> Result<()> {
        while self.catch_up(&told, MAX_PAGE).await? {}
        let query = EventQuery { after: *told.borrow(), limit: None, until: Until::Closed };
        let (mut updates, mut expected) =
            (self.api.follow_run(self.run.to_string(), query).await?, (Version(0), 0));
        while let Some(update) = updates.try_next().await? {
            match update {
                Update::Event(_) => _ = self.catch_up(&told, 1).await?,
                // After a gap, the whole reply is waited for.
                Update::Token(Token { request, offset, text })
                    if (offset == 0 && request != expected.0) || (request, offset) == expected =>
                {
                    expected = (request, offset + text.len());
                    self.tell(Change::Text(text)).await;
                }
                Update::Token(_) => {}
                Update::Output(output) => self.tell(Change::Output(output)).await,
            }
        }
        Ok(())
    }

    async fn tell_states(&self, mut told: watch::Receiver<Version>) -> Result<()> {
        let (mut last, has_failed) = (None::<RunObject>, CancellationToken::new());
        loop {
            let is_settled = last.as_ref().is_none_or(|it| it.activity.is_none());
            let patience = if is_settled { Duration::MAX } else { POLL };
            if let Ok(Err(_)) = tokio::time::timeout(patience, told.changed()).await {
                return Ok(());
            }
            let Some(run) = patiently(|| self.state()).await? else { continue };
            while *told.borrow() < run.version {
                if told.changed().await.is_err() {
                    return Ok(());
                }
                // It may have gone further.
                told.mark_changed();
                tokio::time::sleep(POLL / 50).await;
            }
            let is_adrift = !run.has_stopped()
                && run.turns > 0
                && !matches!(run.activity, Some(Activity::Working { .. }))
                && self.workers.is_empty()
                && !has_failed.is_cancelled();
            let new_review = run
                .reviews
                .last()
                .filter(|it| last.as_ref().is_some_and(|last| !last.reviews.contains(it)));
            for wanted in is_adrift.then_some(run.id).into_iter().chain(new_review.copied()) {
                if !patiently(|| self.api.caller()).await?.has_server {
                    self.attend(wanted, has_failed.clone());
                }
            }
            if last.as_ref() != Some(&run) {
                self.tell(Change::State(last.insert(run).clone().into())).await;
            }
        }
    }

    fn attend(&self, run: RunId, has_failed: CancellationToken) {
        let (watcher, place) = (self.clone(), (run == self.run).then(|| self.workers.token()));
        tokio::spawn(async move {
            match (watcher.api.attend(run).await, place) {
                (Ok(()), _) => {}
                (Err(error), None) => watcher.tell(Change::Warning(error.detail())).await,
                (Err(error), Some(_)) => {
                    has_failed.cancel();
                    watcher.tell(Change::Fault(error.detail())).await;
                }
            }
        });
    }
}
