//! How the runs that used each revision of a skill have fared.

use kiroku_schemas::trials::TrialVerdict;
use std::collections::HashMap;

use kiroku_schemas::access::Owner;
use kiroku_schemas::api::{RunOutcome, RunStatus};
use kiroku_schemas::events::{Author, LessonUse, Rating, Root};
use kiroku_schemas::learning::{LessonState, OutcomeObject};
use kiroku_schemas::{RunId, TeamId, Timestamp, UserId};
use serde::{Deserialize, Serialize};

use crate::LessonSummary;

const FEW_RUNS: usize = 10;
const DAY_MILLISECONDS: f64 = 86_400_000.0;

/// What learning needs of a run that has used or taught something. Like a lesson's summary, it is a projection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub id: RunId,
    /// The first line of its prompt.
    pub title: String,
    pub user: Option<UserId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<TeamId>,
    pub created_at: Timestamp,
    /// Once it has finished: how, and with how many steps and tokens.
    pub end: Option<(RunStatus, u32, u64)>,
    pub rating: Option<Rating>,
    /// Whether its verify command has passed, if one has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
    /// Since when those three are as they are, if it has any.
    pub settled_at: Option<Timestamp>,
    pub uses: Vec<(LessonUse, Timestamp)>,
    /// In a count, it also stands for so many runs that are like it.
    #[serde(skip)]
    pub others: usize,
}

impl RunSummary {
    pub fn owner(&self) -> Owner {
        Owner { user: self.user.clone(), team: self.team.clone() }
    }

    pub fn status(&self) -> Option<RunStatus> {
        self.end.map(|(status, ..)| status)
    }

    pub fn outcome(&self) -> RunOutcome {
        RunOutcome::of(self.rating, self.verified)
    }

    fn has_succeeded(&self) -> bool {
        self.outcome() == RunOutcome::Succeeded
    }
}

/// The uses of each skill, oldest run first.
pub struct Uses<'a>(HashMap<(&'a str, Root), Vec<Use<'a>>>);

struct Use<'a> {
    run: &'a RunSummary,
    revision: u32,
    time: Timestamp,
}

impl<'a> Uses<'a> {
    pub fn of(runs: &'a [RunSummary]) -> Self {
        let mut all = HashMap::<_, Vec<_>>::new();
        for run in runs {
            for (LessonUse { lesson, revision, root, .. }, time) in &run.uses {
                all.entry((lesson.name(), *root)).or_default().push(Use {
                    run,
                    revision: *revision,
                    time: *time,
                });
            }
        }
        Self(all)
    }

    fn all<'b>(&'b self, name: &'b str, root: Root) -> &'b [Use<'b>] {
        let all: &HashMap<(&str, Root), Vec<Use<'b>>> = &self.0;
        all.get(&(name, root)).map_or(&[], Vec::as_slice)
    }

    /// How many runs have used it, and when the last did.
    pub fn count(&self, name: &str, root: Root) -> (usize, Option<Timestamp>) {
        let uses = self.all(name, root);
        (
            uses.chunk_by(|one, other| one.run.id == other.run.id)
                .flat_map(<[_]>::first)
                .map(|it| 1 + it.run.others)
                .sum(),
            uses.iter().map(|it| it.time).max(),
        )
    }

    pub fn idle_days(&self, summary: &LessonSummary, now: Timestamp) -> f64 {
        let last = self
            .count(summary.id.name(), Root::Profile)
            .1
            .unwrap_or_default()
            .max(summary.updated_at());
        now.since(last).as_millis() as f64 / DAY_MILLISECONDS
    }

    pub fn state(&self, summary: &LessonSummary, now: Timestamp, stale_days: f64) -> LessonState {
        let is_agents = summary
            .revisions()
            .next_back()
            .is_some_and(|it| matches!(it.author, Author::Agent | Author::Review));
        let is_proven = self
            .all(summary.id.name(), Root::Profile)
            .iter()
            .any(|it| it.revision == summary.revision && it.run.has_succeeded());
        match summary {
            LessonSummary { archived: true, .. } => LessonState::Archived,
            LessonSummary { pinned: true, .. } => LessonState::Active,
            _ if self.idle_days(summary, now) >= stale_days => LessonState::Stale,
            _ if summary.trial().is_some_and(|it| it.verdict == TrialVerdict::Helps) => {
                LessonState::Active
            }
            _ if is_agents && !is_proven => LessonState::Candidate,
            _ => LessonState::Active,
        }
    }

    /// One for each revision, oldest first.
    pub fn outcomes(&self, summary: &LessonSummary) -> Vec<OutcomeObject> {
        let (name, mut all) = (summary.id.name(), Vec::<OutcomeObject>::new());
        for revision in 1..=summary.revision {
            let uses = self
                .all(name, Root::Profile)
                .iter()
                .rev()
                .filter(|it| it.revision == revision && it.run.end.is_some());
            let mut outcome = OutcomeObject {
                name: name.to_owned(),
                revision,
                trial: summary.trial_of(revision).cloned(),
                ..sum(&uses.map(|it| it.run).collect::<Vec<_>>())
            };
            if let Some(before) =
                all.iter().rfind(|it| !it.runs.is_empty()).filter(|_| !outcome.runs.is_empty())
            {
                outcome.worse = is_worse(&outcome, before);
                outcome.few_runs |= outcome.worse && before.few_runs;
            }
            all.push(outcome);
        }
        all
    }
}

fn sum(runs: &[&RunSummary]) -> OutcomeObject {
    let count = |holds: &dyn Fn(&RunSummary) -> bool| runs.iter().filter(|it| holds(it)).count();
    let median = |figure: fn((RunStatus, u32, u64)) -> u64| {
        let mut figures: Vec<_> = runs.iter().filter_map(|it| it.end).map(figure).collect();
        figures.sort_unstable();
        figures.get(figures.len() / 2).copied()
    };
    let succeeded = count(&RunSummary::has_succeeded);
    let checked = count(&|it| it.outcome() != RunOutcome::Unchecked);
    OutcomeObject {
        runs: runs.iter().map(|it| it.id).collect(),
        completed: count(&|it| it.status() == Some(RunStatus::Completed)),
        failed: count(&|it| it.status() == Some(RunStatus::Failed)),
        cancelled: count(&|it| it.status() == Some(RunStatus::Cancelled)),
        rated_good: count(&|it| it.rating == Some(Rating::Good)),
        rated_bad: count(&|it| it.rating == Some(Rating::Bad)),
        succeeded,
        unchecked: runs.len() - checked,
        likely_success: (checked > 0).then(|| wilson(succeeded as f64, checked as f64)),
        median_steps: median(|(_, steps, _)| steps.into()),
        median_tokens: median(|(.., tokens)| tokens),
        few_runs: checked < FEW_RUNS,
        ..OutcomeObject::default()
    }
}

/// It succeeds less often; or no more often, and takes half as many steps or tokens again. Unless
/// both have checked runs, all that can be compared is how often their runs fail to complete.
fn is_worse(newer: &OutcomeObject, older: &OutcomeObject) -> bool {
    let is_dearer =
        |newer: Option<u64>, older: Option<u64>| newer > older.map(|it| it.saturating_add(it / 2));
    let checked = |it: &OutcomeObject| it.runs.len() - it.unchecked;
    let [(good, all), (good_before, all_before)] = match checked(newer).min(checked(older)) {
        0 => [newer, older].map(|it| (it.runs.len() - it.failed, it.runs.len())),
        _ => [newer, older].map(|it| (it.succeeded, checked(it))),
    };
    let (share, before) = (good * all_before, good_before * all);
    share < before
        || (share == before
            && (is_dearer(newer.median_steps, older.median_steps)
                || is_dearer(newer.median_tokens, older.median_tokens)))
}

fn wilson(successes: f64, runs: f64) -> [f64; 2] {
    const Z: f64 = 1.96;
    let centre = successes + Z * Z / 2.0;
    let spread = Z * (successes * (runs - successes) / runs + Z * Z / 4.0).sqrt();
    [centre - spread, centre + spread]
        .map(|bound| (bound / (runs + Z * Z) * 100.0).round().abs() / 100.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_is_wide_where_runs_are_few() {
        assert_eq!(
            [super::wilson(1.0, 1.0), super::wilson(0.0, 3.0), super::wilson(80.0, 100.0)],
            [[0.21, 1.0], [0.0, 0.56], [0.71, 0.87]]
        );
    }
}
