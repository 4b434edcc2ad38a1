//! Stored workflows that start when another ends. Their runs are made in the commit of that end.

use kiroku_core::{Input, Run};
use kiroku_schemas::RunId;
use kiroku_schemas::envelope::{Actor, EventRef};
use kiroku_schemas::events::{Follows, MessageQueued, Placement, Prompt, RunCreated};
use kiroku_schemas::live::Progress;
use kiroku_schemas::schedule::name_of;
use kiroku_schemas::workflow::{After, Launch};
use std::collections::BTreeMap;

use super::Worker;
use crate::log::Folded;
use crate::log::workflows::KeptWorkflow;
use crate::node::journal::Journal;
use crate::node::workflows::Found;
use crate::workflow::{self, Scope};
use crate::{Error, clock};

/// Workflows may start each other in a circle.
const MAX_IN_A_ROW: u32 = 20;

impl Worker {
    /// Right after a move of the rules, which may have ended the turn.
    pub(super) async fn start_followers(&mut self) -> Result<(), Error> {
        let run = self.journal.run();
        let stored = run.flow.as_ref().and_then(|it| it.launch.definition.stored.as_ref());
        let Some((stored, reason)) = stored.zip(run.stop_reason()) else { return Ok(()) };
        let (engine, team) = (self.journal.engine.clone(), run.origin.team.clone());
        let mut followers = Box::pin(engine.log.kept_workflows(team.as_ref())).await?;
        followers
            .retain(|it| it.team() == team && it.after.as_deref() == Some(name_of(&stored.id)));
        for kept in followers {
            if let Some(after) =
                workflow::outline_of(&kept.files).after.filter(|it| it.holds(reason))
            {
                self.start_follower(&kept, engine.load_kept(&kept), &after).await?;
            }
        }
        Ok(())
    }

    async fn start_follower(
        &mut self,
        kept: &KeptWorkflow,
        found: Found,
        after: &After,
    ) -> Result<(), Error> {
        let (engine, ended, run) = (&self.journal.engine, self.journal.id(), self.journal.run());
        // A schedule's check puts the workflow below a run of its own.
        let top = match run.origin.lineage {
            Some(above) => engine.log.fold(above.root).await?.run.origin,
            None => run.origin.clone(),
        };
        let (place, name) = (top.follows.map_or(1, |it| it.place + 1), name_of(&kept.id));
        let model = run.flow.as_ref().and_then(|it| it.model.clone());
        let launch = inputs_after(after, (ended, run), place).and_then(|inputs| {
            engine.prepare_workflow(found, &inputs, model.as_deref()).map_err(|why| why.with_hint())
        });
        let launch = launch
            .map_or_else(|why| Launch::failing(name, engine.config.masked(&why)), |it| it.launch);
        // A folder that an admin has chosen is not for a team's other workflows.
        let folder = run
            .machine
            .clone()
            .zip(run.placement.clone())
            .filter(|_| !run.origin.fresh_workspace && run.origin.team.is_none());
        let origin = RunCreated {
            follows: Some(Follows { run: ended, place }),
            quotes: Some(EventRef { stream: ended.into(), version: run.version }),
            untrusted: run.has_read_untrusted,
            fresh_workspace: folder.is_none(),
            ..RunCreated::of(run.origin.owner())
        };
        let facts = MessageQueued { vouched: kept.is_vouched, ..MessageQueued::default() };
        let inputs = [Input::Create(origin), Input::Address(run.recipients.clone())]
            .into_iter()
            .chain(folder.map(|(machine, it)| Input::Place(machine, Placement::at(it.workspace))))
            .chain([
                Input::Define(launch.into(), None),
                Input::Message(facts, Prompt { text: name.to_owned(), model, ..Prompt::default() }),
            ]);
        let mut follower = Journal::new(engine, Folded::empty(RunId(clock::new_id())), None);
        for input in inputs {
            follower.record_as(&Actor::Engine, input)?;
        }
        let note = format!(
            "the workflow {name} follows as run {}, which `kiroku serve` works",
            follower.id().short()
        );
        self.journal.control.tell(|| Progress::Note(note));
        self.journal.also(follower.into_append()?);
        Ok(())
    }
}

fn inputs_after(
    after: &After,
    ended: (RunId, &Run),
    place: u32,
) -> Result<BTreeMap<String, String>, String> {
    if place > MAX_IN_A_ROW {
        return Err(format!(
            "{MAX_IN_A_ROW} workflows have started each other in a row, which is the limit"
        ));
    }
    let scope = Scope::after(ended);
    let fill = |(name, template): (&String, &String)| {
        Ok((
            name.clone(),
            scope
                .render(template)
                .map_err(|why| format!("`after.inputs.{name}` cannot be filled in: {why}"))?,
        ))
    };
    after.inputs.iter().map(fill).collect()
}
