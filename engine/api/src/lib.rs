//! Every operation that an entrance can ask for, by noun.
//!
//! A noun's table is the one place where an operation is declared. From it come a method of [`Api`],
//! its route, the check of the caller's role, its tracing span and the call of a client.

mod audit;
mod chats;
mod files;
mod foreground;
mod gateway;
mod grants;
mod learning;
mod operation;
mod runs;
mod schedules;
mod server;
mod tokens;
pub mod wire;
mod workflows;

pub use audit::*;
pub use chats::*;
pub use files::*;
pub use foreground::*;
pub use gateway::*;
pub use grants::*;
pub use kiroku_schemas::{ApiError as Error, ErrorCode};
pub use learning::*;
pub use operation::{Guard, Guarded, Operation, Transport};
pub use runs::*;
pub use schedules::*;
pub use server::*;
pub use tokens::*;
pub use workflows::*;

pub type Result<T> = std::result::Result<T, Error>;

/// Kiroku for one principal, in this process or on a server.
///
/// A run is named by its id, the start of its id or of its short id, or `last`.
pub trait Api:
    Runs
    + Files
    + Workflows
    + Schedules
    + Learning
    + Audit
    + Chats
    + Grants
    + Tokens
    + Server
    + Foreground
{
}

impl<
    T: Runs
        + Files
        + Workflows
        + Schedules
        + Learning
        + Audit
        + Chats
        + Grants
        + Tokens
        + Server
        + Foreground,
> Api for T
{
}

pub fn operations() -> impl Iterator<Item = &'static Operation> {
    [
        runs::TABLE,
        files::TABLE,
        workflows::TABLE,
        schedules::TABLE,
        learning::TABLE,
        audit::TABLE,
        chats::TABLE,
        grants::TABLE,
        tokens::TABLE,
        server::TABLE,
    ]
    .into_iter()
    .flatten()
}
