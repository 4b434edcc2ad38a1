//! Chat platforms. An [`Adapter`](adapter::Adapter) only speaks its platform's protocol. All else is
//! shared: here the connection, the markup and the sending, and in the service whatever is durable.

mod adapter;
mod api;
mod connection;
mod drafts;
mod markup;
mod outbox;
mod platforms;
mod send_queues;
mod socket;
pub mod webhooks;

use std::sync::Arc;

use kiroku_api::{Error, GatewayHost};

use self::connection::Link;

pub struct Gateway(Vec<Arc<Link>>);

impl Gateway {
    /// Fails if the settings lack something that a platform or a webhook needs.
    pub fn new(host: &Arc<dyn GatewayHost>) -> Result<Self, Error> {
        host.settings().webhooks.values().try_for_each(|it| host.check_webhook(it))?;
        let link = |(platform, settings)| {
            Ok(Link::new(host.clone(), platform, platforms::adapter(platform, settings, &**host)?))
        };
        host.settings().platforms().map(link).collect::<Result<_, _>>().map(Self)
    }

    /// Keeps each connection that no other node has, until the node closes.
    pub async fn serve(self) {
        futures::future::join_all(self.0.into_iter().map(Link::keep)).await;
    }
}
