use kiroku_schemas::api::ToolObject;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{BOLD, DIM, Format, NOTICE, inert, paint};
use crate::cli::view;

/// List every tool by toolset, with the reason for any that is off
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku tools")]
pub(in crate::cli) struct Args {}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        format.print(&api.list_tools().await?, |tools| {
            let toolsets = tools.chunk_by(|one, other| one.toolset == other.toolset);
            toolsets.map(toolset).collect::<Vec<_>>().join("\n")
        })?;
        Ok(Status::Done)
    }
}

fn toolset(tools: &[ToolObject]) -> String {
    let width = tools.iter().map(|tool| tool.name.len()).max().unwrap_or(0);
    let line = |tool: &ToolObject| {
        let about = match &tool.reason {
            Some(reason) => paint(NOTICE, format!("off: {reason}")),
            None => paint(DIM, view::one_line(&tool.description, 80)),
        };
        format!("\n  {:width$}  {about}", inert(&tool.name))
    };
    let heading = tools.first().map(|tool| paint(BOLD, &tool.toolset)).unwrap_or_default();
    heading + &tools.iter().map(line).collect::<String>()
}
