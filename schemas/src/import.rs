//! What has become of another agent's home.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One thing that was found there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImportItem {
    pub kind: ImportKind,
    pub name: String,
    pub result: ImportResult,
    /// Why it was left, or how it differs here.
    pub note: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ImportKind {
    Setting,
    Variable,
    Persona,
    Skill,
    Memory,
    Schedule,
    Conversation,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImportResult {
    /// Or would be, in a dry run.
    Added,
    /// It was here already.
    Present,
    /// It could not be carried over.
    Left,
}
