use anstyle::Style;
use clap::builder::{PossibleValuesParser, TypedValueParser as _};
use kiroku_schemas::access::Role;
use kiroku_schemas::api::TokenObject;
use kiroku_schemas::requests::NewToken;
use kiroku_schemas::{Period, TeamId};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, Format};
use crate::cli::view;

/// Make, list and revoke tokens for a server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku tokens create ci --role submit")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print it this once
    #[command(
        after_help = "Example:\n  kiroku tokens create alice --role submit --team data --expires 90d"
    )]
    Create {
        /// The log records it as the actor of all that the token does
        name: String,
        /// `admin` includes `submit`, and that includes `read`; `metrics` reads only /metrics
        #[arg(long, value_parser = PossibleValuesParser::new(Role::ALL.map(Role::as_str)).map(role_named))]
        role: Role,
        /// The role then holds only within this team
        #[arg(long, value_name = "TEAM")]
        team: Option<TeamId>,
        /// It stops working after this long, such as 30d [default: never]
        #[arg(long, value_name = "TIME")]
        expires: Option<Period>,
    },
    /// List the tokens that have been made
    #[command(after_help = "Example:\n  kiroku tokens list")]
    List,
    /// Stop a token, and those that it has made, at once and on every server
    #[command(after_help = "Example:\n  kiroku tokens revoke ci")]
    Revoke { name: String },
}

fn role_named(name: String) -> Role {
    Role::ALL.into_iter().find(|role| role.as_str() == name).unwrap_or(Role::Read)
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        match self.action {
            Action::Create { name, role, team, expires } => {
                let is_new_team =
                    team.is_some() && api.list_tokens().await?.iter().all(|it| it.team != team);
                let made = api.create_token(NewToken { name, role, team, expires }).await?.value;
                format.print(&made, |it| it.token.clone().unwrap_or_default())?;
                output::note("only its digest is kept, so it cannot be shown again");
                made.expires_at.inspect(|at| {
                    output::note(format!("it expires at {}", view::date_and_time(*at)))
                });
                made.warning.inspect(|it| output::note(format!("warning: {it}")));
                made.team.filter(|_| is_new_team).inspect(|team| {
                    output::note(format!("it is the first token of the team {team}"))
                });
            }
            Action::List => format.print(&api.list_tokens().await?, |all| table(all))?,
            Action::Revoke { name } => {
                let before = api.list_tokens().await?;
                let revoked = api.revoke_token(name).await?;
                let mut all = api.list_tokens().await?;
                all.retain(|it| {
                    it.name == revoked.name
                        || before
                            .iter()
                            .any(|old| old.name == it.name && old.revoked_at != it.revoked_at)
                });
                format.print(&revoked, |_| table(&all))?;
                view::schedules::paused(&revoked.paused_schedules)
                    .into_iter()
                    .for_each(output::note);
            }
        }
        Ok(Status::Done)
    }
}

fn table(tokens: &[TokenObject]) -> String {
    let row = |token: &TokenObject| {
        let end = match (token.revoked_at, token.expires_at) {
            (Some(at), _) => format!("revoked {}", view::date_and_time(at)),
            (_, Some(at)) if at <= jiff::Timestamp::now().into() => {
                format!("expired {}", view::date_and_time(at))
            }
            (_, at) => at.map_or("never".to_owned(), view::date_and_time),
        };
        let team = token.team.as_ref().map_or("-".to_owned(), ToString::to_string);
        let last_use = token.last_used_at.map_or("never".to_owned(), view::date_and_time);
        [
            token.name.clone(),
            token.role.as_str().to_owned(),
            team,
            view::date_and_time(token.created_at),
            token.created_by.clone(),
            last_use,
            end,
        ]
        .map(|text| (Style::new(), text))
    };
    view::table(
        ["NAME", "ROLE", "TEAM", "MADE", "BY", "LAST USED", "ENDS"],
        tokens.iter().map(row),
        &[],
    )
}
