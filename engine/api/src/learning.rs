//! Skills, memories, proposals, search and the graph.

use kiroku_schemas::trials::{DraftObject, NewImprovement, NewTrial, TrialObject};
use std::path::PathBuf;

use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::LessonMark;
use kiroku_schemas::learning::{
    Evidence, GraphObject, GraphStats, HitObject, Installed, MemoryObject, NewMemory, News,
    OutcomeObject, ProposalObject, RevisionObject, SkillObject,
};
use kiroku_schemas::{LessonId, Timestamp, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::Made;

operations! {
    /// All teams share the skills. Memories are each user's own.
    trait Learning;

    /// List the skills of all roots but workspaces'
    GET "/v1/skills", Read:
    fn list_skills(query: SkillQuery as Query) -> Vec<SkillObject> as Json;

    /// Install skills from a git URL
    POST "/v1/skills", Administer:
    fn install_skills(new: NewSkills as Body) -> Vec<Installed> as Json;

    /// Read a skill, by its name
    GET "/v1/skills/{id}", Read:
    fn get_skill(name: String as Path, query: SkillQuery as Query) -> SkillObject as Json;

    /// Revert, pin or archive a skill, or undo that
    POST "/v1/skills/{id}", Administer:
    fn change_skill(name: String as Path, change: LessonChange as Body) -> Vec<RevisionObject> as Json;

    /// Read a skill's history
    GET "/v1/skills/{id}/revisions", Read:
    fn skill_history(name: String as Path) -> Vec<RevisionObject> as Json;

    /// What a revision of a skill has changed; by default the newest
    GET "/v1/skills/{id}/diff", Read:
    fn skill_diff(name: String as Path, query: DiffQuery as Query) -> Changes as Json;

    /// How the runs that used each revision have fared
    GET "/v1/skills/{id}/outcomes", Read:
    fn skill_outcomes(name: String as Path) -> Vec<OutcomeObject> as Json;

    /// The same for every skill that has been used
    GET "/v1/outcomes", Read:
    fn all_outcomes() -> Vec<OutcomeObject> as Json;

    /// Run the caller's past tasks again, with a revision and without it; the answer comes once all have ended
    POST "/v1/skills/{id}/trials", Administer:
    fn try_skill(name: String as Path, new: NewTrial as Body) -> TrialObject as Json;

    /// Write revisions from the tasks that have failed, and keep one that wins on others
    POST "/v1/skills/{id}/improve", Administer:
    fn improve_skill(name: String as Path, new: NewImprovement as Body) -> Vec<DraftObject> as Json;

    /// Archive the agent's own skills that have long been unused, and list their names
    POST "/v1/curation", Administer:
    fn curate_skills() -> Vec<String> as Json;

    /// List the caller's memories
    GET "/v1/memory", Read:
    fn list_memories(query: MemoryQuery as Query) -> Vec<MemoryObject> as Json;

    /// Add a memory
    POST "/v1/memory", Submit:
    fn add_memory(new: NewMemory as Body, query: Whose as Query) -> Made<MemoryObject> as Created;

    /// Give a memory another text
    PUT "/v1/memory/{id}", Submit:
    fn edit_memory(id: String as Path, new: NewText as Body) -> MemoryObject as Json;

    /// Revert, pin or archive a memory, or undo that
    POST "/v1/memory/{id}", Submit:
    fn change_memory(id: String as Path, change: LessonChange as Body) -> Vec<RevisionObject> as Json;

    /// Put a memory out of use
    DELETE "/v1/memory/{id}", Submit:
    fn remove_memory(id: String as Path) -> MemoryObject as Json;

    /// Read a memory's history
    GET "/v1/memory/{id}/revisions", Read:
    fn memory_history(id: String as Path) -> Vec<RevisionObject> as Json;

    /// What a revision of a memory has changed; by default the newest
    GET "/v1/memory/{id}/diff", Read:
    fn memory_diff(id: String as Path, query: DiffQuery as Query) -> Changes as Json;

    /// Read what has lately been learned, and how many proposals wait
    GET "/v1/learned", Read:
    fn learning_news(query: NewsQuery as Query) -> News as Json;

    /// List the changes that wait for a person
    GET "/v1/proposals", Read:
    fn list_proposals() -> Vec<ProposalObject> as Json;

    /// Read one
    GET "/v1/proposals/{id}", Read:
    fn get_proposal(id: String as Path) -> ProposalObject as Json;

    /// Accept or reject one
    POST "/v1/proposals/{id}", Manage:
    fn decide_proposal(id: String as Path, verdict: Verdict as Body) -> ProposalObject as Json;

    /// Propose again what has been rejected
    POST "/v1/proposals/{id}/reopen", Administer:
    fn reopen_proposal(id: String as Path) -> ProposalObject as Json;

    /// Queue a review of a finished run, and return the review
    POST "/v1/runs/{id}/review", Submit:
    fn review_run(run: String as Path) -> Made<RunObject> as Created;

    /// Take back all that a run and its reviews have taught
    POST "/v1/runs/{id}/unlearn", Administer:
    fn unlearn_run(run: String as Path) -> Vec<Unlearned> as Json;

    /// Search the conversations and memories that the caller may see
    GET "/v1/search", Read:
    fn search(query: SearchQuery as Query) -> Vec<HitObject> as Json;

    /// Read the learning graph
    GET "/v1/graph", Read:
    fn graph(query: GraphQuery as Query) -> GraphObject as Json;

    /// Count its nodes and edges
    GET "/v1/graph/stats", Read:
    fn graph_stats(query: AtTime as Query) -> GraphStats as Json;

    /// Read a node's chain of evidence
    GET "/v1/graph/why/{id}", Read:
    fn graph_evidence(node: String as Path, query: AtTime as Query) -> Evidence as Json;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillQuery {
    /// Of one skill: this revision, in place of the newest.
    pub revision: Option<u32>,
    /// Its own skills count too. Only a caller in this process can name one.
    #[serde(skip)]
    pub workspace: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSkills {
    /// A git URL, or a folder on the server's machine.
    pub source: String,
    /// Only the skills of these names.
    #[serde(default)]
    pub only: Vec<String>,
}

/// Exactly one of `revert_to`, `revert` and `mark`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LessonChange {
    /// The revision to bring back.
    pub revert_to: Option<u32>,
    /// Bring back the revision before the newest.
    #[serde(default)]
    pub revert: bool,
    /// Of a revert.
    pub reason: Option<String>,
    pub mark: Option<LessonMark>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    pub revision: Option<u32>,
    /// By default the revision before it.
    pub from: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// In the unified format.
    pub diff: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// For admins: another user's than their own, such as `token:NAME`.
    pub user: Option<UserId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryQuery {
    /// For admins: another user's than their own, such as `token:NAME`.
    pub user: Option<UserId>,
    /// Also those that are removed or have expired; and for an admin who names no user, everyone's.
    #[serde(default)]
    pub all: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewText {
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    pub accept: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unlearned {
    pub lesson: LessonId,
    /// Why the run's part in it stays, if it does.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    /// A question, or any words.
    pub q: String,
    /// Only this user's.
    pub user: Option<UserId>,
    /// 20 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GraphQuery {
    pub at: Option<Timestamp>,
    /// A skill's name, or a memory's or a run's id: only what is within `depth` edges of it.
    pub around: Option<String>,
    pub depth: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtTime {
    pub at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewsQuery {
    /// Only what reviews have learned since the run before this one ended. By default, all of the last 24 hours.
    pub before_run: Option<String>,
}
