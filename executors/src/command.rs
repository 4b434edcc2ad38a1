//! A command, how it is watched, and how it ends.

use std::path::PathBuf;
use std::time::Duration;

use kiroku_schemas::CallId;
use kiroku_schemas::events::ShellState;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::Capture;

#[derive(Clone, Debug)]
pub struct Command {
    pub call: CallId,
    pub text: String,
    pub shell: ShellState,
    /// A folder for this command alone.
    pub workdir: Option<PathBuf>,
    pub timeout: Duration,
    /// It lasts until its children have ended too, and later commands are to reach its servers.
    pub background: bool,
    /// Another node dispatched it, and may have started it.
    pub inherited: bool,
}

/// Gets all that has been captured so far, each time that there is more.
pub type Observer<'a> = &'a (dyn Fn(&Capture) + Sync);

#[derive(Clone, Copy, Default)]
pub struct Watch<'a> {
    /// Kills the command.
    pub stop: Option<&'a CancellationToken>,
    /// After this long, it is reported as [`Exit::Running`].
    pub patience: Option<Duration>,
    pub observer: Option<Observer<'a>>,
}

impl Watch<'_> {
    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.is_some_and(CancellationToken::is_cancelled)
    }

    pub(crate) async fn stopped(&self) {
        match self.stop {
            Some(stop) => stop.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub exit: Exit,
    /// Both streams of the command, in the order written.
    pub output: Capture,
    /// What the sandbox itself complained of.
    pub diagnostics: Capture,
    /// `None` if the shell did not get to report it.
    pub shell: Option<ShellReport>,
    /// What has been put back of git's hooks and settings, in words for the model.
    #[serde(default)]
    pub undone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// As a shell reports it: 128 and up for a signal.
    Status(i32),
    /// It outlasted the watcher's patience.
    Running,
    TimedOut,
    Stopped,
    /// It was killed for taking too much of the machine, as these words say.
    OverLimit(String),
    /// It was stopped before it began.
    NeverStarted,
    /// Its working folder could not be entered, so nothing was run.
    NoFolder,
    /// The sandbox could not be started.
    LaunchFailed(String),
    /// It may have begun, and whatever watched over it is gone.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellReport {
    pub state: ShellState,
    /// The command removed the folder that it ended in.
    pub folder_gone: bool,
}

impl From<Exit> for Finished {
    fn from(exit: Exit) -> Self {
        Self {
            exit,
            output: Capture::default(),
            diagnostics: Capture::default(),
            shell: None,
            undone: None,
        }
    }
}
