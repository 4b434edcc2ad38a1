//! What `run` and `resume` share: showing a run as it goes, Ctrl-C, and the report at its end.

use kiroku_schemas::events::RunEvent;
use std::fs::File;
use std::io::{self, IsTerminal as _};
use std::os::fd::{AsFd as _, BorrowedFd};
use std::os::unix::fs::{FileTypeExt as _, MetadataExt as _};
use std::os::unix::process::CommandExt as _;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use kiroku_api::{ChangesQuery, Control, Error, Job, Wait};
use kiroku_schemas::RunId;
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::files::count_changes;
use kiroku_schemas::live::Progress;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::asking;
use super::connection::Connection;
use super::exit::{Failure, Status};
use super::output::{self, DIM, Format, escape_for_terminal, paint};
use super::view::{self, Live, TextOutput};

const MAX_SUMMARISED: usize = 20;

pub(super) struct Foreground {
    format: Format,
    quiet: bool,
    cancel: CancellationToken,
    second_cancel: Arc<SecondCancel>,
}

/// For a workflow that cleans up after the first.
#[derive(Default)]
struct SecondCancel {
    run: OnceLock<RunId>,
    is_wanted: AtomicBool,
    has_come: CancellationToken,
}

impl Foreground {
    /// From here on Ctrl-C cancels the turn, and the next leaves at once, or else stops a workflow's cleanup.
    pub(super) fn new(format: Format, quiet: bool) -> io::Result<Self> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let (cancel, second_cancel) = (CancellationToken::new(), Arc::new(SecondCancel::default()));
        tokio::spawn({
            let (cancel, second) = (cancel.clone(), second_cancel.clone());
            async move {
                interrupts.recv().await;
                cancel.cancel();
                interrupts.recv().await;
                if second.is_wanted.load(Ordering::Relaxed) {
                    second.has_come.cancel();
                    interrupts.recv().await;
                }
                std::process::exit(Status::Cancelled.code().into());
            }
        });
        Ok(Self { format, quiet, cancel, second_cancel })
    }

    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.cancel.run_until_cancelled(work).await
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Shows the work as it goes, asks in place what a person at the terminal can answer, and then
    /// reports. It prints the answer, unless the result is to be JSON.
    pub(super) async fn follow(&self, api: &Connection, job: Job) -> Result<RunObject, Failure> {
        let (mut run, mut shown) = self.show(api, job).await?;
        while let Some(approval) =
            run.approvals.first().filter(|_| run.activity == Some(Activity::Asking))
        {
            if api.is_for_an_admin(approval).await? || !asking::is_possible() {
                break;
            }
            let id = run.id.to_string();
            (run, shown) =
                match self.cancel.run_until_cancelled(asking::ask(approval.clone())).await {
                    Some(Some(answer)) => {
                        self.show(
                            api,
                            Job::Resume {
                                run: id,
                                unpark: false,
                                answer: Some((approval.clone(), answer)),
                            },
                        )
                        .await?
                    }
                    Some(None) => break,
                    None => (api.cancel_run(id).await?, false),
                };
        }
        if let Some(answer) = run.answer.as_ref().filter(|_| self.format == Format::Text && !shown)
        {
            match output::print(escape_for_terminal(answer)) {
                // The exit status is the run's, whether or not anyone reads the answer.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                printed => printed?,
            }
        }
        if let Some(review) = run.reviews.last().filter(|_| api.host().is_some())
            && api.get_run(review.to_string(), Wait::NO).await?.activity == Some(Activity::Queued)
            && let Err(error) = detach_worker(*review)
        {
            output::note(format!(
                "the review {} is left for `kiroku serve`: {error}",
                review.short()
            ));
        }
        if api.host().is_some() {
            // There may be no server to send them.
            let deliveries = api.send_deliveries(run.id.to_string()).await?;
            let shown = deliveries.iter().filter(|it| !self.quiet || it.error.is_some());
            shown.for_each(|it| output::note(view::schedules::delivery(it)));
        }
        if let Some(error) = &run.error {
            output::complain(error, view::next_step(&run).as_deref());
        }
        if !self.quiet {
            summarise_changes(api, &run).await;
        }
        if !self.quiet || !run.approvals.is_empty() {
            output::note(view::outcome(&run));
        }
        // A conversation is told once, and not after each turn.
        if !self.quiet
            && run.turns == 1
            && let Ok(news) = api
                .learning_news(kiroku_api::NewsQuery { before_run: Some(run.id.to_string()) })
                .await
        {
            view::lessons::news(&news).into_iter().for_each(output::note);
        }
        Ok(run)
    }

    /// Follows one run, and prints it if the result is to be JSON.
    pub(super) async fn finish(&self, api: &Connection, job: Job) -> Result<Status, Failure> {
        let run = self.follow(api, job).await?;
        self.format.print(&run, |_| String::new())?;
        Ok(Status::of(&run))
    }

    /// Also returns whether the answer has been streamed to standard output.
    async fn show(&self, api: &Connection, job: Job) -> Result<(RunObject, bool), Error> {
        // A pipe gets the answer alone, and not the text of steps and failed attempts before it.
        let text_output = match self.format == Format::Text && !self.quiet {
            true if io::stdout().is_terminal() => TextOutput::Stdout,
            true if may_outputs_meet() => TextOutput::StderrUnlessFinal,
            _ => TextOutput::Stderr,
        };
        let (sender, news) = mpsc::channel();
        // On a thread of its own, so that a slow reader never slows the run.
        let printer = tokio::task::spawn_blocking(move || {
            let mut live = Live::new(text_output);
            news.iter().map_while(|progress| progress).for_each(|progress| live.show(progress));
            live.finish()
        });
        let (observer, quiet, second) = (sender.clone(), self.quiet, self.second_cancel.clone());
        let observer = Some(Arc::new(move |progress| {
            match &progress {
                Progress::Began { run, .. } => _ = second.run.set(*run),
                Progress::Committed(event)
                    if matches!(**event, RunEvent::WorkflowCancelled { .. }) =>
                {
                    second.is_wanted.store(true, Ordering::Relaxed)
                }
                _ => {}
            }
            if !quiet || matches!(progress, Progress::Note(_)) {
                let _ = observer.send(Some(progress));
            }
        }) as _);
        let is_attended = asking::is_possible();
        let cancel_again = async {
            self.second_cancel.has_come.cancelled().await;
            if let Some(run) = self.second_cancel.run.get() {
                api.cancel_run(run.to_string()).await?;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = api.work(job, Control { cancel: self.cancel.clone(), is_attended, observer }) => outcome,
            failed = cancel_again => failed,
        };
        drop(sender.send(None));
        let newest_text = printer.await.unwrap_or_default();
        let run = outcome?;
        let shown = text_output == TextOutput::Stdout && newest_text == run.answer;
        Ok((run, shown))
    }
}

/// Whether one reader may see both: they are the same file, or a pipe may well end on the terminal.
fn may_outputs_meet() -> bool {
    let about =
        |output: BorrowedFd<'_>| File::from(output.try_clone_to_owned().ok()?).metadata().ok();
    about(io::stdout().as_fd()).zip(about(io::stderr().as_fd())).is_some_and(|(out, err)| {
        (out.dev(), out.ino()) == (err.dev(), err.ino())
            || (out.file_type().is_fifo() && io::stderr().is_terminal())
    })
}

/// The run's own outcome matters more than a failure here.
async fn summarise_changes(api: &Connection, run: &RunObject) {
    let changes =
        api.run_changes(run.id.to_string(), ChangesQuery::default()).await.unwrap_or_default();
    if !changes.is_empty() {
        let (id, counts) = (run.id.short(), count_changes(&changes));
        let next = if run.fresh_workspace {
            format!("`kiroku download {id} -o DIR` fetches them")
        } else {
            format!("`kiroku undo {id}` reverts them")
        };
        output::note(paint(
            DIM,
            format!("files: {counts}; `kiroku changes {id} --patch` shows how, and {next}"),
        ));
        view::files::first_changes(&changes, MAX_SUMMARISED, 0)
            .iter()
            .for_each(|line| output::note(format!("  {line}")));
    }
}

/// It holds none of this process's pipes, and is out of reach of its terminal's signals.
fn detach_worker(review: RunId) -> io::Result<()> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.args(["learn", "--server", "", "--queued", &review.to_string()]).process_group(0);
    worker.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}
