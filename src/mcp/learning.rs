//! The tools through which clients reach skills, memory and the graph.

use kiroku_schemas::events::MemoryTarget;
use kiroku_schemas::learning::NewMemory;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::desk::Desk;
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

async fn list_skills(desk: Desk, _: ListSkills, _: CancellationToken) -> Outcome {
    found(json!({ "skills": desk.caller.library(&desk.node).await?.skills(None).await? }), None)
}

/// Get a skill with its instructions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadSkill {
    name: String,
    revision: Option<u32>,
}

async fn read_skill(
    desk: Desk,
    ReadSkill { name, revision }: ReadSkill,
    _: CancellationToken,
) -> Outcome {
    found(desk.caller.library(&desk.node).await?.skill(&name, revision, None).await?, None)
}

/// List what Kiroku's agent remembers for you.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListMemories {}

async fn list_memories(desk: Desk, _: ListMemories, _: CancellationToken) -> Outcome {
    found(
        json!({ "memories": desk.caller.memory_of(&desk.node, None).await?.memories(false).await? }),
        None,
    )
}

/// Have Kiroku's agent remember something that the user wants it to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AddMemory {
    text: String,
    /// `user` for what is about the user.
    #[serde(default)]
    target: MemoryTarget,
}

async fn add_memory(
    desk: Desk,
    AddMemory { text, target }: AddMemory,
    _: CancellationToken,
) -> Outcome {
    found(
        desk.caller.memory_of(&desk.node, None).await?.remember(NewMemory { text, target }).await?,
        None,
    )
}

/// Search past conversations and memories.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// Words that must all be there.
    query: String,
    /// 20 by default, and 200 at most.
    limit: Option<u32>,
}

async fn search(desk: Desk, Search { query, limit }: Search, _: CancellationToken) -> Outcome {
    let hits = desk
        .node
        .log()
        .search(&query, &desk.caller.scope(), None, limit.unwrap_or(20).min(MAX_PAGE))
        .await?;
    found(json!({ "hits": hits }), None)
}

/// Get the learning graph: learned skills, memories, and the runs that taught or used them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadGraph {
    /// A skill's name, or a memory's or a run's id: only that and its neighbours.
    around: Option<String>,
}

async fn read_graph(desk: Desk, ReadGraph { around }: ReadGraph, _: CancellationToken) -> Outcome {
    found(
        desk.caller
            .library(&desk.node)
            .await?
            .graph(None, around.as_deref().map(|node| (node, 1)))
            .await?,
        None,
    )
}
