use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use kiroku_runtime::Node;
use kiroku_schemas::api::{Role, TokenObject};
use kiroku_schemas::requests::NewToken;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format, inert};
use crate::cli::view;

/// Make, list and revoke tokens for the HTTP API
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku tokens create ci --role submit")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print it this once
    #[command(after_help = "Example:\n  kiroku tokens create ci --role submit")]
    Create {
        /// The log records it as the actor of all that the token does
        name: String,
        /// Each role includes those before it
        #[arg(long, value_parser = PossibleValuesParser::new(ROLES.map(Role::as_str)).map(role_named))]
        role: Role,
    },
    /// List the tokens that have been made
    #[command(after_help = "Example:\n  kiroku tokens list")]
    List,
    /// Stop a token from working, at once and on every server
    #[command(after_help = "Example:\n  kiroku tokens revoke ci")]
    Revoke { name: String },
}

const ROLES: [Role; 3] = [Role::Read, Role::Submit, Role::Admin];

fn role_named(name: String) -> Role {
    ROLES.into_iter().find(|role| role.as_str() == name).unwrap_or(Role::Read)
}

impl Args {
    pub(super) async fn run(self, node: &Node, format: Format) -> Outcome {
        let (log, user) = (node.log(), node.config().user());
        match self.action {
            Action::Create { name, role } => {
                format.print(&log.create_token(NewToken { name, role }, user).await?, |made| {
                    made.token.clone().unwrap_or_default()
                })?;
                output::note("only its digest is kept, so it cannot be shown again");
            }
            Action::List => format.print(&log.tokens().await?, |all| {
                all.iter().map(line).collect::<Vec<_>>().join("\n")
            })?,
            Action::Revoke { name } => format.print(&log.revoke_token(&name, user).await?, line)?,
        }
        Ok(Status::Done)
    }
}

fn line(token: &TokenObject) -> String {
    let revoked = token
        .revoked_at
        .map(|at| format!(", revoked {}", view::date_and_time(at)))
        .unwrap_or_default();
    format!(
        "{:20}  {:6}  made {}{revoked}",
        inert(&token.name),
        token.role.as_str(),
        view::date_and_time(token.created_at)
    )
}
