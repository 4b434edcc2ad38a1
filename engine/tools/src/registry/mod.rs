//! The tools that a run can call. The loop knows them only through this.

mod call;
mod offer;

use crate::browser;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};

use kiroku_schemas::api::ToolObject;
use kiroku_schemas::settings::WebSettings;
use kiroku_schemas::text::matches_wildcard;
use kiroku_schemas::transcript::ToolSpec;

pub use self::call::Called;
pub use self::offer::Offer;
use self::offer::spec;
use crate::builtin::{
    Clarify, Cronjob, DelegateTask, ExecuteCode, Kanban, Memory, Patch, Process, ReadFile,
    ReadResult, RequestAccess, SearchFiles, SessionSearch, SkillManage, SkillView, SkillsList,
    Terminal, Todo, ToolSearch, VisionAnalyze, WebExtract, WebSearch, WriteFile,
};
use crate::entry::{Absent, Entry};
use crate::mcp::Hub;
use crate::plugins::Plugins;
use crate::tool::Tool as _;
use crate::web::{Fetcher, Searcher};

/// The toolset of the tools that every run has, and that are offered once they are of use.
pub const ON_DEMAND: &str = "on-demand";

static BUILT_IN: LazyLock<Vec<Arc<Entry>>> = LazyLock::new(|| {
    let single = [
        Entry::built_in(Clarify),
        Entry::built_in(Terminal),
        Entry::built_in(Process),
        Entry::built_in(ReadFile),
        Entry::built_in(WriteFile),
        Entry::built_in(Patch),
        Entry::built_in(SearchFiles),
        Entry::built_in(ReadResult),
        Entry::built_in(RequestAccess),
        Entry::built_in(Todo),
        Entry::built_in(SkillsList),
        Entry::built_in(SkillView),
        Entry::built_in(SkillManage),
        Entry::built_in(Memory),
        Entry::built_in(SessionSearch),
        Entry::built_in(DelegateTask),
        Entry::built_in(Cronjob),
        Entry::built_in(Kanban),
        Entry::built_in(ExecuteCode),
        Entry::built_in(VisionAnalyze(None)),
    ];
    single.into_iter().chain(browser::entries()).collect()
});

/// The tools as they are at one moment.
#[derive(Default)]
pub struct Registry {
    /// Sorted, so that the list sent to a model is the same every time.
    entries: BTreeMap<String, Arc<Entry>>,
    absent: Vec<Absent>,
    /// The names of those that are offered only once `tool_search` has found them.
    deferred: BTreeSet<String>,
    /// Tools are described briefly until they are loaded.
    is_brief: bool,
    /// The list with nothing loaded on demand, which most runs get.
    usual_list: OnceLock<Arc<str>>,
}

/// Which of the tools a run can have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights {
    /// `None` stands for all.
    pub toolsets: Option<Vec<String>>,
    /// None of its models can see.
    pub is_blind: bool,
    pub is_subagent: bool,
    /// A schedule has started it, or the top of its tree.
    pub is_scheduled: bool,
    /// An agent has put it, or the top of its tree, on the board.
    pub is_card: bool,
    /// It is as deep in its tree as a run may be.
    pub is_leaf: bool,
    /// The bytes of a request that the tools of servers and plugins may take. `None` is no limit.
    pub room: Option<usize>,
    /// Its model has little room, and is likely to be a weak one.
    pub has_small_window: bool,
}

/// Those that are made for a run as it needs them count too.
pub(crate) fn is_reserved(name: &str) -> bool {
    BUILT_IN.iter().any(|entry| entry.name == name)
        || [ToolSearch::NAME, WebExtract::NAME, WebSearch::NAME].contains(&name)
}

/// The toolset of the built-in tool of this name, if it is one that can be replaced.
pub(crate) fn replaceable(name: &str) -> Option<&'static str> {
    let entry = BUILT_IN.iter().find(|entry| {
        entry.name == name && ![ON_DEMAND, SkillView::TOOLSET].contains(&entry.toolset.as_str())
    });
    let of_the_web =
        [WebExtract::NAME, WebSearch::NAME].contains(&name).then_some(WebSearch::TOOLSET);
    entry.map(|entry| entry.toolset.as_str()).or(of_the_web)
}

impl Registry {
    fn copy(&self) -> Self {
        Self { entries: self.entries.clone(), absent: self.absent.clone(), ..Self::default() }
    }

    pub fn built_in(web: &WebSettings, variables: &BTreeMap<String, String>) -> Self {
        let mut registry = Self::default();
        let fetcher = Fetcher {
            allow_private: web.allow_private.iter().map(|it| it.to_lowercase()).collect(),
        };
        registry.add(BUILT_IN.iter().cloned());
        registry.add([
            Entry::built_in(WebExtract(fetcher.clone())),
            Entry::built_in(VisionAnalyze(Some(fetcher))),
        ]);
        match Searcher::of(web, variables) {
            Ok(searcher) => registry.add([Entry::built_in(WebSearch(searcher))]),
            Err(reason) => registry.absent.push(Absent {
                name: WebSearch::NAME.to_owned(),
                toolset: WebSearch::TOOLSET.to_owned(),
                reason,
                is_fault: web.search.is_some(),
            }),
        }
        registry
    }

    /// A verify command needs `terminal`, whatever the model's toolsets and whatever plugins replace.
    pub fn for_verifying() -> Arc<Self> {
        let mut registry = Self::default();
        registry.add(BUILT_IN.iter().filter(|entry| entry.name == Terminal::NAME).cloned());
        registry.into()
    }

    /// With the tools of plugins and of MCP servers.
    pub fn extended(&self, plugins: &Plugins, hub: &Hub) -> Self {
        let mut registry = self.copy();

        for (entries, absent) in
            hub.catalogues().into_iter().chain([(plugins.tools.clone(), plugins.absent.clone())])
        {
            registry.absent.retain(|absent| entries.iter().all(|entry| entry.name != absent.name));
            registry.add(entries);
            registry.absent.extend(absent);
        }
        registry
    }

    fn add(&mut self, entries: impl IntoIterator<Item = Arc<Entry>>) {
        self.entries.extend(entries.into_iter().map(|entry| (entry.name.clone(), entry)));
    }

    /// Those of one run.
    pub fn narrowed(&self, rights: &Rights) -> Self {
        let has = |toolset: &String| {
            toolset == ON_DEMAND || rights.toolsets.as_ref().is_none_or(|it| it.contains(toolset))
        };
        let mut narrowed = self.copy();
        narrowed.entries.retain(|_, entry| has(&entry.toolset));
        narrowed.absent.retain(|absent| has(&absent.toolset));
        let withheld = [
            (
                rights.is_blind,
                VisionAnalyze::NAME,
                "no model of this run has `vision`, and `side_models.vision` names none",
            ),
            (
                rights.is_blind,
                browser::SCREENSHOT,
                "no model of this run has `vision`; use browser_snapshot",
            ),
            (rights.is_subagent, Memory::NAME, "a subagent has no memory; put it in your answer"),
            (rights.is_subagent, Clarify::NAME, "a subagent cannot ask the user"),
            (rights.is_subagent, Cronjob::NAME, "a subagent cannot set schedules"),
            (
                rights.is_scheduled,
                Clarify::NAME,
                "nobody watches a scheduled run; decide for yourself",
            ),
            (rights.is_scheduled, Cronjob::NAME, "a scheduled run cannot set schedules"),
            (rights.is_card, Cronjob::NAME, "a card cannot set schedules"),
            (
                rights.is_card || rights.is_subagent || rights.is_scheduled,
                Kanban::NAME,
                "only a run that a person has started can add cards",
            ),
            (
                rights.is_leaf,
                DelegateTask::NAME,
                "`subagents.depth` allows no subagents below this run; do the work yourself",
            ),
        ];
        withheld
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .for_each(|(_, name, why)| narrowed.withhold(name, why));
        if !narrowed.entries.contains_key(WebExtract::NAME)
            && narrowed.entries.get(VisionAnalyze::NAME).is_some_and(|it| it.is_built_in)
        {
            narrowed.add([Entry::built_in(VisionAnalyze(None))]);
        }
        narrowed.defer(rights);
        narrowed
    }

    fn withhold(&mut self, name: &str, why: &str) {
        if let Some(entry) = self.entries.get(name).filter(|it| it.is_built_in).cloned() {
            self.entries.remove(name);
            let (name, toolset) = (entry.name.clone(), entry.toolset.clone());
            self.absent.push(Absent { name, toolset, reason: why.to_owned(), is_fault: false });
        }
    }

    pub fn may_fetch(&self, tool: &str) -> bool {
        [WebExtract::NAME, VisionAnalyze::NAME].contains(&tool)
    }

    pub fn spec(&self, name: &str) -> Option<ToolSpec> {
        spec(self.entries.get(name)?).ok()
    }

    /// The toolset that has this tool, or would have were it in order.
    pub fn toolset_of(&self, tool: &str) -> Option<&str> {
        let absent =
            || self.absent.iter().find(|it| it.name != "*" && matches_wildcard(&it.name, tool));
        self.entries
            .get(tool)
            .map(|it| &it.toolset)
            .or_else(|| absent().map(|it| &it.toolset))
            .map(String::as_str)
    }

    /// The names of the tools that are there.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Every one that there is or might be.
    pub fn toolsets(&self) -> BTreeSet<&str> {
        let all = self
            .entries
            .values()
            .map(|it| &it.toolset)
            .chain(self.absent.iter().map(|it| &it.toolset));
        all.map(String::as_str).filter(|toolset| *toolset != ON_DEMAND).collect()
    }

    /// Why a run that names this toolset cannot have it, if it cannot.
    pub fn lack(&self, toolset: &str) -> Option<&str> {
        // One of Kiroku's own that is withheld from this run is not amiss.
        let has_any = self.entries.values().chain(&*BUILT_IN).any(|entry| entry.toolset == toolset);
        self.absent
            .iter()
            .find(|absent| absent.toolset == toolset && !has_any)
            .map(|it| it.reason.as_str())
    }

    pub fn list(&self) -> Vec<ToolObject> {
        let present = self.entries.values().map(|entry| ToolObject {
            name: entry.name.clone(),
            toolset: entry.toolset.clone(),
            description: entry.schema.description.clone(),
            available: true,
            reason: None,
            effect: Some(entry.effect),
            timeout_seconds: entry.time_limit.map(|limit| limit.as_secs()),
            needs_env: entry.needs.iter().map(ToString::to_string).collect(),
        });
        let absent =
            self.absent.iter().cloned().map(|Absent { name, toolset, reason, .. }| ToolObject {
                name,
                toolset,
                description: String::new(),
                available: false,
                reason: Some(reason),
                effect: None,
                timeout_seconds: None,
                needs_env: vec![],
            });
        let mut all: Vec<_> = present.chain(absent).collect();
        all.sort_by(|one, other| (&one.toolset, &one.name).cmp(&(&other.toolset, &other.name)));
        all
    }
}

fn is_paged(entry: &Entry) -> bool {
    !entry.is_built_in
        || [WebExtract::TOOLSET, SkillView::TOOLSET, browser::TOOLSET]
            .contains(&entry.toolset.as_str())
}

#[cfg(test)]
mod tests {
    use kiroku_schemas::events::EffectClass;
    use kiroku_schemas::transcript::ToolCall;

    use super::*;
    use crate::Intent;

    fn registry() -> Registry {
        let variables = [("TAVILY_API_KEY".to_owned(), "key".to_owned())].into();
        Registry::built_in(&WebSettings::default(), &variables).narrowed(&Rights::default())
    }

    fn check(name: &str, arguments: &str) -> Result<(EffectClass, Intent), String> {
        registry().check(&ToolCall {
            name: name.into(),
            arguments: arguments.into(),
            ..ToolCall::default()
        })
    }

    #[test]
    fn a_mistake_is_named_with_the_way_to_mend_it() {
        let cases = [
            (
                "shell",
                "{}",
                "unknown tool `shell`. The tools are clarify, cronjob, delegate_task, execute_code,",
            ),
            (
                "read_file",
                "",
                r#""path" is a required property. It takes limit (integer), offset (integer), page (string), path (string, required)"#,
            ),
            ("read_file", r#"{"path":[7]}"#, r#"`path`: the value is not of type "string""#),
            (
                "read_file",
                r#"{"path":"a","offset":0}"#,
                "`offset`: the value is less than the minimum of 1",
            ),
            ("read_file", r#"{"path":"a","file":"b"}"#, "'file' was unexpected"),
            ("read_file", "[]", r#"not of type "object""#),
            ("write_file", r#"{"path":"a","content":"hel"#, "were cut off"),
            ("write_file", r#"{"path":"a","content":"\u005bmasked-secret:KEY]"}"#, "placeholder"),
        ];
        for (name, arguments, advice) in cases {
            let said = check(name, arguments).unwrap_err();
            assert!(said.contains(advice), "{arguments}: {said}");
        }
    }

    #[test]
    fn null_stands_for_an_argument_left_out() {
        assert_eq!(
            check("terminal", r#"{"command":"ls","timeout":null}"#),
            Ok((EffectClass::Command, Intent::Command("ls".into())))
        );
    }

    #[test]
    fn schemas_use_only_what_every_provider_takes() {
        let specs: Vec<ToolSpec> =
            registry().names().filter_map(|name| registry().spec(name)).collect();
        assert_eq!(specs.len(), 33);
        for spec in specs {
            assert!(!spec.description.is_empty());
            for unportable in ["$ref", "$schema", "anyOf", "oneOf", "\"format\"", "null"] {
                assert!(
                    !spec.parameters.get().contains(unportable),
                    "{}: {}",
                    spec.name,
                    spec.parameters
                );
            }
        }
    }
}
