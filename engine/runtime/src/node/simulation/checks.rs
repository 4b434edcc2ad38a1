//! The promises, as they are read off the database while all machines stand still.

use std::collections::BTreeSet;
use std::sync::Arc;

use kiroku_schemas::{Digest, RunId, Timestamp};
use tokio::runtime::Runtime;

use super::clients::{Petition, name_of};
use super::machine::paused_runtime;
use super::requests::Kind;
use super::{Story, Verdict, World};
use crate::Log;

const UNFINISHED: &str = "status IN ('queued', 'running', 'waiting')";

/// Each with the rows of it that mean anything.
const PROJECTIONS: [(&str, &str); 7] = [
    ("listeners", "1"),
    ("spending_totals", "1"),
    ("runs", "1"),
    ("dependencies", "run IN (SELECT id FROM runs WHERE gated > 0)"),
    ("spending", "1"),
    ("timers", "1"),
    ("cards", "1"),
];

pub(super) struct Inspector {
    world: Arc<World>,
    log: Log,
    runtime: Runtime,
}

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Inspector {
    pub(super) fn new(world: &Arc<World>) -> Self {
        let runtime = paused_runtime();
        let log = runtime.block_on(world.open_log(&world.config())).unwrap();
        Self { world: world.clone(), log, runtime }
    }

    fn require_none(&self, what: &str, select: &str) -> Verdict {
        let found = self.world.query(select);
        require(found.is_empty(), || format!("{what}: {found:?}"))
    }

    /// Runs, timers and inbox items.
    pub(super) fn unfinished(&self) -> Vec<String> {
        self.world.query(&format!(
            "SELECT id, status FROM runs WHERE {UNFINISHED} UNION ALL SELECT stream, due_at FROM timers
             UNION ALL SELECT stream, body FROM inbox"
        ))
    }

    /// If nothing is at work, and nobody is asked.
    pub(super) fn next_timer(&self) -> Option<Timestamp> {
        let select = format!(
            "SELECT min(due_at) FROM (SELECT due_at FROM timers UNION ALL SELECT due_at FROM runs WHERE gated <> 1 AND NOT key_gated)
             WHERE due_at < {} AND NOT EXISTS (SELECT 1 FROM runs JOIN streams ON stream = id WHERE holder IS NOT NULL OR asking OR id IN (SELECT stream FROM inbox))",
            Timestamp::NEVER.0
        );
        self.world.query(&select).pop()?.parse().ok().map(Timestamp)
    }

    pub(super) fn no_run_is_forgotten(&self) -> Verdict {
        self.require_none(
            "a run has no lease, timer or wait",
            &format!(
                "SELECT id FROM runs JOIN streams ON stream = id WHERE {UNFINISHED} AND holder IS NULL AND NOT held_up
                 AND (due_at IS NULL OR due_at = {} AND gated = 0)",
                Timestamp::NEVER.0
            ),
        )
    }

    pub(super) fn projections_equal_a_rebuild(&self) -> Verdict {
        let rows = || {
            let select = |(table, meaningful)| {
                self.world.query(&format!("SELECT '{table}', * FROM {table} WHERE {meaningful}"))
            };
            PROJECTIONS.into_iter().flat_map(select).collect::<BTreeSet<_>>()
        };
        let kept = rows();
        for (table, _) in PROJECTIONS {
            // No event is left to say what deleted runs have spent.
            let kept = if table == "spending" { "WHERE run NOT LIKE 'deleted %'" } else { "" };
            self.world.query(&format!("DELETE FROM {table} {kept}"));
        }
        self.runtime.block_on(self.log.rebuild()).map_err(|error| error.to_string())?;
        let rebuilt = rows();
        require(kept == rebuilt, || {
            format!(
                "{:?} differs from a rebuild, {:?}",
                kept.difference(&rebuilt).collect::<Vec<_>>(),
                rebuilt.difference(&kept).collect::<Vec<_>>()
            )
        })
    }

    pub(super) fn all_was_done_once(&self, petitions: &[Petition]) -> Verdict {
        for (place, petition) in petitions.iter().enumerate() {
            let run = petition.granted.flatten();
            let mut about_its_run =
                petitions.iter().filter(|it| run.is_some() && it.granted == Some(run));
            let messages = about_its_run
                .clone()
                .filter(|it| !matches!(it.command.kind, Kind::Cancel { .. } | Kind::Signal { .. }))
                .count();
            let may_be_cut_short =
                about_its_run.any(|it| {
                    matches!(it.command.kind, Kind::Cancel { .. }) || it.command.may_give_way
                }) || matches!(petition.command.kind, Kind::Schedule { overlap: "replace", .. });
            match (&petition.command.kind, run) {
                (Kind::Schedule { times, .. }, _) => {
                    self.fired_so_often(&name_of(place), *times)?
                }
                (_, Some(run)) => self.took_each_message(run, messages, may_be_cut_short)?,
                (_, None) => return Err("a run was acknowledged, and has no id".to_owned()),
            }
            for (deed, wanted) in &petition.command.deeds {
                let starts = self.world.record().starts.get(deed).map_or(0, Vec::len) as u32;
                require(starts == *wanted || (may_be_cut_short && starts < *wanted), || {
                    format!("{deed} has started {starts} times, and not {wanted}")
                })?;
            }
        }
        let wished = petitions.iter().filter(|it| {
            matches!(it.command.kind, Kind::Conversation { .. } | Kind::Workflow { .. })
        });
        let made = self.world.query("SELECT stream FROM events JOIN runs ON id = stream WHERE version = 1 AND parent IS NULL AND facts ->> 'schedule' IS NULL");
        require(made.len() == wished.count(), || {
            format!("a request has made two runs, among {made:?}")
        })?;
        self.require_none("a result was lost", "SELECT stream FROM events WHERE kind = 'tool.finished' AND facts ->> 'outcome' = 'unknown'")?;
        self.every_notice_has_arrived()
    }

    fn took_each_message(&self, run: RunId, sent: usize, may_be_cancelled: bool) -> Verdict {
        let taken = self
            .world
            .query(&format!(
                "SELECT 1 FROM events WHERE stream = '{run}' AND kind = 'message.queued'"
            ))
            .len();
        require(taken == sent, || {
            format!("run {run} has {taken} messages, though each of {sent} was acknowledged")
        })?;
        let status =
            self.world.query(&format!("SELECT status FROM runs WHERE id = '{run}'")).concat();
        require(status == "completed" || (may_be_cancelled && status == "cancelled"), || {
            format!("run {run} has ended as {status}")
        })
    }

    fn fired_so_often(&self, name: &str, times: u32) -> Verdict {
        let firings = self.world.query(&format!("SELECT facts ->> 'due_at' FROM events WHERE kind = 'run.created' AND facts ->> 'schedule' = '{name}'"));
        let instants: BTreeSet<_> = firings.iter().collect();
        require([firings.len(), instants.len()] == [times as usize; 2], || {
            format!(
                "schedule {name} was acknowledged for {times} runs, and has fired at {firings:?}"
            )
        })
    }

    fn every_notice_has_arrived(&self) -> Verdict {
        self.require_none(
            "a scheduled run has not had one notice of its result",
            "SELECT id FROM runs JOIN events AS created ON created.stream = id AND version = 1
             WHERE status = 'completed' AND created.facts ->> 'schedule' IS NOT NULL
             AND 1 <> (SELECT count(*) FROM events WHERE kind = 'delivery.queued' AND facts ->> 'run' = id)",
        )?;
        let queued = BTreeSet::from_iter(
            self.world
                .query("SELECT substr(stream, 10) FROM events WHERE kind = 'delivery.queued'"),
        );
        let arrived = &self.world.record().deliveries;
        require(queued == *arrived, || {
            format!("{queued:?} were to be delivered, and {arrived:?} have arrived")
        })
    }

    pub(super) fn the_log_verifies(&self) -> Verdict {
        let verification = self.runtime.block_on(self.log.verify(None)).unwrap();
        require(verification.ok, || format!("{:?}", verification.damage))
    }

    pub(super) fn the_log_verifies_and_replays(&self) -> Verdict {
        self.the_log_verifies()?;
        self.runtime.block_on(async {
            for run in self.world.query("SELECT id FROM runs") {
                let replay = self.log.replay(run.parse().unwrap()).await.unwrap();
                require(replay.ok, || format!("{replay:?}"))?;
            }
            Ok(())
        })
    }

    pub(super) fn story(&self) -> Story {
        let mut tally = self.world.sky.tally();
        for kind in self.world.query("SELECT kind FROM events") {
            *tally.entry(kind).or_default() += 1;
        }
        let events = self
            .world
            .query("SELECT stream, version, kind, time, facts FROM events ORDER BY position");
        Story { digest: Digest::of(events.concat().as_bytes()), tally }
    }
}
