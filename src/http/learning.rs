//! Skills, memory, proposals, search and the graph.

use axum::http::StatusCode;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{LessonMark, Rating};
use kiroku_schemas::learning::{
    Evidence, GraphObject, GraphStats, HitObject, MemoryObject, NewMemory, OutcomeObject,
    ProposalObject, RevisionObject, SkillObject,
};
use kiroku_schemas::{LessonId, Timestamp, UserId};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::{Reply, page_size};

type Answer<T> = Result<Reply<T>, Problem>;

impl<Query, Body> Call<Query, Body> {
    async fn library(&self) -> Result<kiroku_runtime::Library, Problem> {
        self.caller.library(&self.node).await
    }

    fn lesson(&self) -> LessonId {
        if self.uri.path().starts_with("/v1/skills") {
            LessonId::skill(&self.id)
        } else {
            LessonId::memory(&self.id)
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AtRevision {
    revision: Option<u32>,
}

/// Exactly one of these.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LessonChange {
    /// The revision to bring back.
    revert_to: Option<u32>,
    mark: Option<LessonMark>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Whose {
    /// For admins: another user's than their own, such as `token:NAME`.
    user: Option<UserId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    accept: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRating {
    rating: Rating,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Search {
    /// Words that must all be there.
    q: String,
    /// 20 by default, and 1,000 at most.
    limit: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct View {
    at: Option<Timestamp>,
    /// A skill's name, or a memory's or a run's id: only what is within `depth` edges of it.
    around: Option<String>,
    depth: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AtTime {
    at: Option<Timestamp>,
}

pub(super) async fn skills(call: Call) -> Answer<Vec<SkillObject>> {
    Ok(Reply::json(call.library().await?.skills(None).await?))
}

pub(super) async fn skill(call: Call<AtRevision>) -> Answer<SkillObject> {
    Ok(Reply::json(call.library().await?.skill(&call.id, call.query.revision, None).await?))
}

pub(super) async fn outcomes(call: Call) -> Answer<Vec<OutcomeObject>> {
    Ok(Reply::json(call.library().await?.outcomes(Some(&call.id)).await?))
}

#[derive(serde::Serialize, JsonSchema)]
pub(super) struct Changes {
    /// In the unified format.
    diff: String,
}

pub(super) async fn diff(call: Call<AtRevision>) -> Answer<Changes> {
    let diff = call.library().await?.diff(&call.lesson(), None, call.query.revision).await?;
    Ok(Reply::json(Changes { diff }))
}

pub(super) async fn history(call: Call) -> Answer<Vec<RevisionObject>> {
    Ok(Reply::json(call.library().await?.history(&call.lesson()).await?))
}

pub(super) async fn change(call: Call<Nothing, LessonChange>) -> Answer<Vec<RevisionObject>> {
    let (library, lesson) = (call.library().await?, call.lesson());
    Ok(Reply::json(match (call.body.revert_to, call.body.mark) {
        (Some(to), None) => library.revert(&lesson, Some(to), None).await?,
        (None, Some(mark)) => library.mark(&lesson, mark).await?,
        _ => return Err(Problem::invalid("give either `revert_to` or `mark`")),
    }))
}

pub(super) async fn memories(call: Call<Whose>) -> Answer<Vec<MemoryObject>> {
    Ok(Reply::json(
        call.caller.memory_of(&call.node, call.query.user).await?.memories(false).await?,
    ))
}

pub(super) async fn remember(call: Call<Whose, NewMemory>) -> Answer<MemoryObject> {
    Ok(Reply::json(
        call.caller.memory_of(&call.node, call.query.user).await?.remember(call.body).await?,
    )
    .status(StatusCode::CREATED))
}

pub(super) async fn forget(call: Call) -> Answer<MemoryObject> {
    let library = call.library().await?;
    library.mark(&call.lesson(), LessonMark::Archived).await?;
    Ok(Reply::json(library.memory(&call.id).await?))
}

pub(super) async fn proposals(call: Call) -> Answer<Vec<ProposalObject>> {
    Ok(Reply::json(call.library().await?.proposals().await?))
}

pub(super) async fn decide(call: Call<Nothing, Verdict>) -> Answer<ProposalObject> {
    let library = call.library().await?;
    let proposal = library.proposal(&call.id).await?;
    library.decide(&proposal, call.body.accept).await?;
    Ok(Reply::json(proposal))
}

pub(super) async fn rate(call: Call<Nothing, NewRating>) -> Answer<RunObject> {
    Ok(Reply::json(call.caller.rate(&call.node, call.run().await?, call.body.rating).await?))
}

pub(super) async fn search(call: Call<Search>) -> Answer<Vec<HitObject>> {
    Ok(Reply::json(
        call.node
            .log()
            .search(&call.query.q, &call.caller.scope(), None, page_size(call.query.limit, 20)?)
            .await?,
    ))
}

pub(super) async fn graph(call: Call<View>) -> Answer<GraphObject> {
    let View { at, around, depth } = &call.query;
    Ok(Reply::json(
        call.library()
            .await?
            .graph(*at, around.as_deref().map(|node| (node, depth.unwrap_or(1))))
            .await?,
    ))
}

pub(super) async fn graph_stats(call: Call<AtTime>) -> Answer<GraphStats> {
    Ok(Reply::json(call.library().await?.graph_stats(call.query.at).await?))
}

pub(super) async fn why(call: Call<AtTime>) -> Answer<Evidence> {
    Ok(Reply::json(call.library().await?.why(&call.id, call.query.at).await?))
}
