//! Sees to schedules and deliveries as they fall due. It sleeps until the first of them, so those
//! that are idle cost nothing.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use kiroku_schemas::{StreamId, Timestamp, Version};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Engine;
use crate::Error;
use crate::log::{deliveries, schedules};

/// Of each kind at once, so that slow webhooks hold up no schedule.
const AT_ONCE: usize = 64;
/// Behind the store's hints, for the timers that other processes have set.
const POLL: Duration = Duration::from_millis(500);
/// Hints come with every run that starts or ends, and few of them mean a timer.
const HINT_PAUSE: Duration = Duration::from_millis(20);
/// After a failure, before the same stream is tried again.
const COOL_DOWN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Timed {
    Schedules,
    Deliveries,
}

impl Timed {
    fn prefix(self) -> &'static str {
        match self {
            Self::Schedules => schedules::PREFIX,
            Self::Deliveries => deliveries::PREFIX,
        }
    }

    async fn see_to(
        self,
        engine: &Arc<Engine>,
        stream: &StreamId,
        seen: Version,
        now: Timestamp,
    ) -> Result<(), Error> {
        let name = stream.0.strip_prefix(self.prefix()).unwrap_or_default();
        match self {
            Self::Schedules => engine.tick(name, now).await,
            Self::Deliveries => engine.attempt_delivery(name, seen).await,
        }
    }
}

impl Engine {
    pub(super) async fn keep_time(self: &Arc<Self>, kind: Timed) {
        let (store, mut hints) = (&self.log.store, self.log.store.hints());
        let machine = Some(&self.record.machine).filter(|_| self.log.spans_machines);
        let mut tasks = JoinSet::new();
        // Those under way, and those that have failed, with the end of their rest.
        let mut passed_over: HashMap<StreamId, Option<Instant>> = HashMap::new();
        loop {
            self.until_unpaused().await;
            passed_over.retain(|_, until| until.is_none_or(|until| until > Instant::now()));
            let (asked_at, limit) =
                (Instant::now(), (AT_ONCE + passed_over.len()).try_into().unwrap_or(u32::MAX));
            let timers =
                store.timers(kind.prefix(), machine, limit).await.unwrap_or_else(|error| {
                    tracing::error!(%error, "the timers cannot be read");
                    Default::default()
                });
            for (stream, seen) in timers.due {
                if tasks.len() < AT_ONCE && !passed_over.contains_key(&stream) {
                    passed_over.insert(stream.clone(), None);
                    let engine = self.clone();
                    tasks.spawn(async move {
                        let done =
                            AssertUnwindSafe(kind.see_to(&engine, &stream, seen, timers.now))
                                .catch_unwind()
                                .await;
                        (
                            stream,
                            done.unwrap_or_else(|_| {
                                Err(Error::Bug("a timer's work panicked".to_owned()))
                            }),
                        )
                    });
                }
            }
            let wait = timers.next.map_or(POLL, |next| next.since(timers.now).min(POLL));
            let hint = async {
                tokio::time::sleep(HINT_PAUSE).await;
                hints.next().await
            };
            let first = tokio::select! {
                biased;
                Some(ended) = tasks.join_next() => Some(ended),
                () = tokio::time::sleep_until(asked_at + wait) => None,
                () = hint => None,
            };
            for (stream, done) in
                first.into_iter().chain(std::iter::from_fn(|| tasks.try_join_next())).flatten()
            {
                if let Err(error) = &done {
                    tracing::error!(%stream, %error, "a timer could not be seen to, and will be tried again");
                }
                passed_over.insert(
                    stream,
                    Some(Instant::now() + if done.is_ok() { Duration::ZERO } else { COOL_DOWN }),
                );
            }
        }
    }
}
