//! What `run` and `resume` share: showing a run as it goes, Ctrl-C, and the report at its end.

use std::io::{self, IsTerminal as _};
use std::sync::{Arc, mpsc};

use kiroku_runtime::{Control, Error};
use kiroku_schemas::api::RunObject;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::exit::Status;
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

    /// Shows the work as it goes, then prints its answer, unless the result is to be JSON.
    pub(super) async fn follow(
        &self,
        work: impl AsyncFnOnce(Control) -> Result<RunObject, Error>,
    ) -> Result<RunObject, super::exit::Failure> {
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
        let outcome = work(Control { cancel: self.cancel.clone(), observer }).await;
        drop(sender.send(None));
        let newest_text = printer.await.unwrap_or_default();

        let run = outcome?;
        let shown = streams_answer && newest_text == run.answer;
        if let Some(answer) = run.answer.as_ref().filter(|_| self.format == Format::Text && !shown)
        {
            match output::print(inert(answer)) {
                // The exit status is the run's, whether or not anyone reads the answer.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                printed => printed?,
            }
        }
        if let Some(error) = &run.error {
            output::complain(error, view::next_step(&run).as_deref());
        }
        if !self.quiet {
            output::note(view::outcome(&run));
        }
        Ok(run)
    }
}
