//! The server itself, and its tools.

use kiroku_schemas::access::Role;
use kiroku_schemas::api::{EventObject, McpObject, RunObject, ToolObject};
use kiroku_schemas::status::{Cleanup, Held, Moved, StatusObject};
use kiroku_schemas::{TeamId, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::{Document, Made};

operations! {
    trait Server;

    /// Whom the server takes the caller for, and what they can use
    GET "/v1/caller", Read:
    fn caller() -> Caller as Json;

    /// How many runs there are, and what is wrong just now
    GET "/v1/status", ReadServer:
    fn status() -> StatusObject as Json;
/// Metrics for Prometheus
    GET "/metrics", ReadMetrics:
    fn metrics() -> Document as Bytes;

    /// List the tools that the caller's runs can have, with the reason for any that is off
    GET "/v1/tools", Submit:
    fn list_tools() -> Vec<ToolObject> as Json;

    /// Queue a run that makes one call of a tool in `mcp_server.expose`, with no model
    POST "/v1/tools/{id}", Administer:
    fn call_tool(tool: String as Path, call: NewCall as Body) -> Made<RunObject> as Created;

    /// Try each MCP server, and say how it stands
    GET "/v1/mcp/servers", Administer:
    fn list_mcp_servers(query: McpQuery as Query) -> Vec<McpObject> as Json;

    /// An MCP server's newest events; without a name, the calls that Kiroku has served
    GET "/v1/mcp/events", Administer:
    fn mcp_events(query: McpQuery as Query) -> Vec<EventObject> as Json;

    /// Remove the temp folders and private homes that are past their time or their quota
    POST "/v1/gc", Administer:
    fn collect_garbage(query: DryRun as Query) -> Cleanup as Json;
    /// Give the server's machine the runs, schedules and notices of one that has been renamed or replaced
    POST "/v1/machines/{id}/move", Administer:
    fn move_work(machine: String as Path, query: DryRun as Query) -> Moved as Json;

/// Have all servers take up no work, and only answer requests
    POST "/v1/pause", Administer:
    fn pause(query: PauseQuery as Query) -> Held as Json;

    /// Let them go on; it answers with what they have held
    POST "/v1/unpause", Administer:
    fn unpause(query: UnpauseQuery as Query) -> Held as Json;
/// Make all indexes, and the skills' folder, again from the events
    POST "/v1/rebuild", Administer:
    fn rebuild() -> Rebuilt as Json;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// `null` for the owner of the home.
    pub user: Option<UserId>,
    pub team: Option<TeamId>,
    pub role: Role,
    /// Whether they may approve calls. Anyone who may submit can answer a question.
    pub may_approve: bool,
    /// The names that their runs can give.
    pub models: Vec<String>,
    /// Whether any process works the queue.
    pub has_server: bool,
    /// Whether the servers take up no work.
    pub is_paused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCall {
    pub arguments: serde_json::Map<String, serde_json::Value>,
    /// For where `mcp_server.workspace` is not set. Without either, the run gets a fresh one.
    pub workspace: Option<std::path::PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpQuery {
    /// Only this server; may be repeated for a list of servers.
    #[serde(default)]
    pub name: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rebuilt {
    pub runs: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DryRun {
    /// Only say what would be done.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseQuery {
    /// The log has been put back from a dump.
    #[serde(default)]
    pub restored: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnpauseQuery {
    /// Only say what would go on.
    #[serde(default)]
    pub dry_run: bool,
    /// After a restore, make up for the firings since the backup, as after any downtime.
    #[serde(default)]
    pub catch_up: bool,
    /// After a restore, go on though some runs would repeat what they did since the backup.
    #[serde(default)]
    pub repeat_runs: bool,
    /// After a restore, go on though the log has content that was erased since the backup.
    #[serde(default)]
    pub bring_back_erased: bool,
}
