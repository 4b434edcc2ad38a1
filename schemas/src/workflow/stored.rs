//! Workflows that are kept in the log under a name.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Input;
use crate::requests::WorkflowSource;
use crate::{TeamId, Timestamp, Version};

/// Which stored workflow a run is of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub id: String,
    pub revision: Version,
}

/// Its revision is the version of this event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowAdded {
    /// A person has added it, and no agent.
    pub vouched: bool,
    /// The name of the workflow whose end starts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// The texts by their paths, and the path of the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowFiles {
    pub main: String,
    pub files: BTreeMap<String, String>,
}

/// A workflow to store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorkflow {
    /// With the name of an earlier revision, such as `deploy@3`, that becomes the newest again.
    pub workflow: WorkflowSource,
    /// By default the one that its file gives it.
    pub name: Option<String>,
}

/// One revision of a stored workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoredWorkflow {
    /// Its name, after `TEAM/` for one of a team's.
    pub id: String,
    pub name: String,
    pub team: Option<TeamId>,
    pub revision: Version,
    pub description: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    /// The workflow whose end starts it.
    pub after: Option<String>,
    pub added_by: String,
    pub added_at: Timestamp,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<WorkflowFiles>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Takes `NAME`, `TEAM/NAME`, and either with `@REVISION`. No file of YAML is any of these.
pub fn as_stored_name(text: &str) -> Option<(&str, Option<Version>)> {
    let (id, revision) = match text.rsplit_once('@') {
        Some((id, revision)) => (id, Some(revision.parse().ok()?)),
        None => (text, None),
    };
    let is_part = |it: &str| crate::is_plain_name(it) && it.starts_with(char::is_alphanumeric);
    let is_a_files = [".yaml", ".yml", ".json"].iter().any(|it| id.ends_with(it));
    (id.splitn(2, '/').all(is_part) && !is_a_files).then_some((id, revision))
}

impl From<WorkflowFiles> for WorkflowSource {
    fn from(WorkflowFiles { main, files }: WorkflowFiles) -> Self {
        Self::Files { main, files }
    }
}

impl WorkflowSource {
    /// What a user has named: a file, or else a stored workflow.
    pub fn named(path: &std::path::Path) -> Self {
        match path.to_str().filter(|it| as_stored_name(it).is_some() && !path.is_file()) {
            Some(name) => Self::Text(name.to_owned()),
            None => Self::Path(path.to_owned()),
        }
    }

    pub fn stored_name(&self) -> Option<&str> {
        if let Self::Text(text) = self { as_stored_name(text).map(|_| text.as_str()) } else { None }
    }
}
