//! Real nodes on the real store, in a world whose time and faults a seed decides.
//!
//! Clients ask for conversations, subagents, workflows and schedules during a storm of faults. Then
//! the weather clears, and all that was acknowledged must come to its end, once. Simulated are the
//! clocks, the way to the database, the model, the commands and the webhook's receiver.
//!
//! `KIROKU_SEEDS=1000..2000` picks other seeds than the quick set.

mod bugs;
mod checks;
mod clients;
mod machine;
mod outside;
mod requests;
mod sky;
mod workflows;
mod year;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kiroku_schemas::Digest;

use self::bugs::Bug;
use self::checks::Inspector;
use self::clients::{Clients, Petition};
use self::machine::Machine;
pub(super) use self::outside::Client;
use self::outside::World;
use self::requests::RunCommand;

const QUICK_SEEDS: Range<u64> = 0..100;
const STORM: Duration = Duration::from_secs(6);
/// Of the time that nodes are run for, once the storm is over.
const RECOVERY: Duration = Duration::from_secs(120);

const SETTINGS: &str = "
retry = { attempts = 100, first_delay_ms = 20 }
node = { lease_seconds = 2, machine = 'simulated' }
server = { concurrency = 3, drain_seconds = 1 }
";

thread_local! {
    static WORLD: RefCell<Option<Arc<World>>> = const { RefCell::new(None) };
}

/// That of the simulation which this thread is running, if it is running one.
pub(crate) fn world() -> Option<Arc<World>> {
    WORLD.with_borrow(Clone::clone)
}

/// A promise that has been broken.
type Verdict<T = ()> = Result<T, String>;

/// How often each kind of fault and of event has come about.
type Tally = BTreeMap<String, u64>;

struct Story {
    /// Of the whole log.
    digest: Digest,
    tally: Tally,
}

fn one_in(many: u32) -> bool {
    fastrand::u32(..many) == 0
}

fn milliseconds(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("KIROKU_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("KIROKU_SEEDS is like 0..1000");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

fn simulate(seed: u64, bug: Option<Bug>) -> Verdict<Story> {
    in_a_world(seed, bug, SETTINGS, |world| {
        Simulation::new(world, fastrand::u8(1..=3), requests::invent).run(|_| Ok(()))
    })
}

fn in_a_world<T: Send + 'static>(
    seed: u64,
    bug: Option<Bug>,
    settings: &'static str,
    work: impl FnOnce(Arc<World>) -> Verdict<T> + Send + 'static,
) -> Verdict<T> {
    // A thread of its own has its own chance and world, and room for the futures of a debug build.
    let thread = std::thread::Builder::new().stack_size(16 << 20).spawn(move || {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        fastrand::seed(seed);
        let world = Arc::new(World::new(folder.path(), bug, settings));
        WORLD.set(Some(world.clone()));
        let (for_time, for_ids, sky) = (world.clone(), world.clone(), world.sky.clone());
        crate::shortage::SIMULATED.set(Some(Box::new(move || sky.disk())));
        crate::clock::SIMULATED.set(Some((
            Box::new(move || for_time.local_time()),
            Box::new(move || for_ids.new_id()),
        )));
        work(world)
    });
    let verdict = thread.unwrap().join().unwrap_or(Err("it has panicked".to_owned()));
    verdict.map_err(|why| format!("seed {seed}: {why}"))
}

struct Simulation {
    world: Arc<World>,
    machines: Vec<Machine>,
    clients: Clients,
    inspector: Inspector,
}

impl Simulation {
    fn new(world: Arc<World>, machines: u8, invent: impl FnOnce() -> Vec<RunCommand>) -> Self {
        Self {
            machines: (0..machines).map(|_| Machine::start(&world)).collect(),
            clients: Clients::new(&world, invent()),
            inspector: Inspector::new(&world),
            world,
        }
    }

    fn run(mut self, more_checks: impl FnOnce(&[Petition]) -> Verdict) -> Verdict<Story> {
        while self.world.sky.elapsed() < STORM {
            self.world.sky.worsen();
            self.machines.iter_mut().for_each(Machine::tempt_fate);
            self.round(milliseconds(1..120))?;
        }
        self.inspector.projections_equal_a_rebuild()?;

        self.world.sky.clear();
        self.machines.iter_mut().for_each(Machine::recover);
        // A node that is gone for good must not take its runs with it.
        self.machines.iter_mut().skip(1).filter(|_| one_in(2)).for_each(Machine::vanish);
        while !(self.clients.are_content() && self.inspector.unfinished().is_empty()) {
            if self.world.sky.elapsed() > STORM + RECOVERY {
                return Err(format!(
                    "these never end: {:?} {:?}",
                    self.inspector.unfinished(),
                    self.clients.unanswered()
                ));
            }
            self.round(milliseconds(100..300))?;
            if let Some(time) = self.inspector.next_timer().filter(|_| self.clients.are_content()) {
                self.world.sky.leap_to(time);
            }
        }
        self.machines.clear();
        more_checks(self.clients.wishes())?;
        self.inspector.all_was_done_once(self.clients.wishes())?;
        self.inspector.projections_equal_a_rebuild()?;
        self.inspector.the_log_verifies_and_replays()?;
        Ok(self.inspector.story())
    }

    /// Each machine gets this much time, in an order of chance.
    fn round(&mut self, length: Duration) -> Verdict {
        self.clients.act(&self.machines)?;
        fastrand::shuffle(&mut self.machines);
        self.machines.iter_mut().try_for_each(|machine| machine.run_for(length))?;
        self.world.sky.advance(length);
        self.world.verdict()?;
        self.inspector.no_run_is_forgotten()
    }
}

#[test]
#[allow(clippy::print_stdout, reason = "what a long run has met is worth knowing")]
fn nothing_is_lost_doubled_or_forgotten() {
    let seeds = seeds(QUICK_SEEDS);
    let (mut tally, mut failures) = (Tally::new(), vec![]);
    for seed in seeds.clone() {
        match simulate(seed, None) {
            Ok(story) => story
                .tally
                .into_iter()
                .for_each(|(it, times)| *tally.entry(it).or_default() += times),
            Err(why) => failures.push(why),
        }
    }
    println!("{tally:#?}");
    assert!(failures.is_empty(), "{} have failed:\n{}", failures.len(), failures.join("\n"));

    let faults = [
        "crash",
        "stale lease",
        "lost acknowledgement",
        "full disk",
        "clock jump",
        "run.handed_over",
        "model.failed",
        "delivery.failed",
    ];
    let work = [
        "children.finished",
        "step.finished",
        "approval.answered",
        "turn.cancelling",
        "schedule.fired",
        "schedule.missed",
        "delivery.sent",
    ];
    for wanted in faults.into_iter().chain(work).filter(|_| seeds == QUICK_SEEDS) {
        assert!(tally.contains_key(wanted), "no seed has met this: {wanted}");
    }
}

#[test]
fn a_seed_gives_the_same_log_each_time() {
    for seed in 0..8 {
        let [first, second] = [(); 2].map(|()| simulate(seed, None).unwrap().digest);
        assert_eq!(first, second, "seed {seed}");
    }
}
