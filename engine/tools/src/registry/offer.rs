//! Which of a run's tools its model is told of. It finds the rest with `tool_search`, and can call any of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kiroku_schemas::events::EffectClass;
use kiroku_schemas::transcript::ToolSpec;

use serde_json::Value;

use super::{ON_DEMAND, Registry, Rights, is_paged, is_reserved};
use crate::builtin::{Cronjob, ExecuteCode, Kanban, ReadResult, Terminal, ToolSearch};
use crate::entry::Entry;
use crate::tool::Tool as _;

/// Few runs call these, and every request would pay for them.
const RARE: [&str; 3] = [Cronjob::NAME, ExecuteCode::NAME, Kanban::NAME];

/// A weak model takes the usual description for a search of anything at all.
const BRIEF_SEARCH: &str = "Load a tool for memory, skills, schedules, the web or another service. It does not search files.";

/// OpenAI's and Groq's limit.
const MAX_TOOLS: usize = 128;

/// What a model is told of the tools.
pub struct Offer {
    /// A JSON array of [`ToolSpec`].
    pub tools: Arc<str>,
    /// Why each toolset that is at fault is missing.
    pub missing: BTreeMap<String, String>,
}

impl Registry {
    /// Leaves the rare tools to be searched for, or in a small window all but `terminal`,
    /// unless the run has asked for its toolsets by name.
    /// So too those of servers and plugins, if together they are too large or too many.
    pub(super) fn defer(&mut self, rights: &Rights) {
        let is_external = |entry: &Entry| !entry.is_built_in && !is_reserved(&entry.name);
        let external = self.entries.values().filter(|entry| is_external(entry));
        let bytes: usize = external.map(|entry| entry.name.len() + entry.schema.size()).sum();
        // `tool_search` takes one place.
        let is_browsers =
            |entry: &Entry| entry.toolset == crate::browser::TOOLSET && rights.toolsets.is_none();
        let count = self.entries.values().filter(|it| !is_browsers(it)).count();
        let is_crowded = rights.room.is_some_and(|room| bytes > room) || count >= MAX_TOOLS;
        let is_deferred = |entry: &&Arc<Entry>| match is_external(entry) {
            true => is_crowded,
            false if rights.toolsets.is_some() || entry.toolset == ON_DEMAND => false,
            false if rights.has_small_window => entry.name != Terminal::NAME,
            false => RARE.contains(&entry.name.as_str()) || is_browsers(entry),
        };
        let deferred: Vec<_> = self.entries.values().filter(is_deferred).cloned().collect();
        self.is_brief = rights.has_small_window;
        self.deferred = deferred.iter().map(|entry| entry.name.clone()).collect();
        self.add((!deferred.is_empty()).then(|| Entry::built_in(ToolSearch(deferred))));
    }

    /// Those that results have `loaded` are offered in any case.
    pub fn offer(&self, loaded: &[String]) -> Result<Offer, serde_json::Error> {
        let tools = match self.usual_list.get() {
            Some(list) if loaded.is_empty() => list.clone(),
            _ => {
                let offered = self.entries.values().filter(|entry| self.is_offered(entry, loaded));
                let specs: Result<Vec<_>, _> = offered
                    .map(|entry| {
                        match self.is_brief && entry.is_built_in && !loaded.contains(&entry.name) {
                            true => brief_spec(entry),
                            false => spec(entry),
                        }
                    })
                    .collect();
                serde_json::to_string(&specs?)?.into()
            }
        };
        if loaded.is_empty() {
            self.usual_list.get_or_init(|| tools.clone());
        }
        let missing =
            self.absent.iter().filter(|absent| absent.is_fault && absent.name.ends_with('*'));
        let missing = missing.map(|absent| (absent.toolset.clone(), absent.reason.clone()));
        Ok(Offer { tools, missing: missing.collect() })
    }

    fn is_offered(&self, entry: &Entry, loaded: &[String]) -> bool {
        let pages = |it: &Arc<Entry>| is_paged(it) || it.effect == EffectClass::Delegation;
        match entry.name.as_str() {
            ToolSearch::NAME => true,
            // Were it to join later, the provider's cache and the model's signatures would be lost.
            ReadResult::NAME if !self.is_brief && self.entries.values().any(pages) => true,
            name if entry.toolset == ON_DEMAND || self.deferred.contains(name) => {
                loaded.contains(&entry.name)
            }
            _ => true,
        }
    }
}

pub(super) fn spec(entry: &Entry) -> Result<ToolSpec, serde_json::Error> {
    Ok(ToolSpec {
        name: entry.name.clone(),
        description: entry.schema.description.clone(),
        parameters: serde_json::value::to_raw_value(&entry.schema.offered)?,
    })
}

/// With only the first sentence of its description, and the arguments that it cannot do without.
fn brief_spec(entry: &Entry) -> Result<ToolSpec, serde_json::Error> {
    let (about, mut schema) = (&entry.schema.description, entry.schema.offered.clone());
    if let Some(Value::Array(required)) = schema.get("required").cloned()
        && let Some(Value::Object(properties)) = schema.get_mut("properties")
    {
        properties.retain(|name, _| required.iter().any(|it| it == name));
        properties
            .values_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|it| _ = it.remove("description"));
    }
    let about = match entry.name.as_str() {
        ToolSearch::NAME => BRIEF_SEARCH,
        _ => about.split_inclusive(". ").next().unwrap_or_default().trim_end(),
    };
    Ok(ToolSpec {
        name: entry.name.clone(),
        description: about.to_owned(),
        parameters: serde_json::value::to_raw_value(&schema)?,
    })
}
