//! Tries each MCP server and plugin.

use kiroku_config::Config;
use kiroku_runtime::Tooling;
use kiroku_schemas::NodeId;
use kiroku_schemas::api::{Checkup, Health};
use kiroku_schemas::events::McpState;
use kiroku_schemas::text::count;
use kiroku_tools::mcp::{Patience, ServerState};

pub(super) async fn check(config: &Config) -> Vec<Checkup> {
    let (news, _unheard) = tokio::sync::mpsc::unbounded_channel();
    let tooling =
        Tooling::new(config, config.home.root(), NodeId(kiroku_runtime::clock::new_id()), news);
    tooling.hub.ready(None, Patience::Full).await;
    let loaded = tooling.loaded();
    let checkup =
        |name: String, fine: String, faults: Vec<String>, otherwise| match faults.is_empty() {
            true => Checkup { name, health: Health::Ok, detail: fine },
            false => Checkup { name, health: otherwise, detail: faults.join("\n") },
        };

    let mut checkups = vec![];
    for ServerState { name, status, error, warnings, .. } in tooling.hub.server_states() {
        let is_enabled = loaded.servers.get(&name).is_some_and(|it| it.enabled);
        let fine = if is_enabled {
            format!("offers {}", count(status.tools, "tool"))
        } else {
            "is off".to_owned()
        };
        let otherwise =
            if status.state == McpState::Connected { Health::Warning } else { Health::Failed };
        let faults = error.filter(|_| is_enabled).into_iter().chain(warnings).collect();
        checkups.push(checkup(format!("mcp {name}"), fine, faults, otherwise));
    }
    for (name, faults) in &loaded.plugins.faults {
        checkups.push(checkup(
            format!("plugin {name}"),
            "is loaded".to_owned(),
            faults.clone(),
            Health::Failed,
        ));
    }
    if let Some(toolsets) = &loaded.settings.toolsets {
        let unknown = toolsets.iter().filter_map(|name| tooling.check_toolset(name).err());
        let faults = unknown.map(|error| format!("{error}; {}", error.hint)).collect();
        checkups.push(checkup("toolsets".to_owned(), toolsets.join(", "), faults, Health::Failed));
    }
    tooling.hub.close().await;
    checkups
}
