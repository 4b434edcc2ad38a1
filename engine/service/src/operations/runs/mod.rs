//! Runs.

mod approvals;
mod events;

use async_trait::async_trait;
use futures::StreamExt as _;
use kiroku_api::wire::{Made, Page, Updates};
use kiroku_api::{
    ApprovalQuery, AtVersion, BulkOutcome, EventQuery, NewAnswer, NewRating, PageQuery, RunHistory,
    RunQuery, Runs, Timeline, UsageQuery, Wait,
};
use kiroku_schemas::access::{Action, Scope};
use kiroku_schemas::api::{ApprovalObject, EventObject, RunObject, RunStatus, UsageObject};
use kiroku_schemas::audit::ForkObject;
use kiroku_schemas::board::CardObject;
use kiroku_schemas::requests::{NewFork, NewMessage, NewRetry, NewRun};
use kiroku_schemas::{Day, RunId, TeamId};
use kiroku_store::RunFilter;

use crate::service::{now, page_size};
use crate::{Error, Result, Service};

/// Their writes share a commit.
const CANCELS_AT_ONCE: usize = 64;

#[async_trait]
impl Runs for Service {
    async fn submit_run(
        &self,
        new: NewRun,
        key: Option<String>,
        wait: Wait,
    ) -> Result<Made<RunObject>> {
        let (node, by) = (self.node().await?, &self.principal);
        self.require_workspace(new.workspace.as_deref())?;
        self.require_may_deliver(&new.deliver, new.secret_env.is_some())?;
        node.require_rights(by, by.team.as_ref(), &new.first_message())?;
        if new.model.is_none() && self.host.is_worker {
            node.default_model(by.team.as_ref())?;
        }
        self.wait_for_new(node.submit(&new, key.as_deref(), by).await?, &wait).await
    }

    async fn list_runs(&self, query: RunQuery) -> Result<Page<RunObject>> {
        let limit = query.limit;
        self.page_of_runs(&self.filter(query).await?, limit).await
    }

    async fn get_run(&self, run: String, wait: Wait) -> Result<RunObject> {
        self.wait(self.log().run(self.find(&run).await?).await?, &wait).await
    }

    async fn send_message(
        &self,
        run: String,
        message: NewMessage,
        key: Option<String>,
        wait: Wait,
    ) -> Result<RunObject> {
        let (run, node) = (self.find_to_direct(&run).await?, self.node().await?);
        let owner = self.log().store.owner(run).await?.unwrap_or_default();
        node.require_rights(&self.principal, owner.team.as_ref(), &message)?;
        self.wait(node.send(run, &message, key.as_deref(), &self.principal).await?, &wait).await
    }

    async fn cancel_run(&self, run: String) -> Result<RunObject> {
        self.cancel(self.find_to_change(&run).await?).await
    }

    async fn cancel_runs(&self, query: RunQuery) -> Result<BulkOutcome> {
        let limit = query.limit.unwrap_or(u32::MAX);
        let filter = RunFilter { unfinished: true, top_level: true, ..self.filter(query).await? };
        // Newest first, so that no place that comes free goes to one that is about to be cancelled.
        let runs = futures::stream::iter(self.log().store.runs(&filter, limit).await?);
        let mut outcomes =
            runs.map(|run| async move { (run, self.cancel(run).await) }).buffered(CANCELS_AT_ONCE);
        let mut cancelled = BulkOutcome::default();
        while let Some((run, outcome)) = outcomes.next().await {
            cancelled.add(run, outcome);
        }
        Ok(cancelled)
    }

    async fn retry_run(&self, run: String, new: NewRetry, wait: Wait) -> Result<RunObject> {
        self.wait(self.retry(self.find_to_change(&run).await?, &new).await?, &wait).await
    }

    async fn retry_runs(&self, query: RunQuery) -> Result<BulkOutcome> {
        let (limit, status) =
            (query.limit.unwrap_or(u32::MAX), query.status.unwrap_or(RunStatus::Failed));
        if !matches!(status, RunStatus::Failed | RunStatus::Cancelled) {
            return Err(Error::invalid(format!(
                "a run that is {status} cannot be retried; ask for failed or cancelled ones"
            )));
        }
        let query = RunQuery { status: Some(status), top_level: true, ..query };
        let runs = self.log().store.runs(&self.filter(query).await?, limit).await?;
        let mut outcome = BulkOutcome::default();
        // Oldest first, so that one which follows another finds that queued.
        for run in runs.into_iter().rev() {
            outcome.add(run, self.retry(run, &NewRetry::default()).await);
        }
        Ok(outcome)
    }

    async fn unpark_run(&self, run: String) -> Result<RunObject> {
        let run = self.find_to_direct(&run).await?;
        self.node().await?.unpark(run, &self.principal.actor).await?;
        Ok(self.log().run(run).await?)
    }

    async fn fork_run(&self, run: String, new: NewFork, wait: Wait) -> Result<Made<ForkObject>> {
        let run = self.find_to_direct(&run).await?;
        // A fork has its parent's user, and so that user's memory.
        self.require_own(run, "fork another user's run").await?;
        self.require_workspace(new.workspace.as_deref())?;
        let asked =
            NewMessage { model: new.model.clone(), network: new.network, ..NewMessage::default() };
        let (node, by) = (self.node().await?, &self.principal);
        node.require_rights(by, by.team.as_ref(), &asked)?;
        let mut fork = node.fork(run, &new, &by.actor, false).await?;
        let notes = std::mem::take(&mut fork.notes);
        let run = self.wait(fork.queue().await?, &wait).await?;
        Ok(Made { value: ForkObject { run, notes }, is_new: !wait.wait })
    }

    async fn rate_run(&self, run: String, NewRating { rating }: NewRating) -> Result<RunObject> {
        let run = self.find_to_change(&run).await?;
        self.require_own(run, "rate another user's run").await?;
        Ok(self.node().await?.rate(run, rating, self.principal.actor.clone()).await?)
    }

    async fn run_events(&self, run: String, query: EventQuery) -> Result<Page<EventObject>> {
        let (run, size) = (self.find(&run).await?, page_size(query.limit, 1000)?);
        let events = self.events(run, query.after, size).await?;
        let next = events.last().map(|it| it.version).filter(|_| events.len() == size as usize);
        Ok(Page::new(events, "after", next))
    }

    async fn follow_run(&self, run: String, query: EventQuery) -> Result<Updates> {
        let run = self.find(&run).await?;
        Ok(self.updates(self.node().await?.follow(run, query.after, query.until)))
    }

    async fn run_timeline(&self, run: String, query: EventQuery) -> Result<Timeline> {
        let (run, size) = (self.find(&run).await?, page_size(query.limit, 1000)?);
        let (beats, version) = self.log().timeline(run, query.after, size).await?;
        Ok(Timeline { beats, version })
    }

    async fn run_history(&self, run: String, AtVersion { at }: AtVersion) -> Result<RunHistory> {
        self.history(self.find(&run).await?, at).await
    }

    async fn all_events(&self, query: PageQuery) -> Result<Page<EventObject>> {
        self.feed(query.after.as_deref(), page_size(query.limit, 1000)?).await
    }

    async fn list_approvals(
        &self,
        ApprovalQuery { before, limit }: ApprovalQuery,
    ) -> Result<Page<ApprovalObject>> {
        let filter =
            RunFilter { scope: self.scope(), asking: true, before, ..RunFilter::default() };
        let Page { items, next, skipped } = self.page_of_runs(&filter, limit).await?;
        Ok(Page { items: items.into_iter().flat_map(|run| run.approvals).collect(), next, skipped })
    }

    async fn answer(&self, request: String, answer: NewAnswer, wait: Wait) -> Result<RunObject> {
        self.wait(self.answer_request(&request, answer).await?, &wait).await
    }

    async fn board(&self) -> Result<Vec<CardObject>> {
        Ok(self.log().board(&self.scope()).await?)
    }

    async fn usage(&self, UsageQuery { by, days }: UsageQuery) -> Result<Vec<UsageObject>> {
        let keys = by.as_deref().unwrap_or("day,model").split(',').filter(|it| *it != "total");
        let by: Vec<_> = (keys.map(str::parse).collect::<std::result::Result<_, _>>())
            .map_err(|why| Error::invalid(format!("in `by`, {why}")))?;
        let first = days.map_or(i64::MIN, |days| Day::from(now()).0 + 1 - i64::from(days.get()));
        Ok(self.log().store.usage(&by, Day(first), &self.scope()).await?)
    }
}

impl Service {
    async fn filter(&self, query: RunQuery) -> Result<RunFilter> {
        let RunQuery {
            status,
            top_level,
            user,
            team,
            workflow,
            schedule,
            label,
            since,
            until,
            before,
            limit: _,
        } = query;
        let mut names = team.iter().map(|it| &it.0).chain(&workflow).chain(&schedule);
        if names.any(|it| it.contains('\0')) {
            return Err(Error::invalid("a name has no NUL in it"));
        }
        let (team, schedule) = match schedule.as_ref().and_then(|id| id.split_once('/')) {
            Some((own, name)) => (Some(TeamId(own.to_owned())), Some(name.to_owned())),
            None => (team, schedule),
        };
        let whose = match (user, team) {
            (Some(user), _) if user.0 != "owner" && !user.0.contains(':') => {
                return Err(Error::invalid(
                    "a user is named like token:NAME or telegram:12345, or is `owner`",
                ));
            }
            (Some(_), Some(_)) => {
                return Err(Error::invalid("name a user or a team, and not both"));
            }
            (Some(user), None) => Scope::User(self.user_named(user).await?),
            (None, team) => team.map_or(Scope::Everyone, Scope::Team),
        };
        let scope = self.scope();
        Ok(RunFilter {
            scope,
            whose,
            status,
            top_level,
            workflow,
            schedule,
            labels: label,
            since,
            until,
            before,
            ..RunFilter::default()
        })
    }

    async fn page_of_runs(
        &self,
        filter: &RunFilter,
        limit: Option<u32>,
    ) -> Result<Page<RunObject>> {
        let size = page_size(limit, 100)?;
        let mut runs = self.log().list(filter, size + 1).await?;
        let has_more = runs.len() > size as usize && runs.pop().is_some();
        let next = runs.last().map(|run| run.id).filter(|_| has_more);
        Ok(Page::new(runs, "before", next))
    }

    async fn cancel(&self, run: RunId) -> Result<RunObject> {
        let node = self.node().await?;
        // A team can always stop what is spending its money.
        if self.principal.team.is_none() || !self.principal.may(Action::Manage) {
            node.require_say_in(&self.principal, run).await?;
        }
        Ok(node.cancel(run, self.principal.actor.clone()).await?)
    }
}

impl Service {
    async fn retry(&self, run: RunId, new: &NewRetry) -> Result<RunObject> {
        self.require_say_in(run).await?;
        let (node, by) = (self.node().await?, &self.principal);
        let (retry, owner) =
            (node.plan_retry(run, new, by).await?, self.log().store.owner(run).await?);
        self.require_if(retry.is_of_workflow(), Action::Manage, "retry a workflow")?;
        let team = owner.and_then(|it| it.team);
        retry.asks_for().try_for_each(|asked| node.require_rights(by, team.as_ref(), &asked))?;
        Ok(node.submit_retry(retry, &by.actor).await?)
    }
}
