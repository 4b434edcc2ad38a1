//! Starting child runs. They are created in the commit that records their start, so a crash can
//! neither lose nor double one.

use kiroku_core::{Input, Selection, Verdict};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Lineage, MessageQueued, Prompt, RunCreated};
use kiroku_schemas::model::ModelSet;
use kiroku_schemas::requests::Task;
use kiroku_schemas::{CallId, RunId};
use kiroku_store::Lease;

use super::{Worker, WorkerMode, run_tools};
use crate::Error;
use crate::log::Folded;
use crate::node::journal::Journal;

impl Worker {
    pub(super) fn judge_tasks(&self, tasks: &[Task]) -> Verdict {
        let (engine, own) = (&self.journal.engine, run_tools::toolsets(&self.journal));
        let models = &engine.config.settings.models;
        let check = |task: &Task| {
            if task.goal.trim().is_empty() {
                return Err("a goal is empty".to_owned());
            } else if let Some(name) =
                task.model.as_ref().filter(|name| !models.contains_key(*name))
            {
                let error = kiroku_config::unknown(
                    "model in the user's settings",
                    name,
                    models.keys().map(String::as_str),
                );
                return Err(format!("{error}; {}. Or leave `model` out", error.hint));
            }
            task.toolsets.iter().flatten().try_for_each(|name| match &own {
                Some(own) if !own.contains(name) => {
                    Err(format!("you do not have the toolset `{name}`, only {}", own.join(", ")))
                }
                _ => engine
                    .tooling
                    .check_toolset(name)
                    .map_err(|error| format!("{error}; {}", error.hint)),
            })
        };
        let checked = if tasks.is_empty() {
            Err("it needs a `goal`, or `tasks`".to_owned())
        } else {
            tasks.iter().try_for_each(check)
        };
        match checked {
            Ok(()) => {
                Verdict::Children(tasks.iter().map(|_| RunId(crate::clock::new_id())).collect())
            }
            Err(why) => Verdict::Invalid(format!("Error: no subagent was started: {why}.")),
        }
    }

    /// If the rules have let this call start them.
    pub(super) fn create_children(&mut self, call: CallId, tasks: Vec<Task>) -> Result<(), Error> {
        let Some(started) = self.journal.run().children_of(call).cloned() else { return Ok(()) };
        let (parent, above) = (self.journal.id(), self.journal.run().origin.lineage);
        let lineage = Lineage {
            parent,
            root: above.map_or(parent, |it| it.root),
            depth: above.map_or(1, |it| it.depth.saturating_add(1)),
            share: started.share,
        };
        for (id, task) in started.children.into_iter().zip(tasks) {
            self.start_subagent(id, lineage, task)?;
        }
        Ok(())
    }

    /// It has its parent's executor, network and grants, and no other tools than those.
    fn start_subagent(
        &mut self,
        id: RunId,
        lineage: Lineage,
        Task { goal, context, model, toolsets }: Task,
    ) -> Result<(), Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let setup = &run
            .open_turn()
            .ok_or_else(|| Error::Bug("a child has no turn to come from".to_owned()))?
            .setup;
        let origin = RunCreated {
            shares_folder_of: setup
                .host
                .as_ref()
                .map(|_| run.origin.shares_folder_of.unwrap_or(lineage.parent)),
            ..run.origin.below(lineage, run.has_read_untrusted)
        };
        let model = model.or(engine.config.settings.side_models.subagent.clone());
        let equip = run.model_set.clone().filter(|_| model.is_none()).map(|model_set| {
            Input::Equip(Selection {
                model_set: ModelSet { preset: None, advisers: vec![], ..model_set },
                renderer: run.renderer,
            })
        });
        let message = MessageQueued {
            toolsets: toolsets.or(run.toolsets.clone()),
            executor: Some(setup.executor.clone()),
            network: setup.network,
            attended: !setup.unattended,
            ..MessageQueued::default()
        };
        let context =
            context.filter(|it| !it.trim().is_empty()).map(|it| format!("\n\nContext:\n{it}"));
        let text = engine.config.masker().mask(&(goal + &context.unwrap_or_default())).into_owned();
        let grants = run.access.grants.iter().cloned().chain(run.known_urls_in(&text)).collect();
        let message = Input::Message(message, Prompt { text, model, grants, ..Prompt::default() });
        self.start_child(
            Folded::empty(id),
            origin,
            equip.into_iter().chain([message]),
            &Actor::Model,
        )
    }

    /// It joins the next commit, with its parent's workspace and recipients.
    pub(super) fn start_child(
        &mut self,
        start: Folded,
        origin: RunCreated,
        inputs: impl Iterator<Item = Input>,
        actor: &Actor,
    ) -> Result<(), Error> {
        let (engine, run) = (&self.journal.engine, self.journal.run());
        let place = run
            .machine
            .clone()
            .zip(run.placement.clone())
            .map(|(machine, it)| Input::Place(machine, it));
        // In the foreground they stay with this process, as their parent does.
        let lease = (self.mode == WorkerMode::Foreground).then(|| Lease::first(engine.record.id));
        let mut child = Journal::new(engine, start, lease);
        for input in [Input::Create(origin), Input::Address(run.recipients.clone())]
            .into_iter()
            .chain(place)
            .chain(inputs)
        {
            child.record_as(actor, input)?;
        }
        self.journal.also(child.into_append()?);
        Ok(())
    }
}
