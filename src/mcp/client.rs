//! Who is asking, and who works the runs that they start.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kiroku_api::{Api, NewAnswer, Result, Wait};
use kiroku_schemas::RunId;
use kiroku_schemas::access::Principal;
use kiroku_schemas::api::RunObject;
use kiroku_service::Host;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Client {
    pub(super) host: Arc<Host>,
    pub(super) principal: Principal,
    pub(super) local: Option<Arc<Local>>,
    /// Cancelled when the client gives its call up.
    pub(super) given_up: CancellationToken,
}

/// On standard input and output there may be no server, so this process works its client's runs.
pub(super) struct Local {
    /// The client's, in which it has started this process.
    pub(super) folder: PathBuf,
    /// The runs that have a worker, and whether it is to look again before it ends.
    adopted: Mutex<HashMap<RunId, bool>>,
    room: Semaphore,
}

impl Local {
    pub(super) fn new(host: &Host, folder: PathBuf) -> Self {
        let room = host.config().settings.server.concurrency.get() as usize;
        Self { folder, adopted: Mutex::default(), room: Semaphore::new(room) }
    }

    fn adopted(&self) -> MutexGuard<'_, HashMap<RunId, bool>> {
        self.adopted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unless the run has been asked for again since the last look.
    fn let_go(&self, run: RunId) -> bool {
        let mut adopted = self.adopted();
        adopted.insert(run, false) != Some(true) && adopted.remove(&run).is_some()
    }
}

impl Client {
    pub(super) fn api(&self) -> Arc<dyn Api> {
        self.host.api(self.principal.clone())
    }

    pub(super) async fn run(&self, name: impl ToString) -> Result<RunObject> {
        let name = name.to_string();
        self.api().get_run(name, Wait::NO).await
    }

    /// Sees to it that the run is worked until it has finished or waits for a person.
    pub(super) fn adopt(&self, run: RunId) {
        let Some(local) = self.local.clone() else { return };
        if *local.adopted().entry(run).and_modify(|again| *again = true).or_insert(false) {
            return;
        }
        let (client, api) = (self.clone(), self.api());
        tokio::spawn(async move {
            while !client.host.closing().is_cancelled() {
                let work = async {
                    let place = local.room.acquire().await;
                    api.attend(run).await?;
                    drop(place);
                    api.get_run(run.to_string(), Wait::up_to(POLL)).await
                };
                match work.await {
                    Ok(worked) if worked.has_stopped() && local.let_go(run) => {
                        return worked.reviews.last().into_iter().for_each(|it| client.adopt(*it));
                    }
                    Ok(_) => {}
                    Err(error) => {
                        local.adopted().remove(&run);
                        return tracing::error!(%run, %error, "a run is left for a server, or `kiroku resume`");
                    }
                }
            }
        });
    }

    pub(super) async fn answer(&self, id: String, answer: NewAnswer) -> Result<RunObject> {
        self.api().answer(id, answer, Wait::NO).await.inspect(|run| self.adopt(run.id))
    }

    /// The run once it has stopped, or as it is when the client's patience runs out.
    pub(super) async fn wait(&self, run: RunId, patience: Duration) -> Result<RunObject> {
        match self
            .given_up
            .run_until_cancelled(self.api().get_run(run.to_string(), Wait::up_to(patience)))
            .await
        {
            Some(waited) => waited,
            None => self.run(run).await,
        }
    }
}
