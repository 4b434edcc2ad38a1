//! Tells the model where it is.

use jiff::tz::TimeZone;
use kiroku_executors::Executor;
use kiroku_schemas::events::Section;

use super::journal::Journal;
use crate::clock;

/// Who hears a turn.
#[derive(Clone, Copy)]
pub(super) enum Presence {
    Person,
    Nobody,
    /// A schedule has started the run, or another agent has.
    NobodyToAsk,
}

impl Presence {
    /// Of the open turn, or else of the next. `None` if that asks no model, or has no sandbox.
    pub(super) fn of(journal: &Journal) -> Option<Self> {
        let run = Some(journal.run()).filter(|run| run.needs_model() && !run.is_review())?;
        let in_chat = match run.next_message() {
            Some(message) => message.facts.in_chat,
            None => run.turn.as_ref()?.in_chat,
        };
        Some(if run.is_subagent() || run.origin.schedule.is_some() {
            Self::NobodyToAsk
        } else if in_chat || journal.control.is_attended {
            Self::Person
        } else {
            Self::Nobody
        })
    }

    fn words(self) -> &'static str {
        match self {
            Self::Person => "a person is present, and can answer a question",
            Self::Nobody => {
                "no person is present. An answer may take days, so make sensible choices and name them"
            }
            Self::NobodyToAsk => {
                "no person is present or can be asked. Make sensible choices and name them"
            }
        }
    }
}

/// What can change from one turn to the next. It has no time of day, which would defeat the provider's cache.
pub(super) fn of_turn(presence: Presence, executor: &dyn Executor) -> String {
    let today = jiff::Timestamp::from(clock::now()).to_zoned_datetime(TimeZone::system());
    lines([
        ("Date", Some(today.strftime("%A %Y-%m-%d, time zone %Z").to_string())),
        ("User", Some(presence.words().to_owned())),
        ("Sandbox", executor.describe_sandbox()),
    ])
}

pub(super) async fn section(presence: Presence, executor: &dyn Executor) -> Section {
    let survey = executor.survey().await;
    let text = [
        lines([("System", survey.system()), ("Shell", survey.shell())]),
        of_turn(presence, executor),
        lines([("Git, when this conversation began", survey.git())]),
    ];
    Section { title: "Environment".to_owned(), text: text.join("\n").trim().to_owned() }
}

fn lines<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let line = |(name, value): (&str, Option<String>)| Some(format!("- {name}: {}", value?));
    facts.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}
