//! The clocks, and the faults that do not belong to one machine.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use kiroku_schemas::Timestamp;
use kiroku_store::StoreError;
use kiroku_store::simulated::{Passage, Weather};
use tokio::time::Instant;

use super::{Bug, Tally, milliseconds, one_in};
use crate::node::lock;

const EPOCH: i64 = 1_800_000_000_000;
const DISK_BYTES: u64 = 64 << 20;
/// What the reserve of such a disk is made of.
const PIECES: u64 = 8;
const PIECE_BYTES: u64 = 128 << 10;

pub(super) struct Sky {
    pub(super) bug: Option<Bug>,
    /// The folder whose pieces make room on a full disk.
    reserve: PathBuf,
    state: Mutex<State>,
}

/// The faults that last for hours.
#[derive(Clone, Copy, Default)]
pub(super) struct Season {
    pub(super) is_provider_down: bool,
    pub(super) disk: Fullness,
    /// Of all clocks.
    pub(super) skew: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fullness {
    #[default]
    Roomy,
    Low,
    Full,
}

#[derive(Default)]
struct State {
    /// Up to the start of this round.
    elapsed: Duration,
    turn: Option<Turn>,
    /// By how much all clocks have been set forward, as by a long sleep,
    leapt: i64,
    /// and by how much the database's alone is off.
    database_skew: i64,
    is_clear: bool,
    database_down_until: Duration,
    disk_full_until: Duration,
    provider_down_until: Duration,
    season: Season,
    tally: Tally,
}

/// One machine's share of a round.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) began: Instant,
    pub(super) skew: i64,
}

impl State {
    fn elapsed(&self) -> Duration {
        self.elapsed + self.turn.map_or(Duration::ZERO, |turn| turn.began.elapsed())
    }

    fn time(&self, skew: i64) -> Timestamp {
        Timestamp(EPOCH + self.leapt + self.season.skew + skew).plus(self.elapsed())
    }

    /// Outside a turn, it is the inspector who asks.
    fn is_stormy(&self) -> bool {
        !self.is_clear && self.turn.is_some()
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.to_owned()).or_default() += 1;
    }
}

/// Enough to end a lease, or to keep a dead one alive.
pub(super) fn any_skew() -> i64 {
    fastrand::i64(-3000..3000)
}

impl Sky {
    pub(super) fn new(bug: Option<Bug>, reserve: PathBuf) -> Self {
        Self { bug, reserve, state: Mutex::default() }
    }

    pub(super) fn set(&self, season: Season) {
        lock(&self.state).season = season;
    }

    pub(super) fn true_time(&self) -> Timestamp {
        Timestamp(EPOCH).plus(self.elapsed())
    }

    /// Its size, and what is free of it.
    pub(super) fn disk(&self) -> (u64, u64) {
        let given_up = || PIECES - self.reserve.read_dir().map_or(0, |it| it.count() as u64);
        let free = match lock(&self.state).season.disk {
            Fullness::Roomy => DISK_BYTES / 2,
            Fullness::Low => DISK_BYTES / 20,
            Fullness::Full => given_up() * PIECE_BYTES,
        };
        (DISK_BYTES, free)
    }

    /// It never jumps.
    pub(super) fn elapsed(&self) -> Duration {
        lock(&self.state).elapsed()
    }

    /// By the clock of the machine whose turn it is.
    pub(super) fn local_time(&self) -> Timestamp {
        let state = lock(&self.state);
        state.time(state.turn.map_or(0, |turn| turn.skew))
    }

    pub(super) fn give_turn(&self, turn: Option<Turn>) {
        lock(&self.state).turn = turn;
    }

    pub(super) fn advance(&self, length: Duration) {
        lock(&self.state).elapsed += length;
    }

    /// Spares the simulation a wait in which nothing happens.
    pub(super) fn leap_to(&self, time: Timestamp) {
        let mut state = lock(&self.state);
        state.leapt += (time.0 - state.time(0).0).max(0);
    }

    pub(super) fn worsen(&self) {
        let mut state = lock(&self.state);
        let until = state.elapsed + milliseconds(10..1500);
        match fastrand::u32(..150) {
            0 => state.database_down_until = until,
            1 => state.disk_full_until = until,
            2 => state.provider_down_until = until,
            3 => {
                state.count("clock jump");
                state.database_skew = any_skew();
            }
            4 => {
                state.count("clock jump");
                state.leapt += fastrand::i64(1000..200_000);
            }
            _ => {}
        }
    }

    pub(super) fn clear(&self) {
        let mut state = lock(&self.state);
        (state.is_clear, state.database_skew) = (true, 0);
    }

    /// Only in the storm.
    pub(super) fn strikes(&self, many: u32) -> bool {
        lock(&self.state).is_stormy() && one_in(many)
    }

    pub(super) fn is_provider_down(&self) -> bool {
        let state = lock(&self.state);
        state.season.is_provider_down
            || (state.is_stormy() && state.elapsed() < state.provider_down_until)
    }

    pub(super) fn count(&self, what: &str) {
        lock(&self.state).count(what);
    }

    pub(super) fn tally(&self) -> Tally {
        lock(&self.state).tally.clone()
    }
}

impl Weather for Sky {
    fn now(&self) -> Timestamp {
        let state = lock(&self.state);
        state.time(state.database_skew)
    }

    fn pass(&self, passage: Passage) -> (Duration, Result<(), StoreError>) {
        if passage == Passage::Write && self.disk().1 == 0 {
            return (Duration::from_millis(1), Err(StoreError::Full));
        }
        let mut state = lock(&self.state);
        if !state.is_stormy() {
            // With no delay at all, a node that spins would stop time.
            let is_a_nodes_request =
                state.turn.is_some() && matches!(passage, Passage::Read | Passage::Write);
            return (Duration::from_millis(is_a_nodes_request.into()), Ok(()));
        }
        let cut = || StoreError::Unavailable("the connection was cut".to_owned());
        let fault = match passage {
            Passage::Acknowledgement if one_in(25) => Some(("lost acknowledgement", cut())),
            Passage::Write if state.elapsed() < state.disk_full_until => {
                Some(("full disk", StoreError::Full))
            }
            Passage::Read | Passage::Write if state.elapsed() < state.database_down_until => {
                Some(("outage", cut()))
            }
            _ => None,
        };
        let delay = milliseconds(if one_in(50) { 20..300 } else { 1..8 });
        (
            delay,
            fault.map_or(Ok(()), |(what, error)| {
                state.count(what);
                Err(error)
            }),
        )
    }

    fn sabotage(&self, sql: &str) -> Option<String> {
        self.bug.filter(|_| lock(&self.state).turn.is_some())?.sabotage(sql)
    }
}
