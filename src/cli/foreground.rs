//! What `run` and `resume` share: showing a run as it goes, Ctrl-C, and the report at its end.

use std::io::{self, IsTerminal as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};

use kiroku_runtime::{ApprovalId, Control, Error, Node, Resumption};
use kiroku_schemas::RunId;
use kiroku_schemas::api::{Activity, RunObject};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::asking;
use super::exit::{Failure, Status};
use super::output::{self, Format, inert};
use super::view::{self, Live};

pub(super) struct Foreground {
    format: Format,
    quiet: bool,
    cancel: CancellationToken,
}

impl Foreground {
    /// From here on Ctrl-C cancels the turn, and a second one leaves at once.
    pub(super) fn new(format: Format, quiet: bool) -> io::Result<Self> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let cancel = CancellationToken::new();
        tokio::spawn({
            let cancel = cancel.clone();
            async move {
                interrupts.recv().await;
                cancel.cancel();
                interrupts.recv().await;
                std::process::exit(Status::Cancelled.code().into());
            }
        });
        Ok(Self { format, quiet, cancel })
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Shows the work as it goes, asks in place what a person at the terminal can answer, and then
    /// reports. It prints the answer, unless the result is to be JSON.
    pub(super) async fn follow(
        &self,
        node: &Node,
        work: impl AsyncFnOnce(Control) -> Result<RunObject, Error>,
    ) -> Result<RunObject, Failure> {
        let (mut run, mut shown) = self.show(work).await?;
        while let Some(approval) = run
            .approvals
            .first()
            .filter(|_| run.activity == Some(Activity::Asking) && asking::is_possible())
        {
            let id = run.id;
            (run, shown) =
                match self.cancel.run_until_cancelled(asking::ask(approval.clone())).await {
                    Some(Some(answer)) => {
                        let resumption = Resumption {
                            unpark: false,
                            answer: Some((
                                ApprovalId { run: approval.run, call: approval.call },
                                answer,
                            )),
                        };
                        self.show(async |control| node.resume(id, resumption, control).await)
                            .await?
                    }
                    Some(None) => break,
                    None => (node.cancel(id, node.config().user()).await?, false),
                };
        }
        if let Some(answer) = run.answer.as_ref().filter(|_| self.format == Format::Text && !shown)
        {
            match output::print(inert(answer)) {
                // The exit status is the run's, whether or not anyone reads the answer.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                printed => printed?,
            }
        }
        if let Some(review) = run.reviews.last()
            && node.log().run(*review).await?.activity == Some(Activity::Queued)
            && let Err(error) = detach_worker(*review)
        {
            output::note(format!(
                "the review {} is left for `kiroku serve`: {error}",
                review.short()
            ));
        }
        if let Some(error) = &run.error {
            output::complain(error, view::next_step(&run).as_deref());
        }
        if !self.quiet || !run.approvals.is_empty() {
            output::note(view::outcome(&run));
        }
        Ok(run)
    }

    /// Follows one run, and prints it if the result is to be JSON.
    pub(super) async fn finish(
        &self,
        node: &Node,
        work: impl AsyncFnOnce(Control) -> Result<RunObject, Error>,
    ) -> Result<Status, Failure> {
        let run = self.follow(node, work).await?;
        self.format.print(&run, |_| String::new())?;
        Ok(Status::of(&run))
    }

    /// Also returns whether the answer has been streamed to standard output.
    async fn show(
        &self,
        work: impl AsyncFnOnce(Control) -> Result<RunObject, Error>,
    ) -> Result<(RunObject, bool), Error> {
        // A pipe gets the answer alone, and not the text of steps and failed attempts before it.
        let streams_answer =
            self.format == Format::Text && !self.quiet && io::stdout().is_terminal();
        let (sender, news) = mpsc::channel();
        // On a thread of its own, so that a slow reader never slows the run.
        let printer = tokio::task::spawn_blocking(move || {
            let mut live = Live::new(streams_answer);
            news.iter().map_while(|progress| progress).for_each(|progress| live.show(progress));
            live.finish()
        });
        let observer = sender.clone();
        let observer = (!self.quiet)
            .then(|| Arc::new(move |progress| drop(observer.send(Some(progress)))) as _);
        let is_attended = asking::is_possible();
        let outcome = work(Control { cancel: self.cancel.clone(), is_attended, observer }).await;
        drop(sender.send(None));
        let newest_text = printer.await.unwrap_or_default();
        let run = outcome?;
        let shown = streams_answer && newest_text == run.answer;
        Ok((run, shown))
    }
}

/// It holds none of this process's pipes, and is out of reach of its terminal's signals.
fn detach_worker(review: RunId) -> io::Result<()> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.args(["learn", "--queued", &review.to_string()]).process_group(0);
    worker.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}
