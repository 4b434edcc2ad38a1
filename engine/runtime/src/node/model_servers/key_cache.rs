//! The keys that commands have printed, kept in memory. A command never runs twice at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Such keys mostly last an hour, but a command may print one that it has itself kept for most of that.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);

/// By the command's text.
#[derive(Default)]
pub(super) struct KeyCache(Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Option<LastRun>>>>>);

struct LastRun {
    ended: Instant,
    outcome: Result<String, Fault>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) why: String,
    /// The command has printed a key before.
    pub(super) has_worked: bool,
}

impl KeyCache {
    /// `run` is awaited only if there is no young key but the `refused` one.
    pub(super) async fn get(
        &self,
        command: &str,
        refused: Option<&str>,
        run: impl Future<Output = Result<String, String>>,
    ) -> Result<String, Fault> {
        let asked = Instant::now();
        let slot = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(command.to_owned())
            .or_default()
            .clone();
        let mut last = slot.lock().await;
        let has_worked = match &*last {
            // Those who have waited for a run share even its failure.
            Some(LastRun { ended, outcome }) if *ended > asked => return outcome.clone(),
            Some(LastRun { ended, outcome: Ok(key) })
                if ended.elapsed() < MAX_AGE && refused != Some(key.as_str()) =>
            {
                return Ok(key.clone());
            }
            Some(LastRun { outcome, .. }) => outcome.as_ref().err().is_none_or(|it| it.has_worked),
            None => false,
        };
        let outcome = run.await.map_err(|why| Fault { why, has_worked });
        *last = Some(LastRun { ended: Instant::now(), outcome: outcome.clone() });
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_command_runs_once_for_all_and_again_for_a_key_that_is_refused_or_old() {
        let (cache, runs) = (KeyCache::default(), Cell::new(0));
        let get = |refused| {
            cache.get("command", refused, async {
                runs.set(runs.get() + 1);
                tokio::time::sleep(Duration::from_secs(1)).await;
                if runs.get() == 4 { Err("down".to_owned()) } else { Ok(runs.get().to_string()) }
            })
        };
        let all_get = async |refused, expected: Result<&str, Fault>| {
            let outcomes = join_all([refused; 5].map(get)).await;
            assert_eq!(outcomes, vec![expected.map(str::to_owned); 5]);
        };
        all_get(None, Ok("1")).await;
        all_get(None, Ok("1")).await;
        all_get(Some("1"), Ok("2")).await;
        all_get(Some("1"), Ok("2")).await;
        tokio::time::advance(MAX_AGE).await;
        all_get(None, Ok("3")).await;
        all_get(Some("3"), Err(Fault { why: "down".to_owned(), has_worked: true })).await;
        all_get(None, Ok("5")).await;
    }
}
