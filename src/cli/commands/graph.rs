use kiroku_api::{AtTime, GraphQuery};
use kiroku_schemas::Timestamp;

use super::Outcome;
use super::submit::parse_time;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view::{graph, graph_formats};

/// See what has been learned, from which runs, and where it was used
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku graph
  kiroku graph why deploy
  kiroku graph --around deploy --format dot | dot -Tsvg > deploy.svg")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[arg(long, value_enum, default_value_t = Form::Text, global = true)]
    format: Form,
    /// As it was then: 2027-01-31T09:00:00Z, or "2027-01-31 09:00" in local time
    #[arg(long, value_name = "TIME", value_parser = parse_time, global = true)]
    at: Option<Timestamp>,
    /// Only what is near this skill, memory or run
    #[arg(long, value_name = "NODE")]
    around: Option<String>,
    /// How near, in edges
    #[arg(long, value_name = "N", default_value_t = 1, requires = "around")]
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    Text,
    Json,
    Dot,
    Mermaid,
}

#[derive(clap::Subcommand)]
enum Action {
    /// The chain of evidence behind a skill, a memory or a run
    #[command(after_help = "Example:\n  kiroku graph why deploy")]
    Why { node: String },
    /// Counts of nodes and edges
    #[command(after_help = "Example:\n  kiroku graph stats")]
    Stats,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let (at, format) = (self.at, if self.format == Form::Json { Format::Json } else { format });
        match self.action {
            Some(Action::Why { node }) => {
                format.print(&api.graph_evidence(node, AtTime { at }).await?, graph::why)?
            }
            Some(Action::Stats) => {
                format.print(&api.graph_stats(AtTime { at }).await?, graph::stats)?
            }
            None => {
                let graph = api
                    .graph(GraphQuery { at, around: self.around, depth: Some(self.depth) })
                    .await?;
                if graph.nodes.is_empty() && format == Format::Text {
                    output::note(
                        "nothing has been learned yet; `kiroku learn RUN` draws lessons from a run",
                    );
                }
                format.print(
                    &graph,
                    match self.format {
                        Form::Dot => graph_formats::dot,
                        Form::Mermaid => graph_formats::mermaid,
                        Form::Text | Form::Json => graph::text,
                    },
                )?;
            }
        }
        Ok(Status::Done)
    }
}
