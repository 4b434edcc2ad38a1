//! The tools through which clients reach skills, memory and the graph.

use kiroku_api::{GraphQuery, MemoryQuery, SearchQuery, SkillQuery, Whose};
use kiroku_schemas::events::MemoryTarget;
use kiroku_schemas::learning::NewMemory;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::client::Client;
use super::tools::{MAX_PAGE, Outcome, Tool, found, tool};

pub(super) fn tools() -> [Tool; 6] {
    [
        tool("list_skills", list_skills),
        tool("read_skill", read_skill),
        tool("list_memories", list_memories),
        tool("add_memory", add_memory),
        tool("search", search),
        tool("read_graph", read_graph),
    ]
}

/// List the skills that Kiroku's agent has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListSkills {}

async fn list_skills(client: Client, _: ListSkills) -> Outcome {
    found(json!({ "skills": client.api().list_skills(SkillQuery::default()).await? }), None)
}

/// Get a skill with its instructions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadSkill {
    name: String,
    revision: Option<u32>,
}

async fn read_skill(client: Client, ReadSkill { name, revision }: ReadSkill) -> Outcome {
    found(client.api().get_skill(name, SkillQuery { revision, workspace: None }).await?, None)
}

/// List what Kiroku's agent remembers for you.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListMemories {}

async fn list_memories(client: Client, _: ListMemories) -> Outcome {
    found(json!({ "memories": client.api().list_memories(MemoryQuery::default()).await? }), None)
}

/// Have Kiroku's agent remember something that the user wants it to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AddMemory {
    text: String,
    /// `user` for what is about the user.
    #[serde(default)]
    target: MemoryTarget,
    /// The note holds in all projects, and not only in this folder's.
    #[serde(default)]
    global: bool,
}

async fn add_memory(client: Client, AddMemory { text, target, global }: AddMemory) -> Outcome {
    let is_about_here = !global && target == MemoryTarget::Memory && client.local.is_some();
    let project = kiroku_runtime::project_for_notes(client.host.config()).filter(|_| is_about_here);
    found(
        client.api().add_memory(NewMemory { text, target, project }, Whose::default()).await?.value,
        None,
    )
}

/// Search past conversations and memories.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A question, or any words.
    query: String,
    /// 20 by default, and 200 at most.
    limit: Option<u32>,
}

async fn search(client: Client, Search { query, limit }: Search) -> Outcome {
    let query =
        SearchQuery { q: query, user: None, limit: Some(limit.unwrap_or(20).clamp(1, MAX_PAGE)) };
    found(json!({ "hits": client.api().search(query).await? }), None)
}

/// Get the learning graph: learned skills, memories, and the runs that taught or used them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadGraph {
    /// A skill's name, or a memory's or a run's id: only that and its neighbours.
    around: Option<String>,
}

async fn read_graph(client: Client, ReadGraph { around }: ReadGraph) -> Outcome {
    found(client.api().graph(GraphQuery { around, ..GraphQuery::default() }).await?, None)
}
