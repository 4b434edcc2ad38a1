//! Starting a run from a point of another. It refers to that one's events, and copies none.

use super::files::ForkFiles;
use kiroku_core::{Input, Run, Selection};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{
    Context, ContextSet, ForkPoint, MessageQueued, Prompt, RunCreated, RunEvent,
};
use kiroku_schemas::requests::{NewFork, NewMessage};

use kiroku_schemas::{ChatId, RunId, Version};

use kiroku_store::Lease;

use super::journal::Journal;
use super::worker::{Worker, WorkerMode};
use super::{Control, Node, workspace};
use crate::log::{Folded, MAX_ANCESTORS, require_version};
use crate::{Error, Recorded};

/// A fork that is not yet in the log.
pub struct Fork {
    pub journal: Journal,
    /// What whoever asked for it should know.
    pub notes: Vec<String>,
}

/// How the parent was set up. A fork from before that is set up alike, and not by today's settings.
#[derive(Default)]
struct ParentSetup {
    /// With the model that it names.
    message: Option<(MessageQueued, Option<String>)>,
    briefing: Option<(ContextSet, Context)>,
    selection: Option<Selection>,
}

impl ParentSetup {
    fn of(events: &[Recorded]) -> Self {
        let mut parent_setup = Self::default();
        for event in events.iter().flat_map(|it| &it.event) {
            match event {
                RunEvent::MessageQueued { facts, content: Some(prompt) } => {
                    _ = parent_setup.message.get_or_insert((facts.clone(), prompt.model.clone()))
                }
                RunEvent::ContextSet { facts, content: Some(context) } => {
                    parent_setup.briefing = Some((facts.clone(), context.clone()))
                }
                RunEvent::ModelSelected { facts, content: Some(model_set) } => {
                    parent_setup.selection.get_or_insert(Selection {
                        model_set: model_set.clone(),
                        renderer: facts.renderer,
                    });
                }
                RunEvent::ModelRequested { .. } => break,
                _ => {}
            }
        }
        parent_setup
    }
}

impl Fork {
    /// It must have been made for the foreground.
    pub async fn work(mut self, control: Control) -> Result<RunObject, Error> {
        self.journal.control = control;
        Worker::new(self.journal, WorkerMode::Foreground).begin().await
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
        if !in_foreground {
            self.require_room(&self.log().store.owner(parent).await?.unwrap_or_default().user)
                .await?;
        }
        self.fork_in(None, parent, new, actor, in_foreground).await
    }

    /// With a chat, the fork takes its parent's place there.
    pub async fn fork_in(
        &self,
        chat: Option<ChatId>,
        parent: RunId,
        new: &NewFork,
        actor: &Actor,
        in_foreground: bool,
    ) -> Result<Fork, Error> {
        let engine = &self.engine;
        let (point, then, parent_setup) = self.point_near(parent, new).await?;
        let mut notes = Vec::from_iter(new.at.filter(|asked| *asked != point.version).map(|asked| {
            let why = if then.transcript.is_empty() { "before the first prompt" } else { "inside a tool call" };
            format!("version {asked} is {why}, so the fork is at version {}, the nearest at which it can go on", point.version)
        }));
        let (facts, mut prompt) = self.first_message(new, &then, &parent_setup)?;
        if matches!(actor, Actor::Account(_)) {
            prompt.project = workspace::local_principal(&engine.config).project;
        }
        let facts = MessageQueued { in_chat: chat.is_some(), ..facts };
        let address =
            Input::Address(chat.as_ref().map(|_| then.recipients.clone()).unwrap_or_default());
        // A parent that had yet to begin got its folder later.
        let whole = self.log().fold(parent).await?.run;
        let id = RunId(crate::clock::new_id());
        let ForkFiles { inputs: files, mut sections, notes: about_files } =
            engine.files_of_fork(id, new, point, &whole).await?;
        notes.extend(about_files);
        let mut lessons = vec![];
        for (name, revision) in &new.skills {
            let (skill, body) = engine.open_revision(name, *revision).await?;
            let text = body.skill_text();
            let title = format!(
                "The skill {name}, which you are to follow in place of any other text of it"
            );
            let (section, lesson_uses) = engine.skill_section(title, &skill, &text);
            sections.push(section);
            lessons.extend(lesson_uses);
        }
        let origin = RunCreated {
            fork_of: Some(point),
            chat,
            revisions: then
                .origin
                .revisions
                .clone()
                .into_iter()
                .chain(new.skills.clone())
                .collect(),
            skills: then.origin.skills.clone(),
            untrusted: then.has_read_untrusted,
            fresh_workspace: new.rewind || (then.origin.fresh_workspace && new.workspace.is_none()),
            ..RunCreated::of(then.origin.owner())
        };

        let equip = parent_setup.selection.filter(|_| then.model_set.is_none()).map(Input::Equip);
        let brief = parent_setup.briefing.map(|(facts, context)| Input::Brief(facts, context));
        let folded = Folded { run: then.branch(), ..Folded::empty(id) };
        let mut journal =
            Journal::new(engine, folded, in_foreground.then(|| Lease::first(engine.record.id)));
        let inputs = [Input::Create(origin), address].into_iter().chain(files);
        (inputs
            .chain(brief)
            .chain(equip)
            .chain([Input::Extend(sections, lessons), Input::Message(facts, prompt)]))
        .try_for_each(|input| journal.record_as(actor, input))?;
        Ok(Fork { journal, notes })
    }

    /// The nearest version at which no call is open, and the run as it was there. Of two, the later.
    async fn point_near(
        &self,
        id: RunId,
        new: &NewFork,
    ) -> Result<(ForkPoint, Run, ParentSetup), Error> {
        let whole = self.engine.fold_runnable(id).await?.run;
        let (start, events) = self.log().unfolded(id).await?;
        let unfit =
            |why: &str| Err(Error::Invalid(format!("run {} cannot be forked: {why}", id.short())));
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
        let (mut then, parent_setup) = (start, ParentSetup::of(&events));
        events
            .into_iter()
            .take_while(|it| it.version <= point.version)
            .for_each(|it| then.take(it));
        Ok((point, then.run, parent_setup))
    }

    /// The network is granted anew, or not at all.
    fn first_message(
        &self,
        new: &NewFork,
        then: &Run,
        parent_setup: &ParentSetup,
    ) -> Result<(MessageQueued, Prompt), Error> {
        let first = parent_setup.message.clone().filter(|_| then.turns == 0);
        let next = then.next_message().map(|it| (it.facts.clone(), it.prompt.model.clone()));
        let (MessageQueued { executor, toolsets, .. }, model) = next.or(first).unwrap_or_default();
        let message = NewMessage {
            prompt: new.prompt.clone().unwrap_or_default(),
            model: new.model.clone().or(model),
            toolsets,
            executor: executor.or(then.turn.as_ref().map(|turn| turn.setup.executor.clone())),
            max_steps: new.max_steps,
            // A new prompt is another job.
            verify: then.verify_command().filter(|_| new.prompt.is_none()).map(str::to_owned),
            network: new.network,
            attended: new.attended,
            ..NewMessage::default()
        };
        if new.prompt.is_some() {
            return self.engine.admit(&message, None);
        }
        let (facts, prompt) = self.engine.admit_even_empty(&message, None)?;
        Ok((MessageQueued { resumes: true, ..facts }, prompt))
    }
}
