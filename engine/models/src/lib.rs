//! Model providers: render a request, parse a stream, classify an error.
//!
//! Rendering is pure and versioned, so that any past request can be rebuilt from the log. Nothing
//! here retries: that is the core's to decide, on a durable timer.

mod anthropic;
mod assemble;
mod chat;
mod client;
mod credentials;
mod deadline;
mod diagnosis;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod render;
mod responses;
mod scripted;
mod waits;

pub use assemble::Delta;
pub use client::{Client, Listed, ServerQuery};
pub use credentials::Credentials;
pub use error::ModelError;
pub use kiroku_schemas::outcomes::Completion;
pub use render::{RENDERER, RenderError, RenderInput, Renderer, Request, retelling};

/// What is counted where a provider counts nothing.
fn estimate_tokens(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(4)
}
