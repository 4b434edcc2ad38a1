//! The rules for snapshots. They are taken outside, and only their roots come here.

use kiroku_schemas::events::{
    Changes, EffectClass, FilesChanged, NoFacts, Place, Placement, RunEvent, RunPlaced, Snapshot,
    SnapshotTaken, ToolDispatched, ToolOutcome,
};
use kiroku_schemas::files::Project;
use kiroku_schemas::text::{clip, count};
use kiroku_schemas::{CallId, Machine};

use crate::endings::close;
use crate::state::{Run, SandboxChange};

const MAX_NAMED: usize = 20;

const MACHINE_GONE: &str = "Outcome unknown: the machine on which this call was under way is gone. The workspace is as it was \
before the call, and what the call did elsewhere may have taken effect. Check before you repeat it.";

/// A plugin's or a server's tool may write the workspace too.
pub fn can_write(ToolDispatched { tool, effect, .. }: &ToolDispatched) -> bool {
    matches!(effect, EffectClass::Command | EffectClass::Once | EffectClass::Idempotent)
        && tool != "todo"
}

impl Run {
    /// A call that has ended with no snapshot after it, as in a crash.
    pub fn unsettled_call(&self) -> Option<CallId> {
        let (call, _) = self
            .files
            .writer
            .filter(|_| self.files.snapshot.is_some() && !self.files.is_outdated)?;
        self.dispatched_at(call).is_none().then_some(call)
    }

    /// The one that it works in, or else was started from.
    pub fn project(&self) -> Option<Project> {
        self.own_project().or_else(|| self.started_from.clone())
    }

    /// `None` unless it works in a folder of the user's.
    pub fn own_project(&self) -> Option<Project> {
        // A chat's folder is Kiroku's too.
        let is_kirokus = |it: &Placement| {
            it.home
                .as_ref()
                .is_some_and(|home| it.workspace.starts_with(&format!("{home}/workspaces/")))
        };
        let placement =
            self.placement.as_ref().filter(|it| !self.origin.fresh_workspace && !is_kirokus(it))?;
        Some(placement.project.clone().unwrap_or_else(|| Project::folder(&placement.workspace)))
    }

    /// The one that its notes belong to: a run that has none of a project's files learns nothing about that.
    pub fn project_of_notes(&self) -> Option<Project> {
        self.own_project().or_else(|| self.started_from.clone().filter(|_| self.has_received_files))
    }
}

fn facts_of(run: &Run, snapshot: &Snapshot) -> SnapshotTaken {
    SnapshotTaken { warns: snapshot.gaps.is_some() && snapshot.gaps != run.files.gaps }
}

/// It is recorded only if it is news.
pub(crate) fn see(run: &Run, snapshot: Snapshot) -> Option<RunEvent> {
    let is_known = match snapshot.root {
        Some(_) => !run.files.is_outdated && run.files.snapshot.as_ref() == Some(&snapshot),
        None => run.files.is_outdated && run.files.gaps == snapshot.gaps,
    };
    (!is_known).then(|| RunEvent::SnapshotTaken {
        facts: facts_of(run, &snapshot),
        content: Some(snapshot),
    })
}

pub(crate) fn change(run: &Run, facts: FilesChanged, changes: Changes) -> Option<RunEvent> {
    let is_news = changes.before != changes.after.root
        || !changes.overwritten.is_empty()
        || run.unsettled_call().is_some();
    let facts = FilesChanged { snapshot: facts_of(run, &changes.after), ..facts };
    is_news.then_some(RunEvent::FilesChanged { facts, content: Some(changes) })
}

fn works_locally(run: &Run) -> bool {
    !matches!(&run.files.snapshot, Some(Snapshot { place: Some(Place::Remote(_)), .. }))
}

/// Only the old machine knows whether a command there has begun.
pub(crate) fn move_to(run: &Run, machine: Machine, placement: Placement) -> Vec<RunEvent> {
    let open = run.batch().into_iter().flat_map(|batch| batch.dispatched());
    let commands = open.filter(|(_, effect)| *effect == EffectClass::Command && works_locally(run));
    let moved = RunEvent::RunMoved { facts: RunPlaced { machine }, content: Some(placement) };
    commands
        .map(|(call, _)| close(call, ToolOutcome::Unknown, MACHINE_GONE))
        .chain([moved])
        .collect()
}

pub(crate) fn receive(snapshot: Snapshot) -> RunEvent {
    RunEvent::FilesReceived {
        facts: NoFacts {},
        content: Some(Snapshot { place: None, ..snapshot }),
    }
}

pub(crate) fn seen(run: &mut Run, facts: SnapshotTaken, snapshot: Snapshot) {
    let files = &mut run.files;
    (files.is_outdated, files.gaps) = (snapshot.root.is_none(), snapshot.gaps.clone());
    files.warning = snapshot.warning(facts).map(|it| format!("\n[{it}.]")).or(files.warning.take());
    files.base = files.base.or(snapshot.root.filter(|_| run.has_received_files));
    files.snapshot = Some(snapshot).filter(|it| it.root.is_some()).or(files.snapshot.take());
}

pub(crate) fn changed(run: &mut Run, facts: FilesChanged, changes: Changes) {
    (run.files.writer, run.files.wrote_at) = (None, Some(run.updated_at));
    seen(run, facts.snapshot, changes.after);
}

pub(crate) fn call_finished(run: &mut Run, call: CallId, outcome: ToolOutcome) {
    if run.files.writer.is_some_and(|(writer, _)| writer == call) {
        run.files.wrote_at = Some(run.updated_at);
        run.files.writer.take_if(|_| outcome != ToolOutcome::Unknown);
    }
}

pub(crate) fn undone(run: &mut Run, Changes { after, changes, more, .. }: Changes) {
    run.files.wrote_at = Some(run.updated_at);
    seen(run, SnapshotTaken::default(), after);
    let names: Vec<_> = changes.iter().take(MAX_NAMED).map(|it| clip(&it.path, 200)).collect();
    let others = changes.len() - names.len() + more;
    let rest = if others > 0 { format!(", and {}", count(others, "other")) } else { String::new() };
    let note = format!("[The user has undone changes to these files: {}{rest}.]", names.join(", "));
    let earlier = run.files.note.take().into_iter();
    run.files.note =
        earlier.chain(names.first().map(|_| note)).reduce(|one, other| format!("{one}\n{other}"));
}

pub(crate) fn moved(run: &mut Run, machine: Machine, placement: Option<Placement>) {
    run.former_machines.extend(run.machine.replace(machine));
    run.placement = placement;
    if works_locally(run) {
        (run.far_workspace, run.shell) = (None, Default::default());
        run.files.writer = run.files.writer.filter(|(call, _)| run.dispatched_at(*call).is_some());
        run.sandbox_change = Some(SandboxChange::OtherMachine).filter(|_| run.steps > 0);
    }
}
