//! Slash commands, which are the same in every entrance.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RunId, Version};

/// Each with its arguments, and what it does.
#[rustfmt::skip]
pub const COMMANDS: [(&str, &str, &str); 17] = [
    ("new", "", "start a new conversation"),
    ("stop", "", "stop what is going on, and drop what waits"),
    ("status", "", "how this conversation stands"),
    ("retry", "", "answer the last message anew"),
    ("diff", "", "what this conversation has changed in files"),
    ("undo", "[all]", "revert the files of the newest turn that changed any, or of all"),
    ("model", "[NAME]", "list the models, or choose one"),
    ("compress", "", "sum the conversation up, to make room"),
    ("approve", "[ID] [always]", "let a call run"),
    ("deny", "[ID] [REASON]", "refuse it"),
    ("skills", "", "list the skills; /NAME uses one"),
    ("memory", "", "what is remembered for you"),
    ("rate", "good|bad", "say how this conversation went"),
    ("usage", "", "this conversation's tokens and cost"),
    ("board", "[watch CARD]", "your cards; or hear when one is blocked, done or failed"),
    ("workflow", "[NAME [INPUT=VALUE]…]", "list the stored workflows, or start one"),
    ("help", "", "this list"),
];

/// What has come of something that was typed. What concerns an entrance's own state is left to it. All texts are Markdown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CommandReply {
    /// It is a prompt, or the answer to a question.
    NoCommand,
    Say {
        text: String,
    },
    /// The turn's own end says so.
    Stopped,
    /// Let go of the run, and say this.
    New {
        text: String,
    },
    /// Use this model from the next message on, and say this.
    Model {
        name: String,
        text: String,
    },
    /// Send this in place of the command.
    Prompt {
        text: String,
    },
    /// Give the run a turn that only compresses.
    Compress,
    /// Go on in a fork of this run, at this version.
    Retry {
        run: RunId,
        at: Version,
    },
}

pub fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(first, rest)| (first, rest.trim()))
}

/// `!` does for `/`, which some apps keep to themselves.
pub fn name_in(text: &str) -> Option<String> {
    let name = first_word(text.trim()).0.strip_prefix(['/', '!'])?;
    crate::is_plain_name(name).then(|| name.to_lowercase())
}

/// The one of [`COMMANDS`] that the text gives.
pub fn command_in(text: &str) -> Option<&'static str> {
    let name = name_in(text)?;
    COMMANDS.iter().map(|(known, ..)| *known).find(|known| *known == name)
}
