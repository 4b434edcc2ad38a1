//! A table under `[teams]`.

use crate::network::HostPattern;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DailyCost;

/// What a team's runs may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TeamSettings {
    /// Names under `[executors]`; the first is the team's default. Without it, only the server's default.
    pub executors: Option<Vec<String>>,
    /// Names under `[models]`, or `provider/id`; the first is the team's default. Without it, only the server's default.
    pub models: Option<Vec<String>>,
    /// Without it, those of `tools.toolsets`.
    pub toolsets: Option<Vec<String>>,
    /// Names under `[credentials]`, which all of the team's runs get.
    pub credentials: Vec<String>,
    /// The hosts that the team's own admins may grant its runs.
    pub hosts: Vec<HostPattern>,
    /// For all of the team's runs on one day in UTC. `budget.daily_cost` holds too.
    pub daily_cost: Option<DailyCost>,
    /// The most of its runs that all servers together work at once.
    pub concurrency: Option<NonZeroU32>,
}
