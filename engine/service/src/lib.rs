//! Kiroku's operations for one principal. Each authorises, and then makes one command or one query.

mod audit;
mod chats;
mod foreground;
mod host;
mod learning;
mod runs;
mod schedules;
mod server;
mod service;
mod tokens;

pub use host::{Bundle, Host};
use kiroku_api::{Error, ErrorCode, Result};
use service::Service;
