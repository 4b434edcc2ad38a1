//! Starting a run from a point of another. It refers to that one's events, and copies none.

use kiroku_core::{Input, Run};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{ForkPoint, MessageQueued, Placement, Prompt, RunCreated, Section};
use kiroku_schemas::requests::{NewFork, NewMessage};
use kiroku_schemas::{RunId, Version};
use kiroku_skills::{SKILL_FILE, decode};
use kiroku_store::Lease;

use super::journal::Journal;
use super::worker::{Duty, Worker};
use super::{Control, Node, workspace};
use crate::Error;
use crate::log::{Folded, MAX_ANCESTORS, require_version};

/// A fork that is not yet in the log.
pub struct Fork {
    journal: Journal,
    /// What whoever asked for it should know.
    pub notes: Vec<String>,
}

impl Fork {
    /// It must have been made for the foreground.
    pub async fn work(mut self, control: Control) -> Result<RunObject, Error> {
        self.journal.control = control;
        Worker::new(self.journal, Duty::Foreground).begin().await
    }

    pub async fn queue(mut self) -> Result<RunObject, Error> {
        self.journal.release().await
    }
}

impl Node {
    pub async fn fork(
        &self,
        parent: RunId,
        new: &NewFork,
        actor: &Actor,
        in_foreground: bool,
    ) -> Result<Fork, Error> {
        let engine = &self.engine;
        if !in_foreground {
            self.require_room().await?;
        }
        let (point, then) = self.point_near(parent, new).await?;
        let mut notes = Vec::from_iter(new.at.filter(|asked| *asked != point.version).map(|asked| {
            let why = if then.transcript.is_empty() { "before the first prompt" } else { "inside a tool call" };
            format!("version {asked} is {why}, so the fork is at version {}, the nearest whole point", point.version)
        }));
        notes.push("files are not rewound: the fork finds the workspace as it is now, and nothing of its parent's is run again".to_owned());
        notes.extend(then.sandbox.as_ref().map(|_| "the fork has a sandbox of its own, without the files that were only in its parent's".to_owned()));

        let (facts, prompt) = self.first_message(new, &then)?;
        // A parent that had yet to begin got its folder later.
        let whole = self.log().fold(parent).await?.run;
        let folder =
            new.workspace.as_deref().map(|it| workspace::settle(&engine.home, it)).transpose()?;
        let place = match &folder {
            Some(workspace) => Some((
                engine.record.machine.clone(),
                Placement { workspace: workspace.clone(), home: None },
            )),
            None => whole.machine.clone().zip(whole.placement.clone()),
        };
        let (mut sections, mut lessons) = (vec![], vec![]);
        sections.extend(
            folder
                .filter(|it| then.template.is_some() && Some(it.as_str()) != then.workspace())
                .map(|folder| Section {
                    title: "The workspace from here on".to_owned(),
                    text: folder,
                }),
        );
        for (name, revision) in &new.skills {
            let (skill, body) = engine.open_revision(name, *revision).await?;
            let text =
                body.files.get(SKILL_FILE).map(|file| decode(&file.bytes())).unwrap_or_default();
            let title = format!(
                "The skill {name}, which you are to follow in place of any other text of it"
            );
            let (section, sightings) = engine.skill_section(title, &skill, &text);
            sections.push(section);
            lessons.extend(sightings);
        }
        let origin = RunCreated {
            fork_of: Some(point),
            revisions: then
                .origin
                .revisions
                .clone()
                .into_iter()
                .chain(new.skills.clone())
                .collect(),
            skills: then.origin.skills.clone(),
            user: then.origin.user.clone(),
            untrusted: then.has_read_untrusted,
            fresh_workspace: then.origin.fresh_workspace && new.workspace.is_none(),
            ..RunCreated::default()
        };

        let folded = Folded { run: then.branch(), ..Folded::empty(RunId(uuid::Uuid::now_v7())) };
        let mut journal =
            Journal::new(engine, folded, in_foreground.then(|| Lease::first(engine.record.id)));
        let inputs = [Input::Create(origin)]
            .into_iter()
            .chain(place.map(|(machine, it)| Input::Place(machine, it)));
        (inputs.chain([Input::Extend(sections, lessons), Input::Message(facts, prompt)]))
            .try_for_each(|input| journal.record_as(actor, input))?;
        Ok(Fork { journal, notes })
    }

    /// The nearest version at which no call is open, and the run as it was there. Of two, the later.
    async fn point_near(&self, id: RunId, new: &NewFork) -> Result<(ForkPoint, Run), Error> {
        let whole = self.engine.fit(id).await?.run;
        let (start, events) = self.log().unfolded(id).await?;
        let unfit =
            |why: &str| Err(Error::Usage(format!("run {} cannot be forked: {why}", id.short())));
        if !whole.is_conversation() || whole.is_review() {
            return unfit(
                "it is not a conversation; of a workflow, fork one of its agent steps, or retry it",
            );
        } else if self.log().ancestors(&events).await?.len() >= MAX_ANCESTORS {
            return unfit(&format!(
                "it has {MAX_ANCESTORS} ancestors, which is the limit; start a new run"
            ));
        }
        let asked = new.at.unwrap_or(whole.version);
        require_version(id, asked, whole.version)?;

        let (mut folded, mut points) = (start.clone(), vec![]);
        for event in events.iter().cloned() {
            let (version, hash) = (event.version, event.hash);
            folded.take(event);
            if folded.run.is_whole() && (new.prompt.is_some() || folded.run.has_conversation()) {
                points.push(ForkPoint { run: id, version, hash });
            }
        }
        let distance = |Version(version)| version.abs_diff(asked.0);
        let Some(point) = points.into_iter().rev().min_by_key(|it| distance(it.version)) else {
            return unfit("it has no prompt; give one");
        };
        let mut then = start;
        events
            .into_iter()
            .take_while(|it| it.version <= point.version)
            .for_each(|it| then.take(it));
        Ok((point, then.run))
    }

    /// The network is granted anew, or not at all.
    fn first_message(&self, new: &NewFork, then: &Run) -> Result<(MessageQueued, Prompt), Error> {
        let waiting = then.next_message();
        let executor = waiting.and_then(|it| it.facts.executor.clone());
        let message = NewMessage {
            prompt: new.prompt.clone().unwrap_or_default(),
            model: new.model.clone().or(waiting.and_then(|it| it.prompt.model.clone())),
            executor: executor.or(then.turn.as_ref().map(|turn| turn.setup.executor.clone())),
            max_steps: new.max_steps,
            network: new.network,
            ..NewMessage::default()
        };
        if new.prompt.is_some() {
            return self.engine.admit(&message, None);
        }
        let (facts, prompt) = self.engine.admit_even_empty(&message, None)?;
        Ok((MessageQueued { resumes: true, ..facts }, prompt))
    }
}
