//! Proving what has happened, trying other rules on it, and erasing it.

use async_trait::async_trait;
use kiroku_api::wire::{Document, JSON, JSON_LINES, Page};
use kiroku_api::{
    Audit, ExportQuery, ForgetQuery, Guard as _, OtherRun, RequestQuery, SignedHeads, SigningKey,
    ToVerify,
};
use kiroku_runtime::Forgettable;
use kiroku_schemas::UserId;
use kiroku_schemas::access::Action;
use kiroku_schemas::api::{Replay, Verification};
use kiroku_schemas::audit::{
    AuditEntry, AuditQuery, Backtest, Erasure, ExportFormat, NewBacktest, NewRecall, Recall,
    RunDiff,
};
use kiroku_schemas::text::clip;

use crate::service::page_size;
use crate::{Error, Result, Service};

#[async_trait]
impl Audit for Service {
    async fn audit(&self, mut query: AuditQuery) -> Result<Page<AuditEntry>> {
        if let Some(actor) = query.actor.as_mut().filter(|it| !it.contains('\0')) {
            *actor = self.log().user_known_as(UserId(actor.clone())).await?.0;
        }
        if let Some(run) = &mut query.run {
            self.settle_last(run).await?;
        }
        let runs_of = Some(self.scope()).filter(|_| !self.principal.may(Action::Administer));
        let (entries, next) =
            self.log().audit(runs_of, &query, page_size(query.limit, 100)?).await?;
        Ok(Page::new(entries, "after", next))
    }

    async fn run_request(
        &self,
        run: String,
        RequestQuery { at, number }: RequestQuery,
    ) -> Result<Document> {
        let run = self.find(&run).await?;
        let body = match (number, at) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("give `at` or `number`, and not both"));
            }
            (Some(number), None) => self.log().request(run, number.get()).await?,
            (None, at) => self.log().request_at(run, at).await?,
        };
        Ok(Document::new(JSON, body))
    }

    async fn replay_run(&self, run: String) -> Result<Replay> {
        Ok(self.log().replay(self.find(&run).await?).await?)
    }

    async fn diff_runs(&self, run: String, OtherRun { with }: OtherRun) -> Result<RunDiff> {
        Ok(self.log().diff(self.find(&run).await?, self.find(&with).await?).await?)
    }

    async fn export_run(
        &self,
        run: String,
        ExportQuery { format, files }: ExportQuery,
    ) -> Result<Document> {
        let media_type = if format == ExportFormat::Markdown {
            "text/markdown; charset=utf-8"
        } else {
            JSON_LINES
        };
        let run = self.find(&run).await?;
        if files {
            self.require_say_in(run).await?;
        }
        Ok(Document::new(media_type, self.log().export(run, format, files).await?))
    }

    async fn verify(&self, ToVerify { run, heads }: ToVerify) -> Result<Verification> {
        self.require_if(
            run.is_none() || heads.is_some(),
            Action::Administer,
            "verify more than one run",
        )?;
        let only = match run {
            Some(name) => Some(self.find(&name).await?),
            None => None,
        };
        let Some(SignedHeads { file, seal, key }) = heads else {
            return Ok(self.log().verify(only).await?);
        };
        let key =
            key.map(|it| it.parse()).transpose().map_err(|why: String| Error::invalid(why))?;
        Ok(self.log().verify_against(only, (&file, &seal), key).await?)
    }

    async fn signed_heads(&self) -> Result<Document> {
        Ok(Document::new(JSON, self.log().signed_heads().await?))
    }

    async fn signing_key(&self) -> Result<SigningKey> {
        Ok(SigningKey {
            key: kiroku_runtime::SigningKey::of(&self.host.config.home)?.public().to_string(),
        })
    }

    async fn backtest(&self, mut new: NewBacktest) -> Result<Backtest> {
        for run in &mut new.runs {
            self.settle_last(run).await?;
        }
        Ok(self.log().backtest(&self.scope(), &new).await?)
    }

    async fn recall(&self, new: NewRecall) -> Result<Recall> {
        Ok(self.library().await?.recall(&new).await?)
    }

    async fn forget_run(&self, run: String, query: ForgetQuery) -> Result<Erasure> {
        self.forget(Forgettable::Run(self.find_to_change(&run).await?), query).await
    }

    async fn forget_user(&self, user: String, query: ForgetQuery) -> Result<Erasure> {
        let unknown = || Error::not_found(format!("there is no user `{}`", clip(&user, 80)));
        let owner = self.log().owner_of(self.user_named(UserId(user.clone())).await?).await?;
        let id = owner.user.clone().filter(|_| self.scope().covers(&owner)).ok_or_else(unknown)?;
        self.forget(Forgettable::User(id), query).await
    }

    async fn forget_stream(&self, stream: String, query: ForgetQuery) -> Result<Erasure> {
        self.forget(self.node().await?.forgettable_stream(&stream).await?, query).await
    }
}

impl Service {
    async fn forget(
        &self,
        what: Forgettable,
        ForgetQuery { lessons, dry_run }: ForgetQuery,
    ) -> Result<Erasure> {
        if lessons {
            self.require(Action::Administer, "erase skills, which all teams share")?;
        }
        let (node, actor) =
            (self.node().await?.clone(), (!dry_run).then(|| self.principal.actor.clone()));
        // A task of its own, so that a client that hangs up does not leave it half done.
        let work = tokio::spawn(async move { node.forget(&what, lessons, actor.as_ref()).await });
        let mut erasure = work.await.map_err(Error::internal)??;
        for run in std::mem::take(&mut erasure.witnesses) {
            let owner = self.log().store.owner(run).await?.unwrap_or_default();
            erasure.witnesses.extend(self.scope().covers(&owner).then_some(run));
        }
        // What has come of a skill that it has taught may be another team's.
        for stream in std::mem::take(&mut erasure.derived) {
            erasure
                .derived
                .extend(self.log().is_in_scope(&self.scope(), &stream).await?.then_some(stream));
        }
        Ok(erasure)
    }
}
