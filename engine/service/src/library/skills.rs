//! Skills of all roots, how they have fared, and putting away those that nobody uses.

use std::path::Path;

use kiroku_runtime::{Error, clock};
use kiroku_schemas::LessonId;
use kiroku_schemas::events::Root;
use kiroku_schemas::learning::{LessonState, OutcomeObject, SkillObject};
use kiroku_schemas::text::decode;
use kiroku_skills::folder::{self, Links, Survey};
use kiroku_skills::prompt::Listed;
use kiroku_skills::{LessonSummary, SKILL_FILE, Uses};
use kiroku_tools::WORKSPACE_SKILLS;

use super::Library;

fn survey(workspace: Option<&Path>) -> Survey {
    workspace
        .map(|it| folder::survey(&it.join(WORKSPACE_SKILLS), Links::Ignored))
        .unwrap_or_default()
}

impl Library {
    /// By name. Of those that share one, the first that is neither archived nor broken is in use.
    pub(crate) async fn skills(&self, workspace: Option<&Path>) -> Result<Vec<SkillObject>, Error> {
        let engine = &self.engine;
        let (summaries, runs, now) = (
            engine.log.skill_summaries().await?,
            engine.log.sample_of_run_summaries(&self.by.scope(), Default::default()).await?,
            clock::now(),
        );
        let (uses, mut faults) = (Uses::of(&runs), engine.profile_faults());
        let object = |Listed { name, description, category, root, revision, .. }| {
            let (count, last_used_at) = uses.count(&name, root);
            SkillObject {
                name,
                description,
                category,
                root,
                revision,
                uses: count,
                last_used_at,
                ..SkillObject::default()
            }
        };
        let broken = |name, root, why| SkillObject {
            name,
            root,
            state: LessonState::Broken,
            error: Some(why),
            ..SkillObject::default()
        };
        let of_summary = |summary: &LessonSummary| {
            let here = object(Listed::of(summary));
            SkillObject {
                uses: here.uses.saturating_add(summary.earlier_use.count as usize),
                last_used_at: here.last_used_at.max(summary.earlier_use.last_at),
                state: uses.state(summary, now, engine.config.settings.learning.stale_days),
                author: Some(summary.first_author()),
                pinned: summary.pinned,
                error: faults.remove(summary.id.name()),
                ..here
            }
        };
        let mut skills: Vec<_> =
            summaries.iter().filter(|summary| summary.revision > 0).map(of_summary).collect();
        skills.extend(faults.into_iter().map(|(name, why)| broken(name, Root::Profile, why)));
        skills.extend(engine.fixed_skills().into_iter().map(object));
        let own = survey(workspace);
        skills.extend(
            own.faults
                .into_iter()
                .map(|(name, why)| broken(name, Root::Workspace, why.to_string())),
        );
        skills.extend(own.skills.into_iter().map(|(name, found)| match found.front_matter() {
            Ok(front) => object(Listed {
                name,
                description: front.description,
                category: found.category,
                root: Root::Workspace,
                ..Listed::default()
            }),
            Err(fault) => broken(name, Root::Workspace, fault.to_string()),
        }));
        let is_idle = |skill: &SkillObject| {
            matches!(skill.state, LessonState::Archived | LessonState::Broken)
        };
        skills.sort_by(|one, other| {
            (&one.name, is_idle(one), one.root).cmp(&(&other.name, is_idle(other), other.root))
        });
        Ok(skills)
    }

    /// With its text. A `revision` is one of the profile's.
    pub(crate) async fn skill(
        &self,
        name: &str,
        revision: Option<u32>,
        workspace: Option<&Path>,
    ) -> Result<SkillObject, Error> {
        let all = self.skills(workspace).await?;
        let skill = all
            .iter()
            .find(|it| it.name == name && (revision.is_none() || it.root == Root::Profile))
            .cloned()
            .ok_or_else(|| {
                let error = kiroku_config::unknown(
                    "skill",
                    name,
                    all.iter().take(50).map(|it| it.name.as_str()),
                );
                Error::NotFound(format!("{error}; {}", error.hint))
            })?;
        let revision = revision.unwrap_or(skill.revision);
        let body = match skill.root {
            _ if skill.state == LessonState::Broken => None,
            Root::Workspace => {
                survey(workspace).skills.get(name).and_then(|found| found.read().ok())
            }
            Root::Plugin | Root::Base => self.engine.open_fixed_skill(name)?.map(|(_, body)| body),
            Root::Profile => {
                let lesson = self.existing(&LessonId::skill(name)).await?;
                Some(lesson.body_at(lesson.check_revision(revision).map_err(Error::Invalid)?))
            }
        };
        let mut files = body.unwrap_or_default().files;
        let content = files.remove(SKILL_FILE).map(|file| decode(&file.bytes()).text);
        Ok(SkillObject { revision, content, files: files.into_keys().collect(), ..skill })
    }

    /// Each revision of one skill, or of all that have been used.
    pub(crate) async fn outcomes(&self, name: Option<&str>) -> Result<Vec<OutcomeObject>, Error> {
        let runs = self.engine.log.run_summaries(&self.by.scope()).await?;
        let uses = Uses::of(&runs);
        let mut summaries = match name {
            Some(name) => vec![self.existing(&LessonId::skill(name)).await?.summary()],
            None => self.engine.log.skill_summaries().await?,
        };
        summaries.retain(|it| {
            name.is_some()
                || (!it.archived
                    && (uses.count(it.id.name(), Root::Profile).0 > 0 || !it.trials.is_empty()))
        });
        let mut outcomes = vec![];
        for summary in summaries {
            outcomes.extend(uses.outcomes(&self.conceal(summary).await?));
        }
        Ok(outcomes)
    }

    pub(crate) async fn curate(&self) -> Result<Vec<String>, Error> {
        self.engine.curate().await
    }
}
