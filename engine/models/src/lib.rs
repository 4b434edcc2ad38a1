//! Model providers: render a request, parse a stream, classify an error.
//!
//! Rendering is pure and versioned, so that any past request can be rebuilt from the log. Nothing
//! here retries: that is the core's to decide, on a durable timer.

mod chat;
mod client;
mod error;
mod scripted;

pub use chat::render::{RENDERER, RenderError, Renderer, Request, Scene};
pub use client::{Client, Completed, Delta};
pub use error::ModelError;

/// What is counted where a provider counts nothing.
pub fn estimate_tokens(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(4)
}
