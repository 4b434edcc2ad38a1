//! The board: top-level runs, by what they wait for. It has no state of its own.

use kiroku_schemas::api::{Activity, RunObject, RunStatus};
use kiroku_schemas::board::{CardObject, Column};
use kiroku_schemas::text::clip;
use kiroku_store::RunFilter;

use super::Folded;
use crate::{Error, Log, Scope, clock};

/// The most cards that are shown of each status.
const UNFINISHED: u32 = 200;
const FINISHED: u32 = 20;

const AT_DAILY_CAP: &str = "it waits for the next day, since a daily cap is reached:";

impl Folded {
    pub fn is_card(&self) -> bool {
        let origin = &self.run.origin;
        origin.lineage.is_none()
            && origin.chat.is_none()
            && origin.imported.is_none()
            && !self.run.erased
    }
}

impl Log {
    /// By column, and in each the oldest first.
    pub async fn board(&self, scope: &Scope) -> Result<Vec<CardObject>, Error> {
        let mut cards: Vec<CardObject> = vec![];
        for status in RunStatus::ALL {
            let filter = RunFilter {
                scope: scope.clone(),
                status: Some(status),
                on_board: true,
                ..RunFilter::default()
            };
            let limit = if status.is_finished() { FINISHED } else { UNFINISHED };
            for run in self.list(&filter, limit).await? {
                // One that moves on meanwhile is met twice.
                if cards.iter().all(|it| it.id != run.id) {
                    cards.push(self.card_of(run).await?);
                }
            }
        }
        cards.sort_by_key(|card| (card.column, card.id));
        Ok(cards)
    }

    async fn card_of(&self, run: RunObject) -> Result<CardObject, Error> {
        let mut waits = run.start_at > Some(clock::now());
        for other in run.after.iter().filter(|_| run.status == RunStatus::Queued) {
            waits |= !self.is_finished(*other).await?;
        }
        let hold_up = match run.activity {
            Some(Activity::AwaitingSignal { .. }) => Some("it waits for a signal".to_owned()),
            Some(Activity::AtDailyCap { .. }) => {
                Some(format!("{AT_DAILY_CAP} {}", run.daily_caps()))
            }
            Some(Activity::ModelUnavailable { reason, .. }) => {
                Some(format!("it waits for its model, since {}", reason.as_outage()))
            }
            _ => None,
        };
        let column = match run.status {
            RunStatus::Completed => Column::Done,
            RunStatus::Failed | RunStatus::Cancelled => Column::Failed,
            _ if run.has_stopped() => Column::Blocked,
            _ if hold_up.is_some() => Column::Todo,
            RunStatus::Queued if waits => Column::Todo,
            RunStatus::Queued => Column::Ready,
            RunStatus::Running | RunStatus::Waiting => Column::Running,
        };
        let request = run.approvals.first().map(|it| format!("it asks: {}", it.text));
        let request = request.or(hold_up);
        Ok(CardObject {
            id: run.id,
            title: clip(
                run.prompt.iter().flat_map(|it| it.trim().lines()).next().unwrap_or_default(),
                100,
            )
            .into_owned(),
            column,
            status: run.status,
            outcome: run.outcome,
            after: run.after,
            user: run.user,
            reason: request.or(run.error).or(run.problem).map(|it| clip(&it, 300).into_owned()),
            updated_at: run.updated_at,
        })
    }
}
