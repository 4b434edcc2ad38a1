//! Who is asking, and who works the runs that they start.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kiroku_runtime::{Error, Node};
use kiroku_schemas::RunId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::Decision;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::http::{Caller, Problem};

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Desk {
    pub(super) node: Arc<Node>,
    pub(super) caller: Caller,
    pub(super) local: Option<Arc<Local>>,
}

/// On standard input and output there may be no server, so this process works its client's runs.
pub(super) struct Local {
    /// The client's, in which it has started this process.
    pub(super) folder: PathBuf,
    workers: TaskTracker,
    /// The runs that have a worker, and whether it is to look again before it ends.
    adopted: Mutex<HashMap<RunId, bool>>,
    room: Semaphore,
    patience: Duration,
}

impl Local {
    pub(super) fn new(node: &Node, folder: PathBuf) -> Self {
        let room = node.config().settings.server.concurrency.get() as usize;
        Self {
            folder,
            workers: TaskTracker::new(),
            adopted: Mutex::default(),
            room: Semaphore::new(room),
            patience: node.hand_over_patience(),
        }
    }

    fn adopted(&self) -> MutexGuard<'_, HashMap<RunId, bool>> {
        self.adopted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unless the run has been asked for again since the last look.
    fn let_go(&self, run: RunId) -> bool {
        let mut adopted = self.adopted();
        adopted.insert(run, false) != Some(true) && adopted.remove(&run).is_some()
    }

    pub(super) async fn hand_over(&self) {
        self.workers.close();
        let _ = tokio::time::timeout(self.patience, self.workers.wait()).await;
    }
}

impl Desk {
    /// Sees to it that the run is worked until it has finished or waits for a person.
    pub(super) fn adopt(&self, run: RunId) {
        let (Some(local), node) = (self.local.clone(), self.node.clone()) else { return };
        if *local.adopted().entry(run).and_modify(|again| *again = true).or_insert(false) {
            return;
        }
        let desk = self.clone();
        local.workers.clone().spawn(async move {
            while !node.closing().is_cancelled() {
                let attend = async {
                    let _place = local.room.acquire().await;
                    node.attend(run).await
                };
                let has_stopped = async { attend.await.and(node.wait(run, POLL).await).map(|it| (it.has_stopped(), it.reviews)) };
                match has_stopped.await {
                    Ok((true, reviews)) if local.let_go(run) => return reviews.last().into_iter().for_each(|it| desk.adopt(*it)),
                    Ok(_) => {}
                    Err(error) => {
                        local.adopted().remove(&run);
                        return tracing::error!(%run, %error, "a run is left for a server, or `kiroku resume`");
                    }
                }
            }
        });
    }

    pub(super) async fn answer(
        &self,
        id: &str,
        decision: Option<Decision>,
        text: String,
    ) -> Result<RunObject, Problem> {
        let run = self.node.log().find_approval(id).await?.run;
        if decision != Some(Decision::Deny) && self.node.is_direct_call(run).await? {
            return Err(Problem::invalid(
                "a client cannot approve a call that a client has made; the user can, with `kiroku approve`",
            ));
        }
        let run = self.caller.answer(&self.node, id, decision, text).await?;
        self.adopt(run.id);
        Ok(run)
    }

    /// The run once it has stopped, or as it is when the client's patience runs out.
    pub(super) async fn wait(
        &self,
        run: RunId,
        patience: Duration,
        given_up: &CancellationToken,
    ) -> Result<RunObject, Error> {
        match given_up.run_until_cancelled(self.node.wait(run, patience)).await {
            Some(waited) => waited,
            None => self.node.log().run(run).await,
        }
    }
}
