//! A turn that the caller stays for is queued on the server, and followed to its end.

use async_trait::async_trait;
use futures::TryStreamExt as _;
use kiroku_api::{
    Control, Error, EventQuery, Foreground, Job, Learning as _, NewAnswer, Result, Runs as _,
    Schedules as _, Wait, Workflows as _,
};
use kiroku_schemas::api::{Activity, ApprovalObject, RunObject};
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::live::{Output, Progress, Token, Until, Update};
use kiroku_schemas::requests::{Answer, NewFork, NewMessage, NewRun, NewWorkflowRun};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{RunId, Version};

use crate::Client;

#[async_trait]
impl Foreground for Client {
    async fn work(&self, job: Job, control: Control) -> Result<RunObject> {
        let sends_message = matches!(job, Job::Continue { .. });
        let before = self.start(job, &control).await?;
        let (id, name) = (before.id, before.id.to_string());
        let call_of = |it: &ApprovalObject| ToolCall {
            name: it.tool.clone(),
            arguments: it.arguments.clone(),
            ..ToolCall::default()
        };
        let open_calls = before
            .approvals
            .iter()
            .filter(|it| it.run == id)
            .map(|it| (it.call, call_of(it)))
            .collect();
        control.tell(Progress::Began { run: id, open_calls });

        let mut relay = Relay {
            control: &control,
            seen: before.version,
            said: None,
            skips_message: sends_message,
        };
        let follow = async {
            loop {
                let query = EventQuery { after: relay.seen, limit: None, until: Until::Stopped };
                let mut updates = self.follow_run(name.clone(), query).await?;
                while let Some(update) = updates.try_next().await? {
                    relay.pass_on(update);
                }
                // Someone else may have answered it meanwhile.
                let run = self.get_run(name.clone(), Wait::NO).await?;
                if run.has_stopped() {
                    return Ok(run);
                }
            }
        };
        let cancel = async {
            control.cancel.cancelled().await;
            let hint =
                format!("the run is not cancelled; `kiroku cancel {}` tries again", id.short());
            self.cancel_run(name.clone()).await.map_err(|error| error.hint(hint))?;
            std::future::pending().await
        };
        tokio::select! { outcome = follow => outcome, failed = cancel => failed }
    }

    // The server sees to all of these by itself.

    async fn attend(&self, _: RunId) -> Result<()> {
        Ok(())
    }

    async fn let_go(&self, _: RunId) -> Result<()> {
        Ok(())
    }

    async fn unfinished_runs(&self) -> Result<Vec<RunId>> {
        Ok(vec![])
    }
}

impl Client {
    /// Hands the job in, and returns its run as it was before that.
    async fn start(&self, job: Job, control: &Control) -> Result<RunObject> {
        let new = match job {
            Job::Run { new, .. } => {
                self.submit_run(NewRun { attended: true, ..new }, None, Wait::NO).await?.value
            }
            Job::Workflow(new) => {
                self.submit_workflow(NewWorkflowRun { attended: true, ..new }, None, Wait::NO)
                    .await?
                    .value
            }
            Job::Schedule(name, new) => self.run_schedule(name, new, Wait::NO).await?,
            Job::Review(run) => self.review_run(run).await?.value,
            Job::Fork { run, new } => {
                let fork =
                    self.fork_run(run, NewFork { attended: true, ..new }, Wait::NO).await?.value;
                fork.notes.into_iter().for_each(|note| control.tell(Progress::Note(note)));
                fork.run
            }
            Job::Continue { workspace: Some(_), .. } => {
                return Err(Error::invalid("a run on a server keeps its workspace there"));
            }
            Job::Continue { run, message, .. } => {
                let before = self.get_run(run, Wait::NO).await?;
                return self
                    .send_message(
                        before.id.to_string(),
                        NewMessage { attended: true, ..message },
                        None,
                        Wait::NO,
                    )
                    .await
                    .map(|_| before);
            }
            Job::Retry(run, new) => {
                let before = self.get_run(run, Wait::NO).await?;
                return self.retry_run(before.id.to_string(), new, Wait::NO).await.map(|_| before);
            }
            Job::Resume { run, unpark, answer } => {
                let before = self.get_run(run, Wait::NO).await?;
                if unpark && before.activity == Some(Activity::Parked) {
                    self.unpark_run(before.id.to_string()).await?;
                }
                if let Some((request, Answer { decision, text })) = answer {
                    match self
                        .answer(request.id, NewAnswer { decision: Some(decision), text }, Wait::NO)
                        .await
                    {
                        Err(late) if late.code == kiroku_api::ErrorCode::Conflict => {
                            control.tell(Progress::Warning(late.message))
                        }
                        answered => _ = answered?,
                    }
                }
                return Ok(before);
            }
            Job::QueuedReview(review) => return self.get_run(review, Wait::NO).await,
        };
        Ok(RunObject { version: Version(0), approvals: vec![], ..new })
    }
}

/// Tells the caller of a run's updates what a worker in its own process would.
struct Relay<'a> {
    control: &'a Control,
    seen: Version,
    /// The request whose reply is under way, and what has been passed on of that.
    said: Option<(Version, String)>,
    /// The caller's own is no news to them.
    skips_message: bool,
}

impl Relay<'_> {
    fn pass_on(&mut self, update: Update) {
        let event = match update {
            Update::Output(Output { call, text }) => {
                return self.control.tell(Progress::Output(call, text));
            }
            Update::Token(Token { request, offset, text }) => {
                self.said.take_if(|(earlier, _)| *earlier != request);
                let (_, said) = self.said.get_or_insert((request, String::new()));
                // After a gap, the rest comes with the whole reply.
                if let Some(news) =
                    said.len().checked_sub(offset).and_then(|known| text.get(known..))
                {
                    *said += news;
                    self.control.tell(Progress::Text(news.to_owned()));
                }
                return;
            }
            Update::Event(event) => event,
        };
        self.seen = event.version;
        let Ok(event) = RunEvent::decode(&event.payload()) else { return };
        match &event {
            RunEvent::MessageQueued { .. } if std::mem::take(&mut self.skips_message) => return,
            RunEvent::ModelFailed { facts, .. } if facts.purpose.is_step() => self.said = None,
            RunEvent::ModelReplied { facts, content: Some(reply) } if facts.purpose.is_step() => {
                let (_, said) = self.said.take().unwrap_or_default();
                self.control.tell(Progress::Text(
                    reply.text.strip_prefix(&said).unwrap_or_default().to_owned(),
                ));
            }
            _ => {}
        }
        self.control.tell(Progress::Committed(event.into()));
    }
}
