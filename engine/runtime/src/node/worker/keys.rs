//! Taking a concurrency key. Each request is also an event of the key's own stream, so of two that are
//! decided on the same view of the line, one commits and the other looks again.

use kiroku_core::{Input, Line, decide};
use kiroku_schemas::envelope::{Actor, NewEvent};
use kiroku_schemas::events::{KeyUsed, RunEvent, ServiceEvent, StopReason};
use kiroku_schemas::{RunId, StreamId};
use kiroku_store::Append;

use super::{Worker, WorkerMode};
use crate::log::digest_within;
use crate::node::POLL;
use crate::node::delivery::RunCommand;
use crate::{Error, clock};

impl Worker {
    /// Returns whether to go on.
    pub(super) async fn ask_for_key(&mut self) -> Result<bool, Error> {
        self.journal.commit().await?;
        let (id, run, store) =
            (self.journal.id(), self.journal.run(), &self.journal.engine.log.store);
        let Some((key, rules, _)) = run.concurrency_key() else { return Ok(true) };
        let key = digest_within(run.origin.team.as_ref(), &[key]);
        let stream = StreamId(format!("concurrency:{key}"));
        let head = store.head(&stream).await?;
        let [holders, earlier, later] = store.line_for(key, id, rules.limit.get()).await?;
        if let Some(above) = self.ancestor_among(&holders).await? {
            let error = format!(
                "run {}, of which it is a step, has the same concurrency key, so it would wait for ever; give them different keys",
                above.short()
            );
            return self
                .journal
                .record(Input::Drop { reason: StopReason::SetupFailed, error })
                .map(|()| true);
        }
        let line = Line { holders, earlier, later };
        let replaced = match decide(run, Input::AskForKey(line.clone()), clock::moment()).as_deref()
        {
            Ok([]) => return self.wait_for_key().await,
            Ok([RunEvent::KeyAwaited { .. }]) => run.runs_to_replace(&line),
            _ => &[],
        };
        let payload = ServiceEvent::KeyRequested { facts: KeyUsed { run: id } }.encode()?;
        let append = Append {
            posts: replaced
                .iter()
                .map(|it| RunCommand::Cancel.post_to(*it))
                .collect::<Result<_, _>>()?,
            ..Append::new(
                stream,
                head,
                vec![NewEvent { time: clock::now(), actor: Actor::Engine, cause: None, payload }],
            )
        };
        self.journal.commit_together(Input::AskForKey(line), vec![append]).await.map(|_| true)
    }

    /// A server lets go of the run, and claims it again when its turn has come.
    pub(super) async fn wait_for_key(&mut self) -> Result<bool, Error> {
        let stays = self.mode == WorkerMode::Foreground && self.journal.run().lacks_its_key();
        if stays {
            self.meanwhile(tokio::time::sleep(POLL)).await?;
        }
        Ok(stays)
    }

    async fn ancestor_among(&self, runs: &[RunId]) -> Result<Option<RunId>, Error> {
        let mut above = self.journal.run().origin.lineage.filter(|_| !runs.is_empty());
        while let Some(parent) = above.map(|it| it.parent) {
            if runs.contains(&parent) {
                return Ok(Some(parent));
            }
            above = self.journal.engine.log.fold(parent).await?.run.origin.lineage;
        }
        Ok(None)
    }
}
