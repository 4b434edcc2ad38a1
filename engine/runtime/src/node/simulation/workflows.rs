//! Three nodes in the same storm, with workflows that loop, wait for signals and share concurrency keys.

use std::collections::{BTreeMap, BTreeSet};

use super::checks::require;
use super::clients::{Petition, name_of};
use super::requests::{Author, Kind, RunCommand};
use super::{
    Bug, QUICK_SEEDS, SETTINGS, Simulation, Story, Tally, Verdict, World, in_a_world, one_in, seeds,
};

fn invent(limit: usize) -> Vec<RunCommand> {
    let (mut author, mut wishes) = (Author::default(), vec![]);
    let overlaps = [fastrand::choice(["queue", "skip", "replace"]).unwrap(), "queue"];
    for _ in 0..fastrand::u8(3..7) {
        let (place, key, signals) = (wishes.len(), fastrand::usize(..2), fastrand::u32(1..4));
        let wait = format!("wait: go, key: {}", name_of(place));
        let hear = if one_in(2) { "workflow: inner" } else { &wait };
        let mut wish = author.command(|it| {
            let (rounds, overlap) = (fastrand::u32(1..4), overlaps[key]);
            let yaml = format!(
                "concurrency: {{ key: k{key}, limit: {limit}, overlap: {overlap} }}
steps:
  work: {{ shell: echo {}, until: round == {rounds}, backoff: 50ms }}
  hear: {{ needs: work, {hear}, until: round == {signals}, backoff: 10ms }}
  tidy: {{ when: always, shell: echo {} }}",
                it.deed(rounds),
                it.deed(1)
            );
            Kind::Workflow { yaml, inner: format!("steps: {{ a: {{ {wait} }} }}") }
        });
        wish.may_give_way = overlaps[key] != "queue";
        wishes.push(wish);
        wishes.extend((0..signals).map(|_| author.command(|_| Kind::Signal { to: place })));
        wishes.extend(one_in(6).then(|| author.command(|_| Kind::Cancel { of: place })));
    }
    wishes
}

/// By the order of the log, in which a run has its key from one event of its own to another.
fn no_key_is_overdrawn(world: &World, limit: usize) -> Verdict {
    let select = "SELECT kind || ' ' || stream || ' ' || (SELECT stream FROM events AS asked
            WHERE kind = 'concurrency.requested' AND facts ->> 'run' = own.stream)
        FROM events AS own WHERE kind IN ('concurrency.taken', 'turn.ended', 'messages.dropped')
            AND stream IN (SELECT stream FROM events WHERE kind = 'concurrency.taken') ORDER BY position";
    let (rows, mut holders) = (world.query(select), BTreeMap::<_, BTreeSet<_>>::new());
    for row in &rows {
        let [kind, run, key] = row.split(' ').collect::<Vec<_>>()[..] else {
            return Err(row.clone());
        };
        let holders = holders.entry(key).or_default();
        _ = if kind == "concurrency.taken" { holders.insert(run) } else { holders.remove(run) };
        require(holders.len() <= limit, || format!("{holders:?} have had one key at once"))?;
    }
    let keyless = world.query(
        "SELECT stream FROM events JOIN runs ON id = stream WHERE kind = 'turn.started' AND parent IS NULL
         EXCEPT SELECT stream FROM events WHERE kind = 'concurrency.taken'",
    );
    require(keyless.is_empty(), || format!("{keyless:?} have begun without their key"))
}

/// Each has its wish's name for its data, which the round that takes it has for its output.
fn each_signal_is_taken_once(world: &World, petitions: &[Petition]) -> Verdict {
    for (place, petition) in petitions.iter().enumerate() {
        let (Kind::Signal { .. }, Some(Some(run))) = (&petition.command.kind, petition.granted)
        else {
            continue;
        };
        let name = name_of(place);
        let takers = world.query(&format!(
            "SELECT 1 FROM events WHERE stream = '{run}' AND kind = 'step.finished' AND CAST(content AS TEXT) ->> 'output' = '{name}'"
        ));
        let has_completed =
            world.query(&format!("SELECT status FROM runs WHERE id = '{run}'")) == ["completed"];
        require(takers.len() <= 1, || format!("the signal {name} was taken twice"))?;
        require(takers.len() == 1 || !has_completed, || format!("the signal {name} was lost"))?;
    }
    Ok(())
}

fn simulate(seed: u64, bug: Option<Bug>) -> Verdict<Story> {
    in_a_world(seed, bug, SETTINGS, |world| {
        let limit = fastrand::usize(1..3);
        Simulation::new(world.clone(), 3, || invent(limit)).run(|petitions| {
            no_key_is_overdrawn(&world, limit).and(each_signal_is_taken_once(&world, petitions))
        })
    })
}

#[test]
#[allow(clippy::print_stdout, reason = "what a long run has met is worth knowing")]
fn no_signal_is_lost_or_taken_twice_and_no_key_has_too_many_holders() {
    let mut tally = Tally::new();
    for seed in seeds(0..40) {
        simulate(seed, None)
            .unwrap()
            .tally
            .into_iter()
            .for_each(|(it, times)| *tally.entry(it).or_default() += times);
    }
    println!("{tally:#?}");
    for wanted in [
        "crash",
        "signal.received",
        "step.judged",
        "concurrency.awaited",
        "workflow.cancelled",
        "messages.dropped",
    ] {
        assert!(tally.contains_key(wanted), "no seed has met this: {wanted}");
    }
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, symptom) in [
        (Bug::OverlooksHolders, "one key at once"),
        (Bug::KeepsInboxItems, "taken twice"),
        (Bug::DropsLetters, "never end"),
    ] {
        let mut verdicts = QUICK_SEEDS.filter_map(|seed| simulate(seed, Some(bug)).err());
        assert!(verdicts.any(|why| why.contains(symptom)), "{bug:?} has gone unnoticed");
    }
}
