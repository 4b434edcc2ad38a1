use kiroku_schemas::api::ToolObject;

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{DIM, Format, NOTICE};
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
    let rows = tools.iter().map(|tool| {
        let about = match &tool.reason {
            Some(reason) => (NOTICE, format!("off: {reason}")),
            None => (DIM, view::one_line(&tool.description, 80)),
        };
        [(anstyle::Style::new(), format!("  {}", tool.name)), about]
    });
    view::table(tools.first().map(|tool| &tool.toolset), rows, &[])
}
