//! Skills, memories, proposals, search and the graph.

use async_trait::async_trait;
use kiroku_api::wire::Made;
use kiroku_api::{
    AtTime, Changes, DiffQuery, GraphQuery, Guard as _, Learning, LessonChange, MemoryQuery,
    NewSkills, NewText, NewsQuery, SearchQuery, SkillQuery, Unlearned, Verdict, Whose,
};
use kiroku_schemas::access::{Action, Denial, Resource, Scope, authorize};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{Hold, LessonMark};
use kiroku_schemas::learning::{
    Evidence, GraphObject, GraphStats, HitObject, Installed, MemoryObject, NewMemory, News,
    OutcomeObject, ProposalObject, RevisionObject, SkillObject,
};
use kiroku_schemas::text::clip;
use kiroku_schemas::trials::{DraftObject, NewImprovement, NewTrial, TrialObject};
use kiroku_schemas::{LessonId, UserId};

use crate::service::page_size;
use crate::{Error, Result, Service};

#[async_trait]
impl Learning for Service {
    async fn list_skills(&self, query: SkillQuery) -> Result<Vec<SkillObject>> {
        Ok(self.library().await?.skills(query.workspace.as_deref()).await?)
    }

    async fn install_skills(
        &self,
        NewSkills { source, only }: NewSkills,
    ) -> Result<Vec<Installed>> {
        Ok(self.library().await?.install(&source, &only).await?)
    }

    async fn get_skill(&self, name: String, query: SkillQuery) -> Result<SkillObject> {
        Ok(self.library().await?.skill(&name, query.revision, query.workspace.as_deref()).await?)
    }

    async fn change_skill(
        &self,
        name: String,
        change: LessonChange,
    ) -> Result<Vec<RevisionObject>> {
        self.change_lesson(&LessonId::skill(&name), change).await
    }

    async fn skill_history(&self, name: String) -> Result<Vec<RevisionObject>> {
        Ok(self.library().await?.history(&LessonId::skill(&name)).await?)
    }

    async fn skill_diff(&self, name: String, query: DiffQuery) -> Result<Changes> {
        self.lesson_diff(&LessonId::skill(&name), query).await
    }

    async fn skill_outcomes(&self, name: String) -> Result<Vec<OutcomeObject>> {
        Ok(self.library().await?.outcomes(Some(&name)).await?)
    }

    async fn all_outcomes(&self) -> Result<Vec<OutcomeObject>> {
        Ok(self.library().await?.outcomes(None).await?)
    }

    async fn try_skill(&self, name: String, new: NewTrial) -> Result<TrialObject> {
        Ok(Box::pin(self.node().await?.engine.try_skill(&name, &new, &self.principal)).await?)
    }

    async fn improve_skill(&self, name: String, new: NewImprovement) -> Result<Vec<DraftObject>> {
        self.require(Action::Approve, "keep a revision that a model has written")?;
        Ok(Box::pin(self.node().await?.engine.improve_skill(&name, &new, &self.principal)).await?)
    }

    async fn curate_skills(&self) -> Result<Vec<String>> {
        Ok(self.library().await?.curate().await?)
    }

    async fn list_memories(
        &self,
        MemoryQuery { user, all }: MemoryQuery,
    ) -> Result<Vec<MemoryObject>> {
        let scope = match user {
            None if all => self.principal.memory_scope(),
            user => Scope::User(self.memory_owner(user).await?),
        };
        Ok(self.library().await?.memories(&scope, all).await?)
    }

    async fn add_memory(
        &self,
        new: NewMemory,
        Whose { user }: Whose,
    ) -> Result<Made<MemoryObject>> {
        let mut user = self.memory_owner(user).await?;
        if let Some(user) = &mut user {
            *user = self.log().enrol(user).await?;
        }
        Ok(Made { value: self.library().await?.remember(user, new).await?, is_new: true })
    }

    async fn edit_memory(&self, id: String, NewText { text }: NewText) -> Result<MemoryObject> {
        Ok(self.library().await?.reword(&id, &text).await?)
    }

    async fn change_memory(&self, id: String, change: LessonChange) -> Result<Vec<RevisionObject>> {
        self.change_lesson(&LessonId::memory(&id), change).await
    }

    async fn remove_memory(&self, id: String) -> Result<MemoryObject> {
        let library = self.library().await?;
        library.mark(&LessonId::memory(&id), LessonMark::Archived).await?;
        Ok(library.memory(&id).await?)
    }

    async fn memory_history(&self, id: String) -> Result<Vec<RevisionObject>> {
        Ok(self.library().await?.history(&LessonId::memory(&id)).await?)
    }

    async fn memory_diff(&self, id: String, query: DiffQuery) -> Result<Changes> {
        self.lesson_diff(&LessonId::memory(&id), query).await
    }

    async fn learning_news(&self, NewsQuery { before_run }: NewsQuery) -> Result<News> {
        let run = match before_run {
            Some(name) => Some(self.find(&name).await?),
            None => None,
        };
        Ok(self.library().await?.news(run).await?)
    }

    async fn list_proposals(&self) -> Result<Vec<ProposalObject>> {
        Ok(self.library().await?.proposals().await?)
    }

    async fn get_proposal(&self, id: String) -> Result<ProposalObject> {
        Ok(self.library().await?.proposal(&id).await?)
    }

    async fn decide_proposal(
        &self,
        id: String,
        Verdict { accept }: Verdict,
    ) -> Result<ProposalObject> {
        let library = self.library().await?;
        let proposal = library.proposal(&id).await?;
        self.require_if(accept, Action::Approve, "accept a proposal")?;
        self.require_if(
            accept && proposal.lesson.is_skill(),
            Action::Administer,
            "change a skill, which all teams share",
        )?;
        match proposal.hold {
            Hold::Distilled => {
                self.node()
                    .await?
                    .decide_distillation(
                        proposal.lesson.name(),
                        &proposal.id,
                        accept,
                        &self.principal,
                    )
                    .await?
            }
            _ => library.decide(&proposal, accept).await?,
        }
        Ok(proposal)
    }

    async fn reopen_proposal(&self, id: String) -> Result<ProposalObject> {
        Ok(self.library().await?.reopen(&id).await?)
    }

    async fn review_run(&self, run: String) -> Result<Made<RunObject>> {
        let run = self.find_to_direct(&run).await?;
        // A review writes to the memory of the run's user.
        self.require_own(run, "review another user's run").await?;
        let review = self.node().await?.start_review(run, None).await?;
        Ok(Made { value: self.log().run(review).await?, is_new: true })
    }

    async fn unlearn_run(&self, run: String) -> Result<Vec<Unlearned>> {
        let outcomes = self.library().await?.unlearn(self.find_to_change(&run).await?).await?;
        Ok(outcomes.into_iter().map(|(lesson, error)| Unlearned { lesson, error }).collect())
    }

    async fn search(&self, SearchQuery { q, user, limit }: SearchQuery) -> Result<Vec<HitObject>> {
        let (mut memories, mut runs) = (Some(self.principal.memory_scope()), self.scope());
        if let Some(user) = user {
            let owner = self.log().owner_of(self.user_named(user).await?).await?;
            if !runs.covers(&owner) {
                return Ok(vec![]);
            }
            runs = Scope::User(owner.user.clone());
            memories = memories.filter(|it| it.covers(&owner)).map(|_| runs.clone());
        }
        Ok(self.log().search(&q, (memories.as_ref(), &runs), None, page_size(limit, 20)?).await?)
    }

    async fn graph(&self, GraphQuery { at, around, depth }: GraphQuery) -> Result<GraphObject> {
        let centre = self.graph_node(around.clone().unwrap_or_default()).await?;
        Ok(self
            .library()
            .await?
            .graph(at, around.map(|_| (centre.as_str(), depth.unwrap_or(1))))
            .await?)
    }

    async fn graph_stats(&self, AtTime { at }: AtTime) -> Result<GraphStats> {
        Ok(self.library().await?.graph_stats(at).await?)
    }

    async fn graph_evidence(&self, node: String, AtTime { at }: AtTime) -> Result<Evidence> {
        Ok(self.library().await?.why(&self.graph_node(node).await?, at).await?)
    }
}

impl Service {
    /// The caller, unless they name another user whose memory they may reach.
    async fn memory_owner(&self, named: Option<UserId>) -> Result<Option<UserId>> {
        let Some(named) = named else { return Ok(self.principal.actor.user()) };
        let owner = self.log().owner_of(self.user_named(named.clone()).await?).await?;
        if authorize(&self.principal, Action::Read, Resource::Memory(&owner)) == Err(Denial::Hidden)
        {
            self.require(Action::Manage, "reach another user's memory")?;
            return Err(Error::not_found(format!("the team has no user `{}`", clip(&named.0, 80))));
        }
        Ok(owner.user)
    }

    async fn graph_node(&self, mut name: String) -> Result<String> {
        self.settle_last(&mut name).await.map(|()| name)
    }

    async fn lesson_diff(
        &self,
        id: &LessonId,
        DiffQuery { revision, from }: DiffQuery,
    ) -> Result<Changes> {
        Ok(Changes { diff: self.library().await?.diff(id, from, revision).await? })
    }

    async fn change_lesson(
        &self,
        id: &LessonId,
        change: LessonChange,
    ) -> Result<Vec<RevisionObject>> {
        let (library, LessonChange { revert_to, revert, reason, mark }) =
            (self.library().await?, change);
        Ok(match (revert || revert_to.is_some(), mark) {
            (true, None) => library.revert(id, revert_to, reason.as_deref()).await?,
            (false, Some(mark)) => library.mark(id, mark).await?,
            _ => return Err(Error::invalid("give either `revert_to` or `mark`")),
        })
    }
}
