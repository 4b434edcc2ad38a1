//! Wiping the copies that erased content leaves in the home and in the database's files. It takes
//! room, so it can fail. A bookmark then says that it is due, and whoever comes next does it.

use crate::Error;
use crate::node::Engine;

const BOOKMARK: &str = "scrub";

pub(super) fn copies_are_left(why: Error) -> String {
    format!(
        "copies may be left in the home or the database's files: {why}; once that is mended, a server wipes them, or `kiroku gc`, or the same command"
    )
}

impl Engine {
    pub(super) async fn is_scrub_due(&self) -> Result<bool, Error> {
        Ok(self.log.store.bookmark(BOOKMARK).await?.is_some())
    }

    pub(super) async fn mark_scrub_due(&self) -> Result<(), Error> {
        Ok(self.log.store.set_bookmark(BOOKMARK, Some("due")).await?)
    }

    pub(super) async fn scrub(&self, with_snapshots: bool) -> Result<(), Error> {
        self.sync_profile().await?;
        self.log.update_index().await?;
        if with_snapshots {
            self.log.wipe_released_snapshots(true).await?;
        }
        self.log.store.vacuum().await?;
        Ok(self.log.store.set_bookmark(BOOKMARK, None).await?)
    }

    /// Of an erasure that could not. Returns why it cannot now either.
    pub(in crate::node) async fn finish_scrub(&self) -> Option<String> {
        let finish =
            async { if self.is_scrub_due().await? { self.scrub(true).await } else { Ok(()) } };
        let why = Box::pin(finish).await.err()?;
        Some(format!("copies of what was erased may be left in the database's files: {why}"))
    }
}
