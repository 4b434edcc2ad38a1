//! Tells the operator when a trouble begins, and when it is over. What has been told is a bookmark,
//! which changes in the commit that queues the notices, so each is sent once among all nodes.

use std::time::Duration;

use kiroku_schemas::delivery::{Destination, NoticeKind, Topic};
use kiroku_schemas::status::Trouble;
use kiroku_store::StoreError;

use super::Engine;
use crate::log::deliveries;
use crate::{Error, clock, shortage};

const BOOKMARK: &str = "alarms";

impl Engine {
    pub fn alarm_destinations(&self) -> Result<Vec<Destination>, Error> {
        let to = self.config.settings.alarms.to.iter().map(|it| self.destination(it, None));
        to.collect::<Result<_, _>>().map_err(|why| Error::Invalid(format!("`alarms.to`: {why}")))
    }

    pub(super) async fn raise_alarms(&self) {
        let Some(to) = self.alarm_destinations().ok().filter(|it| !it.is_empty()) else { return };
        let mut seen = None;
        loop {
            match Box::pin(self.report_changes(&to, seen.take())).await {
                Ok(now) => seen = Some(now),
                // Another node has told it first.
                Err(Error::Store(StoreError::Conflict { .. })) => {}
                Err(error) => tracing::error!(%error, "alarms could not be raised"),
            }
            tokio::time::sleep(Duration::from_secs(
                self.config.settings.alarms.check_seconds.get().into(),
            ))
            .await;
        }
    }

    /// Only what two looks agree on counts, so that a restart or a short hiccup wakes nobody.
    async fn report_changes(
        &self,
        to: &[Destination],
        before: Option<Vec<Trouble>>,
    ) -> Result<Vec<Trouble>, Error> {
        let stored = self.log.store.bookmark(BOOKMARK).await?.unwrap_or_default();
        let now = self.log.status(&self.config).await?.troubles;
        let Some(before) = before else { return Ok(now) };
        let is_in =
            |all: &[Trouble], trouble: &Trouble| all.iter().any(|it| it.is_same_as(trouble));
        let told: Vec<Trouble> = serde_json::from_str(&stored).unwrap_or_default();
        let begun: Vec<_> =
            now.iter().filter(|it| is_in(&before, it) && !is_in(&told, it)).cloned().collect();
        let (over, lasting): (Vec<_>, Vec<_>) = told.into_iter().partition(|it| {
            let is_in_sight =
                !it.is_local() || !self.log.spans_machines || it.subject == self.record.machine.0;
            is_in_sight && !now.iter().chain(&before).any(|seen| seen.continues(it))
        });

        let news = begun
            .iter()
            .map(|it| (NoticeKind::Alarm, it))
            .chain(over.iter().map(|it| (NoticeKind::Cleared, it)));
        let mut appends = vec![];
        for (kind, trouble) in news {
            let text = if kind == NoticeKind::Cleared {
                format!("This is over: {}", trouble.text)
            } else {
                trouble.text.clone()
            };
            for to in to {
                let topic = Topic { kind, ..Topic::default() };
                appends.push(
                    deliveries::enqueue(topic, text.clone(), (to, None), None, clock::now())?.1,
                );
            }
        }
        if !appends.is_empty() {
            shortage::spend_reserve(&self.home);
            let told = serde_json::to_string(&[lasting, begun].concat())?;
            self.log.store.commit_with_bookmark(appends, BOOKMARK, &stored, &told).await?;
        }
        Ok(now)
    }
}
