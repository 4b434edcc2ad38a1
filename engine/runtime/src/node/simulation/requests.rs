//! What clients ask for, and how the model carries it out.

use std::fmt;

use kiroku_schemas::transcript::ToolCall;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::one_in;

/// More messages than may wait for a run.
const BURST: usize = 110;
const BURST_ODDS: u32 = 60;

/// A command, which is known by the number in its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct CallSummary(pub(super) u32);

impl CallSummary {
    pub(super) fn named_in(text: &str) -> Option<Self> {
        text.split_once("deed-")?
            .1
            .split(|it: char| !it.is_ascii_digit())
            .next()?
            .parse()
            .ok()
            .map(Self)
    }
}

impl fmt::Display for CallSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "deed-{}", self.0)
    }
}

/// One step of a prompt, which is a list of them in JSON.
#[derive(Serialize, Deserialize)]
pub(super) enum Action {
    Run(CallSummary),
    /// It needs approval.
    Destroy(CallSummary),
    Delegate(Vec<Vec<Action>>),
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Conversation {
        prompt: String,
    },
    Workflow {
        yaml: String,
        inner: String,
    },
    Schedule {
        prompt: String,
        times: u32,
        missed: &'static str,
        overlap: &'static str,
    },
    /// These three are about the run of the wish at that place.
    Signal {
        to: usize,
    },
    Message {
        to: usize,
        prompt: String,
    },
    Cancel {
        of: usize,
    },
}

#[derive(Clone, Debug)]
pub(super) struct RunCommand {
    pub(super) kind: Kind,
    /// With how often each is to start, unless its run is cancelled.
    pub(super) deeds: Vec<(CallSummary, u32)>,
    /// It is sent together with others, as soon as their run exists.
    pub(super) is_in_burst: bool,
    /// Another run with its concurrency key may take its place.
    pub(super) may_give_way: bool,
}

#[derive(Default)]
pub(super) struct Author {
    deeds_made: u32,
    deeds: Vec<(CallSummary, u32)>,
}

pub(super) fn invent() -> Vec<RunCommand> {
    let (mut author, mut wishes) = (Author::default(), vec![]);
    for _ in 0..fastrand::u8(2..6) {
        let place = wishes.len();
        match fastrand::u8(..4) {
            0 => wishes.push(author.command(Author::schedule)),
            1 => wishes.push(author.command(Author::workflow)),
            _ => {
                wishes.push(author.command(|it| Kind::Conversation { prompt: it.prompt(1) }));
                for _ in 0..fastrand::u8(..3) {
                    wishes.push(
                        author.command(|it| Kind::Message { to: place, prompt: it.prompt(1) }),
                    );
                }
            }
        }
        if matches!(wishes[place].kind, Kind::Conversation { .. }) && one_in(BURST_ODDS) {
            let message = |_: &mut Author| Kind::Message { to: place, prompt: "[]".to_owned() };
            wishes.extend(
                (0..BURST).map(|_| RunCommand { is_in_burst: true, ..author.command(message) }),
            );
        }
        if !matches!(wishes[place].kind, Kind::Schedule { .. }) && one_in(5) {
            wishes.push(author.command(|_| Kind::Cancel { of: place }));
        }
    }
    wishes
}

impl Author {
    pub(super) fn command(&mut self, write: impl FnOnce(&mut Self) -> Kind) -> RunCommand {
        RunCommand {
            kind: write(self),
            deeds: std::mem::take(&mut self.deeds),
            is_in_burst: false,
            may_give_way: false,
        }
    }

    pub(super) fn deed(&mut self, starts: u32) -> CallSummary {
        self.deeds_made += 1;
        self.deeds.push((CallSummary(self.deeds_made), starts));
        CallSummary(self.deeds_made)
    }

    fn actions(&mut self, depth: u8) -> Vec<Action> {
        let action = |_| match fastrand::u8(..6) {
            0 => Action::Destroy(self.deed(1)),
            1 if depth > 0 => {
                Action::Delegate((0..fastrand::u8(1..3)).map(|_| self.actions(depth - 1)).collect())
            }
            _ => Action::Run(self.deed(1)),
        };
        (0..fastrand::u8(1..3)).map(action).collect()
    }

    fn prompt(&mut self, depth: u8) -> String {
        prompt_of(&self.actions(depth))
    }

    fn schedule(&mut self) -> Kind {
        let times = fastrand::u32(1..4);
        Kind::Schedule {
            prompt: prompt_of(&[Action::Run(self.deed(times))]),
            times,
            missed: fastrand::choice(["skip", "latest", "all"]).unwrap(),
            overlap: fastrand::choice(["skip", "queue", "replace", "allow"]).unwrap(),
        }
    }

    fn workflow(&mut self) -> Kind {
        let mut yaml = "steps:\n".to_owned();
        for place in 0..fastrand::u8(2..5) {
            let needs: Vec<_> =
                (0..place).filter(|_| one_in(2)).map(|it| format!("s{it}")).collect();
            let work = match fastrand::u8(..7) {
                0 => format!("agent: '{}'", self.prompt(0)),
                1 => "sleep: 2s".to_owned(),
                2 => "approve: Well".to_owned(),
                3 => format!("shell: flaky {}, retries: 1", self.deed(2)),
                4 => format!("shell: echo {}, for_each: [a, b]", self.deed(2)),
                _ => format!("shell: echo {}", self.deed(1)),
            };
            yaml += &format!("  s{place}: {{ {work}, needs: [{}] }}\n", needs.join(", "));
        }
        Kind::Workflow { yaml, inner: String::new() }
    }
}

pub(super) fn prompt_of(actions: &[Action]) -> String {
    format!("DO {}", serde_json::to_string(actions).unwrap())
}

/// Like a real model, it knows only the request.
pub(super) fn next_call(request: &[u8]) -> Option<ToolCall> {
    #[derive(Deserialize)]
    struct Request {
        messages: Vec<Message>,
    }
    #[derive(Deserialize)]
    struct Message {
        role: String,
        content: Option<String>,
    }
    let Request { messages } = serde_json::from_slice(request).unwrap();
    let this_turn = &messages[messages.iter().rposition(|it| it.role == "user")?..];
    let (_, orders) = this_turn[0].content.as_ref()?.rsplit_once("DO ")?;
    let actions: Vec<Action> =
        serde_json::Deserializer::from_str(orders).into_iter().next()?.unwrap();
    let (name, arguments) = match actions
        .get(this_turn.iter().filter(|it| it.role == "assistant").count())?
    {
        Action::Run(deed) => ("terminal", json!({ "command": format!("echo {deed}") })),
        Action::Destroy(deed) => ("terminal", json!({ "command": format!("rm -r {deed}") })),
        Action::Delegate(goals) => {
            let tasks: Vec<_> = goals.iter().map(|it| json!({ "goal": prompt_of(it) })).collect();
            ("delegate_task", json!({ "tasks": tasks }))
        }
    };
    Some(ToolCall {
        name: name.to_owned(),
        arguments: arguments.to_string(),
        ..ToolCall::default()
    })
}
