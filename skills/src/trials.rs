//! What a trial's pairs of runs show, and what follows from that for the skill.

use kiroku_schemas::events::{Author, LessonEvent, LessonRevised};
use kiroku_schemas::learning::Saved;
use kiroku_schemas::trials::{
    Attempt, Difference, Differences, Pair, Totals, TrialFinished, TrialObject, TrialVerdict,
};
use kiroku_schemas::{LessonId, Timestamp};

use crate::{Draft, Lesson, LessonSummary, RunSummary};

const Z: f64 = 1.96;
/// Student's t at 95%, from one degree of freedom on.
const T: [f64; 10] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];
/// With fewer there is no verdict: success cannot give one, and steps that all differ alike would pass for a certainty.
pub const MIN_TASKS: usize = 4;

fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0 + 0.0
}

/// Bonett and Price's interval for paired shares, which holds for few pairs too.
fn of_success(pairs: &[Pair]) -> Difference {
    let only = |with| {
        pairs.iter().filter(|it| (it.with.succeeded, it.without.succeeded) == (with, !with)).count()
            as f64
    };
    let (wins, losses, all) = (only(true), only(false), pairs.len() as f64);
    let [up, down] = [wins, losses].map(|it| (it + 1.0) / (all + 2.0));
    let spread = Z * ((up + down - (up - down).powi(2)) / (all + 2.0)).sqrt();
    let likely = [up - down - spread, up - down + spread].map(|it| rounded(it.clamp(-1.0, 1.0)));
    Difference { mean: rounded((wins - losses) / all.max(1.0)), likely: Some(likely) }
}

fn of_figure<'a>(
    pairs: impl IntoIterator<Item = &'a Pair>,
    figure: fn(&Attempt) -> f64,
) -> Difference {
    let differences: Vec<_> =
        pairs.into_iter().map(|it| figure(&it.with) - figure(&it.without)).collect();
    let all = differences.len() as f64;
    let mean = differences.iter().sum::<f64>() / all.max(1.0);
    let likely = differences.len().checked_sub(2).map(|place| {
        let variance = differences.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (all - 1.0);
        let spread =
            T.get(place).copied().unwrap_or(Z + 2.7 / (all - 1.0)) * (variance / all).sqrt();
        [mean - spread, mean + spread].map(rounded)
    });
    Difference { mean: rounded(mean), likely }
}

fn steps(attempt: &Attempt) -> f64 {
    attempt.steps.into()
}

/// Success decides. Failing sooner is no saving, so steps count only where both have succeeded.
fn verdict(pairs: &[Pair]) -> TrialVerdict {
    let (success, both) =
        (of_success(pairs), pairs.iter().filter(|it| it.with.succeeded && it.without.succeeded));
    let steps = of_figure(both.clone(), steps).likely.filter(|_| both.count() >= MIN_TASKS);
    match (success.likely, steps) {
        (Some([low, _]), _) if low > 0.0 => TrialVerdict::Helps,
        (Some([_, high]), _) if high < 0.0 => TrialVerdict::Harms,
        (_, Some([_, high])) if high < 0.0 && success.mean >= 0.0 => TrialVerdict::Helps,
        (_, Some([low, _])) if low > 0.0 && success.mean <= 0.0 => TrialVerdict::Harms,
        _ => TrialVerdict::Unclear,
    }
}

pub fn judge(skill: &str, facts: TrialFinished, time: Timestamp) -> TrialObject {
    let pairs = &facts.pairs;
    let totals = |side: fn(&Pair) -> Attempt| Totals {
        runs: pairs.len(),
        succeeded: pairs.iter().filter(|it| side(it).succeeded).count(),
        steps: pairs.iter().map(|it| u64::from(side(it).steps)).sum(),
        tokens: pairs.iter().map(|it| side(it).tokens).fold(0, u64::saturating_add),
    };
    TrialObject {
        skill: skill.to_owned(),
        with: totals(|it| it.with),
        without: totals(|it| it.without),
        difference: Differences {
            success: of_success(pairs),
            steps: of_figure(pairs, steps),
            tokens: of_figure(pairs, |it| it.tokens as f64),
        },
        verdict: verdict(pairs),
        time,
        facts,
    }
}

pub(crate) fn saved(skill: &LessonId, trial: &TrialObject, runs: &[RunSummary]) -> Saved {
    let has_used_it = |run: &&RunSummary| {
        run.uses.iter().any(|(it, _)| (&it.lesson, it.revision) == (skill, trial.facts.revision))
    };
    let runs = runs.iter().filter(has_used_it).map(|it| 1 + it.others).sum();
    let in_all = |each: Difference| (each.mean * runs as f64).round() as i64;
    let Differences { success, steps, tokens } = trial.difference;
    Saved {
        runs,
        failures: in_all(success),
        steps: in_all(steps).saturating_neg(),
        tokens: in_all(tokens).saturating_neg(),
    }
}

impl LessonSummary {
    /// Of its newest revision.
    pub fn trial(&self) -> Option<&TrialObject> {
        self.trial_of(self.revision)
    }

    /// The one with the most tasks, and of those the newest.
    pub fn trial_of(&self, revision: u32) -> Option<&TrialObject> {
        self.trials.iter().filter(|it| it.facts.revision == revision).max_by_key(|it| it.with.runs)
    }

    /// The agent has written its newest revision, and no person has had a say in that.
    pub fn is_the_agents(&self) -> bool {
        let newest = self.revisions().next_back();
        !self.pinned
            && newest.is_some_and(|it| {
                matches!(it.author, Author::Agent | Author::Review) && it.actor == "model"
            })
    }
}

impl Lesson {
    /// Goes back to what its newest revision has lost against, if that is the agent's and has done harm.
    pub fn withdraw_if_harmful(&self) -> Vec<LessonEvent> {
        let summary = &self.summary;
        let harm = summary
            .trial()
            .filter(|it| it.verdict == TrialVerdict::Harms && summary.is_the_agents());
        let Some(TrialFinished { revision, against, .. }) = harm.map(|it| &it.facts) else {
            return vec![];
        };
        let restores = Some(*against).filter(|it| *it > 0);
        self.write(Draft {
            facts: LessonRevised { author: Author::Engine, restores, ..LessonRevised::default() },
            reason: format!("revision {revision} has done harm in a trial"),
            body: restores.map(|it| self.body_at(it)),
        })
    }
}

#[cfg(test)]
mod tests {
    use kiroku_schemas::RunId;

    use super::*;

    /// Each side has its steps, which are negative for a failure.
    fn pairs(all: &[(i32, i32)]) -> Vec<Pair> {
        let run: RunId = "01900000-0000-7000-8000-000000000000".parse().unwrap();
        let attempt = |steps: i32| Attempt {
            run,
            succeeded: steps > 0,
            steps: steps.unsigned_abs(),
            tokens: 0,
        };
        all.iter()
            .map(|(with, without)| Pair {
                task: run,
                with: attempt(*with),
                without: attempt(*without),
            })
            .collect()
    }

    #[test]
    fn only_enough_pairs_that_agree_give_a_verdict() {
        use TrialVerdict::{Harms, Helps, Unclear};
        for (all, expected) in [
            (&[(2, -2); 3][..], Unclear),
            (&[(2, -2); 4], Helps),
            (&[(-2, 2); 4], Harms),
            (&[(2, -2), (2, -2), (2, -2), (-2, 2)], Unclear),
            (&[(-1, -9); 8], Unclear),
            (&[(2, 5), (2, 6), (3, 5), (2, 5)], Helps),
            (&[(2, 5), (2, 6), (3, 5), (2, 5), (-1, 5)], Unclear),
            (&[(2, 5), (6, 2), (3, 5), (2, 5)], Unclear),
        ] {
            assert_eq!(verdict(&pairs(all)), expected, "{all:?}");
        }
        assert_eq!(
            of_success(&pairs(&[(2, -2); 4])),
            Difference { mean: 1.0, likely: Some([0.07, 1.0]) }
        );
    }
}
