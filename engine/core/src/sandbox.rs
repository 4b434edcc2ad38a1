//! A run's sandbox on the far side: which one it is, and what the model is told when it changes.

use kiroku_schemas::events::{
    Loss, RunEvent, SandboxAddress, SandboxOpened, ShellState, TurnStarted,
};

use crate::endings::park;
use crate::state::{Phase, Run, Sandbox, SandboxChange, Turn};

/// Openings in the middle of a turn, with no result between, after which the run is parked.
const MAX_REOPENINGS: u32 = 10;

const KEEPS_VANISHING: &str = "its sandbox is gone again each time that it has been made";

impl SandboxChange {
    pub(crate) fn notice(self) -> String {
        let lost = match self {
            Self::Moved => {
                return "[Commands now run on another executor. The working folder and variables \
                    were reset, background processes ended, and the workspace may be another one: check with `pwd` and `ls`.]\n"
                    .to_owned();
            }
            Self::OtherMachine => {
                return "[The run has moved to another machine, with its workspace as it was after the last call that ended. \
                    Its path may differ: check with `pwd`. Lost: background processes, variables, and files outside the workspace.]\n"
                    .to_owned();
            }
            Self::Lost(Loss::UncapturedFiles) => {
                "background processes, and files outside the workspace. The workspace is back as it was after the last call that ended"
            }
            Self::Lost(Loss::Processes) => "background processes. Files were kept",
            Self::Lost(Loss::SystemFiles) => {
                "background processes, and files outside the workspace, the home and /tmp"
            }
            Self::Lost(Loss::Workspace) => {
                "background processes and all files, the workspace's too"
            }
        };
        format!("[The sandbox was gone, and was made again before this call. Lost: {lost}.]\n")
    }
}

/// `stake` is what goes with a sandbox of this kind.
pub(crate) fn opening(run: &Run, Sandbox { marker, address }: Sandbox, stake: Loss) -> RunEvent {
    let lost = run.sandbox.as_ref().filter(|old| old.marker != marker).map(|_| stake);
    RunEvent::SandboxOpened { facts: SandboxOpened { marker, lost }, content: Some(address) }
}

pub(crate) fn open(run: &Run, turn: &Turn, sandbox: Sandbox, stake: Loss) -> Vec<RunEvent> {
    let opened = opening(run, sandbox, stake);
    let is_hopeless = turn.reopenings >= MAX_REOPENINGS && !turn.cancelling;
    [opened].into_iter().chain(is_hopeless.then(|| park(KEEPS_VANISHING.to_owned()))).collect()
}

pub(crate) fn opened(run: &mut Run, facts: SandboxOpened, address: Option<SandboxAddress>) {
    run.sandbox = address.map(|address| Sandbox { marker: facts.marker, address });
    if let Some(address) = run.sandbox.as_ref().map(|sandbox| &sandbox.address) {
        run.far_workspace = Some(address.workspace.clone());
    }
    if let Some(loss) = facts.lost {
        run.sandbox_change = Some(SandboxChange::Lost(loss));
        run.shell.background.clear();
    }
    match &mut run.turn {
        Some(turn) if turn.phase == Phase::Opening => turn.phase = Phase::Asking,
        Some(turn) => turn.reopenings = turn.reopenings.saturating_add(1),
        None => {}
    }
}

pub(crate) fn closed(run: &mut Run) {
    run.sandbox = None;
    run.shell.background.clear();
}

impl Run {
    /// Whether this turn works in another place than the last. All local executors are one place.
    pub fn is_moved_by(&self, next: &TurnStarted) -> bool {
        fn place(setup: &TurnStarted) -> Option<&String> {
            setup.sandbox.as_ref().map(|_| &setup.executor)
        }
        self.turn.as_ref().is_some_and(|last| place(&last.setup) != place(next))
    }
}

/// Nothing carries over from one place to another.
pub(crate) fn turn_started(run: &mut Run, next: &TurnStarted) {
    if run.is_moved_by(next) {
        (run.sandbox, run.far_workspace, run.shell) = (None, None, ShellState::default());
        run.sandbox_change = Some(SandboxChange::Moved).filter(|_| run.steps > 0);
    }
}
