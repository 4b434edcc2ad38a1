//! What goes into a new run's system prompt. It is recorded once and never changes, so that every
//! request starts with the same bytes and the provider's cache holds.

use super::RunFolders;
use super::instructions;
use kiroku_config::Config;
use kiroku_core::Input;
use kiroku_executors::{Executor, off_thread};
use kiroku_schemas::UserId;
use kiroku_schemas::events::{Context, ContextSet, LessonUse, Root, Section, UseKind};
use kiroku_schemas::files::Project;
use kiroku_schemas::model::ModelSet;
use kiroku_schemas::text::{decode, head};
use kiroku_schemas::transcript::Entry;
use kiroku_schemas::trials::TrialOf;
use kiroku_skills::SKILL_FILE;
use kiroku_skills::prompt::{self, Listed};
use kiroku_tools::WorkspaceSkills;

use super::environment::{self, Presence};
use super::journal::Journal;
use super::project_secrets::{ProjectSecrets, Search};
use super::{Control, Engine, Progress, review, worker};
use crate::{Error, Scope};

pub(super) const TEMPLATE: &str = include_str!("template.md");
/// For a small window. With the usual one, a weak model describes the work in place of doing it.
const BRIEF_TEMPLATE: &str = include_str!("brief_template.md");

const MAX_SECTION_BYTES: usize = 64 << 10;

const UNATTENDED: &str = "Nobody is watching, and your answer is passed on as it is. If you are to report \
    only what is new or amiss, and nothing is, answer with just [SILENT].";

const IN_CHAT: &str = "The user writes from a chat app, and sees only your answers. Keep them short, and use no tables. \
    To send them a file or an image, put MEDIA:PATH on a line of its own.";

/// What a run is to be told.
pub(super) struct Briefing {
    user: Option<UserId>,
    project: Option<Project>,
    /// Its first prompt.
    task: String,
    is_review: bool,
    is_brief: bool,
    has_skills: bool,
    /// A small window has no room for those that come with Kiroku.
    has_base_skills: bool,
    has_memory: bool,
    /// Those that it is given whole.
    skills: Vec<String>,
    trial: Option<TrialOf>,
    schedule: Option<Section>,
    chat: Option<Section>,
    presence: Option<Presence>,
}

impl Briefing {
    /// `None` once it has been.
    pub(super) fn wanted(journal: &Journal, model_set: Option<&ModelSet>) -> Option<Self> {
        let run = Some(journal.run()).filter(|run| run.template.is_none() && run.needs_model())?;
        let named = run
            .queue
            .front()
            .filter(|_| run.open_turn().is_none())
            .and_then(|it| it.facts.toolsets.clone());
        let toolsets = named.or_else(|| worker::toolsets(journal));
        let has = |name: &str| toolsets.as_ref().is_none_or(|all| all.iter().any(|it| it == name));
        Some(Self {
            user: run.origin.user.clone(),
            // That of a first turn is not yet recorded.
            project: RunFolders::of(&journal.engine, journal.id(), run)
                .ok()
                .and_then(|it| it.project)
                .or_else(|| run.project()),
            task: match (run.transcript.first(), run.queue.front()) {
                (Some(Entry::User(said)), _) => said.text.clone(),
                (_, message) => message.map(|it| it.prompt.text.clone()).unwrap_or_default(),
            },
            is_review: run.is_review(),
            is_brief: worker::has_small_window(model_set) && has("terminal"),
            presence: Presence::of(journal),
            has_skills: has("skills"),
            has_base_skills: toolsets.is_some() || !worker::has_small_window(model_set),
            has_memory: has("memory") && !run.is_subagent(),
            skills: run.origin.skills.clone(),
            trial: run.origin.trial.clone(),
            chat: run
                .own_chat()
                .map(|_| Section { title: "Chat".to_owned(), text: IN_CHAT.to_owned() }),
            schedule: run
                .origin
                .schedule
                .as_ref()
                .filter(|_| !run.is_subagent() && !run.is_review())
                .map(|id| kiroku_schemas::schedule::name_of(id))
                .map(|name| Section {
                    title: "Schedule".to_owned(),
                    text: format!("The schedule `{name}` has started this run. {UNATTENDED}"),
                }),
        })
    }

    pub(super) async fn gather(
        self,
        engine: &Engine,
        executor: &dyn Executor,
        control: &Control,
    ) -> Result<Input, Error> {
        let (settings, mut learned) = (engine.config.settings.learning, vec![]);
        if self.has_skills {
            let (own, others) = (WorkspaceSkills::of(executor).await?, engine.skills().await?);
            for why in own.faults.iter().chain(engine.profile_faults().values()) {
                control.tell(|| Progress::Warning(format!("a skill cannot be read: {why}")));
            }
            let mut skills = own.among(others);
            let is_on_trial =
                |skill: &Listed| self.trial.as_ref().is_some_and(|it| it.skill == skill.name);
            skills.retain(|it| (self.has_base_skills || it.root != Root::Base) && !is_on_trial(it));
            learned.extend(
                (!skills.is_empty())
                    .then(|| prompt::skills(skills, settings.skills_bytes, &self.task)),
            );
        }
        if let Some(trial) = &self.trial
            && let Some((listed, body)) = engine.open_on_trial(trial).await?
        {
            let text = body.skill_text();
            learned.push(engine.skill_section(
                format!("The skill {}, which you are to follow", trial.skill),
                &listed,
                &text,
            ));
        }
        for name in &self.skills {
            learned.push(whole_skill(engine, executor, name).await?);
        }
        if self.has_memory {
            let mut memories = engine.log.memories_in_use(&Scope::User(self.user)).await?;
            memories.retain(|it| it.holds_in(self.project.as_ref()));
            learned.extend(prompt::memories(memories, settings.memory_bytes, &self.task));
        }
        let template = match (self.is_review, self.is_brief) {
            (true, _) => engine.log.share(review::TEMPLATE.into()).await?,
            (_, true) => engine.log.share(BRIEF_TEMPLATE.into()).await?,
            _ => engine.template,
        };
        let mut sections = match self.is_review {
            true => vec![],
            false => from_files(&engine.config, executor, control).await?,
        };
        sections.extend(self.schedule.into_iter().chain(self.chat));
        // Last, since it differs most from run to run.
        if let Some(presence) = self.presence {
            learned.push((environment::section(presence, executor).await, vec![]));
        }
        let mut lessons = vec![];
        for (mut section, lesson_uses) in learned {
            engine.config.masker().mask_in_place(&mut section.text);
            sections.push(section);
            lessons.extend(lesson_uses);
        }
        Ok(Input::Brief(ContextSet { template, lessons }, Context { sections }))
    }
}

async fn whole_skill(
    engine: &Engine,
    executor: &dyn Executor,
    name: &str,
) -> Result<(Section, Vec<LessonUse>), Error> {
    let found = match WorkspaceSkills::of(executor).await?.file_of(name) {
        Some((listed, path)) => executor.read(&path).await.ok().map(|bytes| (listed, bytes)),
        None => engine.open_skill(name).await?.and_then(|(listed, body)| {
            Some((listed, body.files.get(SKILL_FILE)?.bytes().into_owned()))
        }),
    };
    let Some((listed, text)) = found.map(|(listed, bytes)| (listed, decode(&bytes).text)) else {
        return Err(kiroku_config::unknown(
            "skill",
            name,
            engine.skills().await?.iter().map(|it| it.name.as_str()),
        )
        .into());
    };
    Ok(engine.skill_section(format!("The skill {name}, which you are to follow"), &listed, &text))
}

impl Engine {
    pub(super) fn skill_section(
        &self,
        title: String,
        skill: &Listed,
        text: &str,
    ) -> (Section, Vec<LessonUse>) {
        let text = head(&self.config.masker().mask(text), MAX_SECTION_BYTES).to_owned();
        (Section { title, text }, vec![skill.lesson_use(UseKind::Used)])
    }
}

async fn from_files(
    config: &Config,
    executor: &dyn Executor,
    control: &Control,
) -> Result<Vec<Section>, Error> {
    let workspace = &executor.places().workspace;
    let warn = |warning: String| control.tell(|| Progress::Warning(warning));
    let instructions = instructions::read(executor, warn).await?;
    let mut masker = config.masker();
    if !instructions.is_empty() {
        masker = ProjectSecrets::default()
            .masker(Search { executor, stop: &control.cancel }, masker)
            .await;
    }
    let persona = match config.home.persona() {
        path if matches!(path.try_exists(), Ok(false)) => None,
        path => off_thread(move || kiroku_config::read_text(&path)).await?,
    };
    let texts =
        [("Persona (SOUL.md)", persona), ("Workspace", Some(workspace.display().to_string()))];
    let section = |(title, text): (&str, Option<String>)| {
        let mut text = masker.mask(text?.trim()).into_owned();
        if text.len() > MAX_SECTION_BYTES {
            warn(format!(
                "{title}: only the first {} KiB join the prompt",
                MAX_SECTION_BYTES >> 10
            ));
            text =
                format!("{}\n[The rest of the file is left out.]", head(&text, MAX_SECTION_BYTES));
        }
        (!text.is_empty()).then(|| Section { title: title.to_owned(), text })
    };
    let instructions =
        instructions.iter().map(|(title, text)| (title.as_str(), Some(text.clone())));
    Ok(texts.into_iter().chain(instructions).filter_map(section).collect())
}
