//! What a run tells its recipients. No model words any of it.

use kiroku_schemas::RunId;
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::delivery::{NoticeKind, Topic};
use kiroku_schemas::events::{RequestKind, RunEvent};
use kiroku_schemas::schedule::is_silent;

use crate::state::Run;

/// An event that the recipients may have to hear of, by what it says.
pub enum Tidings {
    Ended,
    Stuck(String),
}

impl Tidings {
    pub fn of(id: RunId, event: &RunEvent) -> Option<Self> {
        let short = id.short();
        Some(match event {
            RunEvent::TurnEnded { .. } | RunEvent::MessagesDropped { .. } => Self::Ended,
            RunEvent::ApprovalRequested { facts, content: Some(request) } => {
                let id = format!("{short}.{}", facts.call);
                let yes = match facts.kind {
                    RequestKind::Approval => format!("approve {id}"),
                    RequestKind::Question => format!("answer {id} TEXT"),
                };
                Self::Stuck(format!(
                    "It waits for you: `kiroku {yes}`, or `kiroku deny {id}`.\n\n{}",
                    request.text
                ))
            }
            RunEvent::Parked { content: Some(why), .. } => Self::Stuck(format!(
                "It is parked: {}\n\n`kiroku resume {short} --unpark` carries on.",
                why.text
            )),
            _ => return None,
        })
    }
}

impl Run {
    /// To be asked once the event has been applied.
    pub fn notice(&self, id: RunId, news: Tidings) -> Option<(Topic, String)> {
        let origin = &self.origin;
        // A child's end is its parent's business, and a later turn of a conversation is a person's.
        let is_own_end = origin.lineage.is_none() && (self.turns <= 1 || self.flow.is_some());
        let (kind, text) = match (news, self.status()) {
            (Tidings::Stuck(text), _) => (NoticeKind::Waiting, text),
            (Tidings::Ended, RunStatus::Completed) if is_own_end => {
                (NoticeKind::Completed, self.result()?.to_owned())
            }
            (Tidings::Ended, RunStatus::Failed) if is_own_end => {
                (NoticeKind::Failed, self.error().unwrap_or_default().to_owned())
            }
            (Tidings::Ended, _) => return None,
        };
        let run = Some(origin.lineage.map_or(id, |it| it.root));
        Some((Topic { kind, schedule: origin.schedule.clone(), due_at: origin.due_at, run }, text))
    }

    /// Its answer, if it has completed with something to say.
    pub fn result(&self) -> Option<&str> {
        self.answer().filter(|answer| self.status() == RunStatus::Completed && !is_silent(answer))
    }
}
