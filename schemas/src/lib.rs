//! The vocabulary that all of Kiroku shares: ids, events, transcripts, settings and API objects.
//!
//! The JSON forms of these types are a public interface; `schemas/json/` describes them. The Rust
//! items are not: they serve Kiroku's own crates.

pub mod access;
pub mod api;
pub mod audit;
pub mod board;
pub mod chat;
pub mod commands;
pub mod delivery;
pub mod envelope;
mod error;
pub mod events;
pub mod files;
pub mod grants;
mod ids;
mod image;
pub mod import;
pub mod json_schema;
pub mod labels;
pub mod learning;
pub mod live;
pub mod masker;
pub mod model;
mod money;
pub mod network;
pub mod outcomes;
mod period;
pub mod plugin;
pub mod requests;
pub mod schedule;
pub mod settings;
pub mod shell;
pub mod spellings;
pub mod status;
pub mod text;
pub mod text_file;
mod time;
pub mod timeline;
pub mod transcript;
pub mod trials;
pub mod variables;
pub mod workflow;

pub use error::{ApiError, ErrorCode};
pub use ids::{
    CallId, ChatId, Digest, LessonId, Machine, Marker, NodeId, RunId, SandboxName, StreamId,
    TeamId, UserId, Version, is_plain_name,
};
pub use image::{Image, ImageError};
pub use money::Money;
pub use period::Period;
pub use time::{Day, Timestamp};
