//! After what a step runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Texts;
use crate::text::clip;

/// Without `needs`, all but the first look at all ordinary steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// All that it needs have completed.
    Success,
    /// Each has completed or was skipped.
    NoFailure,
    /// One of them has failed, or a step before that one.
    Failure,
    /// One of them is a gate that a person has denied, or comes after one.
    Denied,
    /// However they have ended, and also after a cancel.
    Always,
}

/// One, or a list of which any will do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "Texts")]
#[schemars(!try_from)]
pub enum Whens {
    One(When),
    Any(Vec<When>),
}

impl Default for Whens {
    fn default() -> Self {
        Self::One(When::Success)
    }
}

impl Whens {
    pub fn as_slice(&self) -> &[When] {
        match self {
            Self::One(when) => std::slice::from_ref(when),
            Self::Any(all) => all,
        }
    }

    pub fn has(&self, when: When) -> bool {
        self.as_slice().contains(&when)
    }

    /// Whether its step runs only while all goes well.
    pub fn is_ordinary(&self) -> bool {
        self.as_slice().iter().all(|it| matches!(it, When::Success | When::NoFailure))
    }
}

impl TryFrom<Texts> for Whens {
    type Error = String;

    fn try_from(words: Texts) -> Result<Self, String> {
        let wrong = |what: &str| {
            format!("`when` is success, no_failure, failure, denied or always, and not {what}")
        };
        let read = |word: &String| {
            serde_json::from_value(word.as_str().into())
                .map_err(|_| wrong(&format!("`{}`", clip(word, 60))))
        };
        let all: Vec<When> = words.as_slice().iter().map(read).collect::<Result<_, _>>()?;
        match all[..] {
            [] => Err(wrong("empty")),
            [only] => Ok(Self::One(only)),
            _ => Ok(Self::Any(all)),
        }
    }
}
