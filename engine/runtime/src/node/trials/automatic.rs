//! A server's own trials of what the agent has written. Their budget is a bookmark, from which a trial's
//! tokens are taken before it begins, so that neither a crash nor a second node spends them twice.

use std::sync::Arc;
use std::time::Duration;

use kiroku_schemas::Day;
use kiroku_schemas::access::Scope;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::trials::{SkillText, TrialVerdict};
use kiroku_skills::LessonSummary;
use kiroku_skills::trials::MIN_TASKS;
use kiroku_store::StoreError;
use serde::{Deserialize, Serialize};

use super::Trial;
use crate::node::Engine;
use crate::{Error, clock};

const BOOKMARK: &str = "trials";
const PAUSE: Duration = Duration::from_secs(600);

#[derive(Default, Serialize, Deserialize)]
struct Today {
    day: String,
    tokens: u64,
    /// Each as `NAME@REVISION`.
    begun: Vec<String>,
}

impl Engine {
    pub(in crate::node) async fn try_candidates(self: &Arc<Self>) {
        if self.config.settings.learning.daily_trial_tokens == 0 {
            return;
        }
        loop {
            let skills = self.log.skill_summaries().await.unwrap_or_default();
            for skill in skills.iter().filter(|it| it.is_in_use(clock::now()) && it.is_the_agents())
            {
                if self.pause().is_none()
                    && self.shortage().is_none()
                    && let Err(error) = Box::pin(self.try_candidate(skill)).await
                {
                    tracing::warn!(skill = skill.id.name(), %error, "a trial has failed");
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn try_candidate(self: &Arc<Self>, skill: &LessonSummary) -> Result<(), Error> {
        let (settings, name) = (self.config.settings.learning, skill.id.name());
        let most = self.most_tasks(None)?;
        // One that was unclear is tried again only with twice the tasks, or chance would decide in the end.
        let needed = match skill.trial() {
            None => MIN_TASKS,
            Some(last) if last.verdict == TrialVerdict::Unclear && !last.facts.cut_short => {
                last.with.runs * 2
            }
            Some(_) => return self.withdraw_if_harmful(skill).await,
        };
        let mut tasks =
            if needed <= most { self.tasks_for(skill, &Scope::User(None)).await? } else { vec![] };
        tasks.truncate(most);
        let (key, mut tokens_left) = (format!("{name}@{}", skill.revision), 0);
        if tasks.len() >= needed.max(MIN_TASKS) {
            self.change_today(|today| {
                let left = settings
                    .daily_trial_tokens
                    .saturating_sub(today.tokens)
                    .min(settings.trial_tokens.get());
                tokens_left = if today.begun.contains(&key) { 0 } else { left };
                today.tokens += tokens_left;
                today.begun.extend((tokens_left > 0).then(|| key.clone()));
            })
            .await?;
        }
        if tokens_left == 0 {
            return Ok(());
        }
        let mut trial =
            Trial { engine: self, skill: name, model: None, tokens_left, actor: &Actor::Engine };
        let facts = trial
            .compare(
                &tasks,
                (SkillText::Revision(skill.revision), skill.revision),
                skill.revision - 1,
            )
            .await;
        self.change_today(|today| {
            today.tokens = today.tokens.saturating_sub(if today.begun.contains(&key) {
                trial.tokens_left
            } else {
                0
            })
        })
        .await?;
        trial.record(facts?).await?;
        self.withdraw_if_harmful(skill).await
    }

    async fn withdraw_if_harmful(&self, skill: &LessonSummary) -> Result<(), Error> {
        let (_, has_changed) = self
            .log
            .change_lesson(&skill.id, &Actor::Engine, |it| Ok(it.withdraw_if_harmful()))
            .await?;
        if has_changed { self.sync_profile().await } else { Ok(()) }
    }

    async fn change_today(&self, mut change: impl FnMut(&mut Today)) -> Result<(), Error> {
        loop {
            let (stored, day) = (
                self.log.store.bookmark(BOOKMARK).await?.unwrap_or_default(),
                Day::from(clock::now()).to_string(),
            );
            let known = serde_json::from_str::<Today>(&stored).ok().filter(|it| it.day == day);
            let mut today = known.unwrap_or(Today { day, ..Today::default() });
            change(&mut today);
            match self
                .log
                .store
                .commit_with_bookmark(vec![], BOOKMARK, &stored, &serde_json::to_string(&today)?)
                .await
            {
                Err(StoreError::Conflict { .. }) => {}
                done => return Ok(done?),
            }
        }
    }
}
