//! The `kiroku` binary. An entrance only parses, calls the API and shows the result.

mod acp;
mod allocator;
mod cli;
mod conversation;
mod http;
mod mcp;
#[cfg(test)]
mod reference;
mod tui;
mod web;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::tune();
    kiroku_runtime::run_helper().unwrap_or_else(cli::main)
}
