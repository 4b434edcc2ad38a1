//! How a server follows the log's being paused.

use std::time::Duration;

use tracing::{info, warn};

use super::{Engine, Node, lock};
use crate::Error;
use crate::log::pause::Pause;

const POLL: Duration = Duration::from_millis(200);

impl Engine {
    /// As a server has last seen it. Any other process does what it is told.
    pub(super) fn pause(&self) -> Option<Pause> {
        *lock(&self.pause)
    }

    pub(super) async fn look_for_pause(&self) -> Result<(), Error> {
        let now = self.log.paused().await?;
        match (std::mem::replace(&mut *lock(&self.pause), now), now) {
            (None, Some(why)) => warn!(
                restored = why == Pause::Restored,
                "all work is paused, until `kiroku unpause`"
            ),
            (Some(_), None) => info!("work goes on"),
            _ => {}
        }
        Ok(())
    }

    pub(super) async fn until_unpaused(&self) {
        while self.pause().is_some() {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Node {
    /// Nobody has yet decided that the backup's tokens and runs are still good.
    pub fn is_restored(&self) -> bool {
        self.engine.pause() == Some(Pause::Restored)
    }

    /// `None` if the node is closing.
    pub async fn until_unpaused(&self) -> Option<()> {
        self.closing().run_until_cancelled(self.engine.until_unpaused()).await
    }

    /// For whoever has just changed it through this node.
    pub async fn look_for_pause(&self) -> Result<(), Error> {
        self.engine.look_for_pause().await
    }
}
