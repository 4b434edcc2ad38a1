//! Chat platforms. An [`Adapter`](adapter::Adapter) only speaks its platform's protocol. All else is
//! shared: here the connection, the markup and the sending, and in the runtime whatever is durable.

mod adapter;
mod api;
mod connection;
mod drafts;
mod markup;
mod outbox;
mod platforms;
mod socket;
mod turnstiles;
pub mod webhooks;

use std::sync::Arc;

use kiroku_runtime::{Error, Node};

use self::connection::Link;

pub struct Gateway(Vec<Arc<Link>>);

impl Gateway {
    /// Fails if the settings lack something that a platform or a webhook needs.
    pub fn new(node: &Arc<Node>) -> Result<Self, Error> {
        webhooks::check(node)?;
        let link = |(platform, settings)| {
            Ok(Link::new(
                node.clone(),
                platform,
                platforms::adapter(platform, settings, node.config())?,
            ))
        };
        node.config().settings.gateway.platforms().map(link).collect::<Result<_, _>>().map(Self)
    }

    /// Keeps each connection that no other node has, until the node closes.
    pub async fn serve(self) {
        futures::future::join_all(self.0.into_iter().map(Link::keep)).await;
    }
}
