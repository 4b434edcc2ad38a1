//! A run's own share of the node's tools. It is worked out again only when something has changed.

use std::sync::Arc;

use kiroku_schemas::events::ToolsOffered;
use kiroku_schemas::model::ModelSet;
use kiroku_tools::{Registry, Rights};

use crate::Error;
use crate::node::Progress;
use crate::node::journal::Journal;

/// For a model whose window the settings do not give.
const USUAL_WINDOW_TOKENS: u64 = 128_000;
/// In less than this, the usual tools take over a tenth.
const SMALL_WINDOW_TOKENS: u64 = 32_000;
const BYTES_PER_TOKEN: u64 = 4;

#[derive(Default)]
pub(super) struct RunTools {
    /// The turn has had its wait for servers that are still connecting.
    pub(super) has_waited: bool,
    /// And the next request has had its wait for changes that they have announced.
    pub(super) is_settled: bool,
    /// What the run's rights leave of the node's registry.
    own: Option<Arc<Registry>>,
    /// With the tools that had been loaded.
    offered: Option<(Vec<String>, ToolsOffered)>,
}

/// `None` stands for all.
pub(in crate::node) fn toolsets(journal: &Journal) -> Option<Vec<String>> {
    journal
        .run()
        .toolsets
        .clone()
        .or_else(|| journal.engine.default_toolsets(journal.run().origin.team.as_ref()))
}

pub(in crate::node) fn has_small_window(model_set: Option<&ModelSet>) -> bool {
    model_set
        .and_then(|model_set| model_set.lead.context_window)
        .is_some_and(|it| it < SMALL_WINDOW_TOKENS)
}

impl RunTools {
    pub(super) fn registry(&mut self, journal: &Journal) -> Arc<Registry> {
        let run = journal.run();
        if run.is_verifying() {
            return Registry::for_verifying();
        }
        let window = run.model_set.as_ref().and_then(|model_set| model_set.lead.context_window);
        let share = u64::from(journal.engine.tooling.loaded().settings.search_percent);
        let room =
            window.unwrap_or(USUAL_WINDOW_TOKENS).saturating_mul(BYTES_PER_TOKEN * share) / 100;
        let rights = Rights {
            room: usize::try_from(room).ok(),
            has_small_window: has_small_window(run.model_set.as_ref()),
            toolsets: toolsets(journal),
            is_blind: !run.model_set.as_ref().is_some_and(ModelSet::can_see),
            is_subagent: run.is_subagent(),
            is_scheduled: run.origin.schedule.is_some(),
            is_card: run.origin.added_by.is_some(),
            is_leaf: run.turn.as_ref().is_none_or(|turn| turn.setup.limits.children == 0),
        };
        let own = journal.engine.tooling.registry_for(rights);
        if self.own.replace(own.clone()).is_none_or(|known| !Arc::ptr_eq(&known, &own)) {
            self.offered = None;
        }
        own
    }

    /// What the next request is to offer. Its text is in the store by the time that this returns.
    pub(super) async fn offer(&mut self, journal: &Journal) -> Result<ToolsOffered, Error> {
        let (registry, run, engine) = (self.registry(journal), journal.run(), &journal.engine);
        if let Some((_, offer)) =
            self.offered.as_ref().filter(|(loaded, _)| *loaded == run.loaded_tools)
        {
            return Ok(offer.clone());
        }
        let offer = registry.offer(&run.loaded_tools)?;
        for (toolset, why) in
            offer.missing.iter().filter(|(it, _)| !run.missing_toolsets.contains(it))
        {
            tracing::warn!(run = %journal.id(), toolset, why, "a run goes on without a toolset");
            journal
                .control
                .tell(|| Progress::Warning(format!("going on without {toolset}: {why}")));
        }
        let offer = ToolsOffered {
            tools: engine.log.share(offer.tools).await?,
            missing: offer.missing.into_keys().collect(),
        };
        Ok(self.offered.insert((run.loaded_tools.clone(), offer)).1.clone())
    }
}
