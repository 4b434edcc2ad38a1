//! Waits for rate limits. What one run is told holds for all runs on its key, on every node.

use kiroku_core::Run;
use kiroku_schemas::Timestamp;
use kiroku_schemas::events::Purpose;
use kiroku_store::Pause;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Engine, POLL};
use crate::{Error, clock};

const ANY_MODEL: &str = "*";

/// What the store had, and when. One run reads it for all that are waiting.
#[derive(Default)]
pub(super) struct Throttles(Mutex<Option<(Instant, Vec<Pause>)>>);

impl Engine {
    /// Most limits are for one model. So that of a fallback or a side model holds up no other, and that
    /// of a run's own holds up no fallback.
    pub(super) fn pauses_for(&self, run: &Run, purpose: Purpose, until: Timestamp) -> Vec<Pause> {
        let Some((model, credential)) =
            run.model_for(purpose).and_then(|it| Some((it, self.config.account(it)?)))
        else {
            return vec![];
        };
        let is_lead = purpose.is_step() && !run.has_fallen_back(purpose);
        let models = [model.id.as_str()].into_iter().chain(is_lead.then_some(ANY_MODEL));
        models
            .map(|model| Pause { credential: credential.clone(), model: model.to_owned(), until })
            .collect()
    }

    pub(super) async fn share_pause(&self, pause: Pause) -> Result<(), Error> {
        self.log.store.pause(&pause).await?;
        *self.throttles.0.lock().await = None;
        Ok(())
    }

    pub(super) async fn throttled_until(
        &self,
        run: &Run,
        purpose: Purpose,
    ) -> Result<Option<Timestamp>, Error> {
        let mut known = self.throttles.0.lock().await;
        if known.as_ref().is_none_or(|(read_at, _)| read_at.elapsed() >= POLL) {
            let pauses = self.log.store.pauses(clock::now()).await?;
            *known = Some((Instant::now(), pauses));
        }
        let pauses = known.as_ref().map_or(&[][..], |(_, pauses)| pauses);
        let Some(model) = run.model_for(purpose).filter(|_| !pauses.is_empty()) else {
            return Ok(None);
        };
        let credential = self.config.account(model);
        let on_key = pauses.iter().filter(|it| Some(&it.credential) == credential.as_ref());
        Ok(on_key
            .filter(|it| {
                it.model == model.id || (it.model == ANY_MODEL && !run.has_fallen_back(purpose))
            })
            .map(|it| it.until)
            .max())
    }
}
