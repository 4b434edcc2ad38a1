//! The durable half of the gateway: who may talk, the inbox, and the way from a chat to its run.
//! The `gateway` crate brings the connections.

mod attachments;
mod inbox;
mod pairing;
mod routing;
mod webhooks;

use kiroku_schemas::chat::Platform;
use kiroku_schemas::events::HookPoint;
use kiroku_schemas::text::{clip, without_nul};
use kiroku_store::Hints;
use kiroku_tools::plugins::HookInput;

pub use self::attachments::Files;
pub use self::inbox::Taken;
pub use self::routing::Handoff;
pub use self::webhooks::WebhookRequest;
use super::{Engine, Node};
use crate::Error;

const MAX_ERROR_BYTES: usize = 500;

impl Node {
    /// Whether this node has the platform's connection. It is to be asked again and again.
    pub async fn holds_connection(&self, platform: Platform) -> Result<bool, Error> {
        Ok(self.log().store.hold(&platform.to_string(), self.engine.record.id).await?)
    }

    /// Without an error, the platform has answered well.
    pub async fn report_contact(
        &self,
        platform: Platform,
        error: Option<&str>,
        is_a_change: bool,
    ) -> Result<(), Error> {
        let error = error.map(|why| self.engine.brief_error(why));
        self.log().store.report_contact(&platform.to_string(), error.clone()).await?;
        if is_a_change {
            self.engine.tell_hooks(HookInput {
                platform: Some(platform),
                error,
                ..HookInput::at(HookPoint::GatewayConnection)
            });
        }
        Ok(())
    }

    /// What a holder of the connection has left for the next.
    pub async fn bookmark(&self, platform: Platform, name: &str) -> Result<Option<String>, Error> {
        Ok(self.log().store.bookmark(&format!("{platform}:{name}")).await?)
    }

    pub async fn set_bookmark(
        &self,
        platform: Platform,
        name: &str,
        value: Option<&str>,
    ) -> Result<(), Error> {
        Ok(self.log().store.set_bookmark(&format!("{platform}:{name}"), value).await?)
    }

    /// They come when the inbox or the outbox may have more. Poll as well.
    pub fn hints(&self) -> Hints {
        self.log().store.hints()
    }
}

impl Engine {
    pub(super) fn brief_error(&self, why: &str) -> String {
        without_nul(&clip(&self.config.masked(why), MAX_ERROR_BYTES))
    }

    /// For the points at which hooks only listen. Nothing waits for them.
    pub(super) fn tell_hooks(&self, input: HookInput) {
        let loaded = self.tooling.loaded();
        if loaded.plugins.hook_points().contains(&input.event) {
            tokio::spawn(async move { loaded.plugins.run_hooks(&input).await });
        }
    }
}
