//! Anthropic's Messages.

mod assemble;
mod render;

pub(crate) use self::assemble::MessagesParser;
pub(crate) use self::render::Messages;

/// Later ones refuse `temperature`, and many gateways know no other.
pub(crate) const VERSION: &str = "2023-06-01";
