//! Following a conversation's run, and working it when no server would.

use std::time::Duration;

use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::timeline::Beat;
use kiroku_schemas::{RunId, Version};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Desk;
use crate::Error;
use crate::node::{Output, Token, Until, Update};

/// Behind its own events, for what its children do and who holds it.
const POLL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Tidings {
    /// What follows is of another run than before.
    Opened,
    Beat(Beat),
    /// The next piece of the reply that is being written.
    Text(String),
    Output(Output),
    /// It has changed. All beats up to its version have been told.
    State(Box<RunObject>),
    Warning(String),
    /// This process cannot go on with the run.
    Fault(String),
}

impl Desk {
    pub(super) async fn watch(self) {
        self.tell(Tidings::Opened).await;
        let (told, heard) = watch::channel(Version(0));
        if let Err(error) = tokio::try_join!(self.tell_beats(told), self.tell_states(heard)) {
            self.tell(Tidings::Fault(error.with_hint())).await;
        }
    }

    async fn tell_beats(&self, told: watch::Sender<Version>) -> Result<(), Error> {
        let catch_up = async |events| {
            let after = *told.borrow();
            let (beats, reached) = self.node.log().timeline(self.run, after, events).await?;
            for beat in beats {
                self.tell(Tidings::Beat(beat)).await;
            }
            told.send_replace(reached);
            Ok::<_, Error>(reached)
        };
        let mut follower = self.node.follow(self.run, catch_up(u32::MAX).await?, Until::Closing);
        let mut expected = (Version(0), 0);
        while let Some(update) = follower.next().await? {
            match update {
                Update::Event(_) => _ = catch_up(1).await?,
                // After a gap, the whole reply is waited for.
                Update::Token(Token { request, offset, text })
                    if offset == 0 || (request, offset) == expected =>
                {
                    expected = (request, offset + text.len());
                    self.tell(Tidings::Text(text)).await;
                }
                Update::Token(_) => {}
                Update::Output(output) => self.tell(Tidings::Output(output)).await,
            }
        }
        Ok(())
    }

    async fn tell_states(&self, mut told: watch::Receiver<Version>) -> Result<(), Error> {
        let (mut last, has_failed) = (None::<RunObject>, CancellationToken::new());
        loop {
            let is_settled = last.as_ref().is_none_or(|it| it.activity.is_none());
            let patience = if is_settled { Duration::MAX } else { POLL };
            if let Ok(Err(_)) = tokio::time::timeout(patience, told.changed()).await {
                return Ok(());
            }
            let Some(run) = self.state().await? else { continue };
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
                if !self.node.log().has_server().await? {
                    self.attend(wanted, has_failed.clone());
                }
            }
            if last.as_ref() != Some(&run) {
                self.tell(Tidings::State(last.insert(run).clone().into())).await;
            }
        }
    }

    fn attend(&self, run: RunId, has_failed: CancellationToken) {
        let (desk, place) = (self.clone(), (run == self.run).then(|| self.workers.token()));
        self.node.attendants.spawn(async move {
            match (Box::pin(desk.node.attend(run)).await, place) {
                (Ok(()), _) => {}
                (Err(error), None) => desk.tell(Tidings::Warning(error.with_hint())).await,
                (Err(error), Some(_)) => {
                    has_failed.cancel();
                    desk.tell(Tidings::Fault(error.with_hint())).await;
                }
            }
        });
    }
}
