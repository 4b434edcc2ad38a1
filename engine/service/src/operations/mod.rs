//! The operations of `kiroku_api`, by noun.

mod audit;
mod chats;
mod files;
mod foreground;
mod grants;
mod learning;
mod runs;
mod schedules;
mod server;
mod tokens;
mod workflows;

pub(crate) use tokens::LastUses;
