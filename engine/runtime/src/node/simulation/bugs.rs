//! Bugs that are planted to show that the checks can fail. Most are changes to the store's SQL.

use super::{QUICK_SEEDS, one_in, simulate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    AcknowledgesWhatIsNotCommitted,
    DropsLetters,
    NeverTakesOverALease,
    QueuesARunWithNoTime,
    CountsSpendingTwice,
    KeepsNoNewTimer,
    StartsAnInheritedCommandAgain,
    OverlooksHolders,
    KeepsInboxItems,
}

impl Bug {
    pub(super) fn sabotage(self, sql: &str) -> Option<String> {
        let (right, wrong) = match self {
            Self::AcknowledgesWhatIsNotCommitted if sql == "COMMIT" && one_in(20) => {
                ("COMMIT", "ROLLBACK")
            }
            Self::DropsLetters => (
                "INSERT INTO inbox (stream, body) VALUES ($1, $2)",
                "DELETE FROM inbox WHERE 0 AND $1 = $2",
            ),
            Self::NeverTakesOverALease => ("holder <> $1 AND NOT EXISTS", "0 AND NOT EXISTS"),
            Self::QueuesARunWithNoTime => ("due_at = $6", "due_at = NULL"),
            Self::CountsSpendingTwice => ("calls = $9", "calls = calls + $9"),
            Self::KeepsNoNewTimer => {
                ("DO UPDATE SET due_at = $2, machine = $3, watches = $4", "DO NOTHING")
            }
            Self::OverlooksHolders => ("WHERE holds_key = $1", "WHERE 0 AND holds_key = $1"),
            Self::KeepsInboxItems if sql.starts_with("DELETE FROM inbox") && one_in(2) => {
                ("WHERE id", "WHERE 0 AND id")
            }
            _ => return None,
        };
        sql.contains(right).then(|| sql.replace(right, wrong))
    }
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, symptom) in [
        (Bug::AcknowledgesWhatIsNotCommitted, "before it was in the log"),
        (Bug::DropsLetters, "was acknowledged"),
        (Bug::NeverTakesOverALease, "never end"),
        (Bug::QueuesARunWithNoTime, "no lease, timer or wait"),
        (Bug::CountsSpendingTwice, "differs from a rebuild"),
        (Bug::KeepsNoNewTimer, "differs from a rebuild"),
        (Bug::StartsAnInheritedCommandAgain, "has started again"),
    ] {
        let mut verdicts = QUICK_SEEDS.filter_map(|seed| simulate(seed, Some(bug)).err());
        assert!(verdicts.any(|why| why.contains(symptom)), "{bug:?} has gone unnoticed");
    }
}
