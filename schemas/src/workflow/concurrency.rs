//! How many runs may work on one thing at a time.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::texts::Scalar;
use crate::Period;
use crate::events::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "the keys `key`, `limit`, `overlap` and `debounce`")]
#[schemars(deny_unknown_fields)]
pub struct Concurrency {
    /// A template of the inputs. It holds for all workflows of a team; by default it is this one's name.
    #[schemars(with = "Option<Scalar>")]
    pub key: Option<String>,
    /// The runs that may have the key at once.
    pub limit: NonZeroU32,
    pub overlap: KeyOverlap,
    /// A run waits this long first, and is skipped if a newer one with its key has come.
    #[serde(skip_serializing_if = "is_default")]
    pub debounce: Option<Period>,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self { key: None, limit: NonZeroU32::MIN, overlap: KeyOverlap::Queue, debounce: None }
    }
}

/// What a run does while others have its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyOverlap {
    Queue,
    Skip,
    /// It cancels the oldest of them, and begins once that has ended.
    Replace,
}
