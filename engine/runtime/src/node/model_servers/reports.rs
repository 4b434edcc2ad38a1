//! What servers say of their models. It is asked for before a turn, and recorded with the run's models.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kiroku_models::{Client, Listed, ServerQuery};
use kiroku_schemas::model::{Api, ModelInfo, ModelSet, ModelSpec, ServerKind};
use tokio::sync::Mutex;
use tokio::time::Instant;

use kiroku_config::{Config, SettingsError};
use kiroku_config::{known_of, provider_at};

/// A run goes on without the answer after this.
const PATIENCE: Duration = Duration::from_secs(3);

const ANSWER_KEPT: Duration = Duration::from_secs(300);
const SILENCE_KEPT: Duration = Duration::from_secs(30);

/// So that names which users make up cannot fill the memory.
const MAX_KEPT: usize = 1000;

#[derive(Default)]
struct Kept {
    info: Option<ModelInfo>,
    until: Option<Instant>,
}

/// When Ollama is made to load a model, which is when it chooses the window.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Load {
    Never,
    /// For one that may not be needed, and pushes others out.
    UntilKnown,
    Always,
}

/// With a server and an id.
type Question = (String, String, Load);

/// Runs that begin together share one question.
#[derive(Default)]
pub(super) struct ModelReports(Mutex<HashMap<Question, Arc<Mutex<Kept>>>>);

impl super::ModelServers {
    /// The same models, with what their servers say. One that says nothing changes nothing.
    pub(crate) async fn inform(
        &self,
        config: &Config,
        client: &Client,
        mut model_set: ModelSet,
    ) -> Result<ModelSet, SettingsError> {
        let ask = async |model: &mut ModelSpec, load| {
            let Ok(credentials) = &self.credentials(config, model, None).await else { return };
            let query = ServerQuery { client, model, credentials, patience: PATIENCE };
            if let Some(info) = self.reports.about(query, load).await {
                model.reported = info.or(std::mem::take(&mut model.reported));
            }
        };
        join_all(model_set.all_mut().map(|model| ask(model, Load::Never))).await;
        // One at a time, since each may push the last out. The lead comes last, and so stays.
        let lead = model_set.lead.name.clone();
        for model in model_set.all_mut().collect::<Vec<_>>() {
            let is_set = config
                .settings
                .models
                .get(&model.name)
                .is_some_and(|it| it.context_window.is_some());
            if is_set || model.reported.server != Some(ServerKind::Ollama) {
                continue;
            } else if model.name == lead {
                ask(model, Load::Always).await;
            } else if model.reported.context_window.is_none() {
                ask(model, Load::UntilKnown).await;
            }
        }
        config.refreshed(&model_set)
    }
}

impl ModelReports {
    async fn about(&self, query: ServerQuery<'_>, load: Load) -> Option<ModelInfo> {
        let question = (query.model.base_url.as_ref()?.to_string(), query.model.id.clone(), load);
        let slot = {
            let mut slots = self.0.lock().await;
            if slots.len() >= MAX_KEPT {
                slots.clear();
            }
            slots.entry(question).or_default().clone()
        };
        let mut kept = slot.lock().await;
        if kept.until.is_none_or(|until| until < Instant::now()) {
            let is_known = kept.info.as_ref().is_some_and(|it| it.context_window.is_some());
            let may_load = load == Load::Always || (load == Load::UntilKnown && !is_known);
            let answer = ask_server(query, may_load).await;
            // A busy Ollama may give its list in time, and not its window.
            let needs_window = known_of(query.model).server == Some(ServerKind::Ollama);
            let is_whole =
                answer.as_ref().is_some_and(|it| it.context_window.is_some() || !needs_window);
            let lasts = if is_whole { ANSWER_KEPT } else { SILENCE_KEPT };
            let info = answer.into_iter().chain(kept.info.take()).reduce(ModelInfo::or);
            *kept = Kept { info, until: Some(Instant::now() + lasts) };
        }
        kept.info.clone()
    }
}

/// `None` if the server has not answered.
pub async fn ask_server(query: ServerQuery<'_>, may_load: bool) -> Option<ModelInfo> {
    let ModelSpec { api, id, base_url, .. } = query.model;
    #[cfg(test)]
    if crate::node::simulation::world().is_some() {
        return None;
    }
    let url = base_url.as_ref().filter(|_| *api != Api::Scripted)?;
    let ollama =
        async { if provider_at(url).is_none() { query.ask_ollama(may_load).await } else { None } };
    let (list, ollama) = tokio::join!(query.list(), ollama);
    ollama.or_else(|| {
        Some(Listed::find(&list.ok()?, id).map(|it| it.info.clone()).unwrap_or_default())
    })
}
