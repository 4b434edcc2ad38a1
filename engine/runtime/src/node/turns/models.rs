//! A turn's models, as this node finds them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use kiroku_config::known_of;
use kiroku_schemas::model::{ModelSet, ServerKind};
use kiroku_schemas::{Digest, RunId};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::node::{Control, Engine, Progress, lock};

const MAX_LOGGED_WARNINGS: usize = 100;

/// A server logs each once, and not for every run.
static LOGGED_WARNINGS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

impl Engine {
    /// With what their servers say, unless a cancel or a shutdown comes first.
    pub async fn informed(
        &self,
        model_set: ModelSet,
        cancel: &CancellationToken,
    ) -> Result<ModelSet, Error> {
        let informed =
            Box::pin(self.model_servers.inform(&self.config, &self.models, model_set.clone()));
        tokio::select! {
            biased;
            informed = informed => Ok(informed?),
            () = cancel.cancelled() => Ok(model_set),
            () = self.closing.cancelled() => Ok(model_set),
        }
    }

    pub(super) fn warn_about(&self, model_set: &ModelSet, control: &Control) {
        for warning in model_set.members().into_iter().flat_map(|it| self.config.warnings_about(it))
        {
            let mut logged = lock(&LOGGED_WARNINGS);
            if logged.len() < MAX_LOGGED_WARNINGS && logged.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
            drop(logged);
            control.tell(|| Progress::Warning(warning));
        }
    }
}

/// OpenRouter keeps the requests of one session with one provider, whose cache they can then use.
pub(super) fn name_session(model_set: &mut ModelSet, run: RunId) {
    for model in
        model_set.all_mut().filter(|it| known_of(it).server == Some(ServerKind::OpenRouter))
    {
        let session = || format!("\"{:.32}\"", Digest::of(run.to_string().as_bytes()));
        model.params.entry("session_id".to_owned()).or_insert_with(session);
    }
}
