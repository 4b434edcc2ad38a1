//! The tool registry and the built-in tools.
//!
//! A tool's mistake or failure is a result for the model to act on. Only a fault of the machine is
//! an error, and leaves the call open.

mod builtin;
mod registry;
mod schema;
mod text_file;
mod tool;

pub use registry::Registry;
pub use text_file::TextFile;
pub use tool::{Intent, Invocation, Report};
