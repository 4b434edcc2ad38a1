//! What tokens, terminals and chats do to runs, and the rights that it takes.

mod access;
mod chats;
mod slash;
mod slash_files;
mod slash_workflows;

use std::ops::Deref;
use std::sync::Arc;

use kiroku_runtime::Node;

/// A node, with those actions added to its own.
#[derive(Clone)]
pub(crate) struct Actions(pub(crate) Arc<Node>);

impl Deref for Actions {
    type Target = Arc<Node>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
