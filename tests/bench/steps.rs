//! What a step costs. It is one model call and one read of a file of 1 KiB, both made durable.

use std::path::Path;
use std::time::Instant;

use crate::gauges::{self, bytes_in, cpu_ms, median, median_ms, milliseconds_since, scratch};
use crate::kiroku::{Home, Server};
use crate::model::{Behaviour, MAX_STEPS, Model};
use crate::peers::Peer;

pub(crate) const STEPS: usize = 10;
pub(crate) const AT_ONCE: usize = 64;
const TRIALS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contender {
    Floor,
    Kiroku,
    LangGraph,
}

enum Running {
    Kiroku(Home, Box<Server>),
    Peer(Peer),
}

struct Load {
    tasks: usize,
    steps: usize,
    at_once: usize,
}

/// All but the memory are for one step.
struct Figures {
    ms: f64,
    cpu_ms: f64,
    peak_mib: f64,
    disk_kb: f64,
}

impl Running {
    async fn start(contender: Contender, state: &Path, model: &Model) -> Self {
        match contender {
            Contender::Floor => Self::Peer(Peer::floor(state, model)),
            Contender::LangGraph => Self::Peer(Peer::langgraph(state, model)),
            Contender::Kiroku => {
                let home = Home::new(state, model, "");
                let server = home.serve().await;
                Self::Kiroku(home, server.into())
            }
        }
    }

    fn pid(&self) -> u32 {
        match self {
            Self::Kiroku(_, server) => server.pid(),
            Self::Peer(peer) => peer.pid(),
        }
    }

    async fn work(&mut self, model: &Model, load: &Load) {
        let (tasks, calls) = (model.tasks(load.tasks, Behaviour::Read(load.steps)), model.calls());
        match self {
            Self::Kiroku(_, server) => server.work(&tasks, load.at_once).await,
            Self::Peer(peer) => peer.work(&tasks, load.at_once).await,
        }
        assert_eq!(model.calls() - calls, load.tasks * (load.steps + 1));
    }

    async fn stop(self) {
        match self {
            Self::Kiroku(home, server) => {
                server.stop().await;
                // A search brings its index up to date, which then counts on the disk.
                home.kiroku(&["search", "finished"]).await;
            }
            Self::Peer(peer) => peer.stop().await,
        }
    }
}

/// On a store that has seen one task, in a process that has worked one.
async fn trial(contender: Contender, model: &Model, load: &Load) -> Figures {
    let state = scratch();
    let warm = async || {
        let mut running = Running::start(contender, state.path(), model).await;
        running.work(model, &Load { tasks: 1, steps: STEPS, at_once: 1 }).await;
        running
    };
    warm().await.stop().await;
    let (bytes_before, mut running) = (bytes_in(state.path()), warm().await);

    let (pid, steps) = (running.pid(), (load.tasks * load.steps) as f64);
    let (cpu_before, began) = (cpu_ms(pid), Instant::now());
    running.work(model, load).await;
    let (ms, cpu_ms) = (milliseconds_since(began) / steps, (cpu_ms(pid) - cpu_before) / steps);
    let peak_mib = gauges::peak_memory_mib(pid);
    running.stop().await;
    let disk_kb = (bytes_in(state.path()) - bytes_before) / (steps + STEPS as f64) / 1000.0;
    Figures { ms, cpu_ms, peak_mib, disk_kb }
}

pub(crate) async fn beside_peers(model: &Model) {
    let mut trials = vec![];
    // In turns, so that a slow spell of the machine's falls on all alike.
    for _ in 0..TRIALS {
        for (contender, alone, together) in [
            (Contender::Floor, 100, 1280),
            (Contender::Kiroku, 100, 1280),
            (Contender::LangGraph, 20, 64),
        ] {
            let alone =
                trial(contender, model, &Load { tasks: alone, steps: STEPS, at_once: 1 }).await;
            let load = Load { tasks: together, steps: STEPS, at_once: AT_ONCE };
            trials.push((contender, alone.ms, trial(contender, model, &load).await));
        }
    }
    println!("a sync takes {:.2} ms; medians of {TRIALS}", gauges::sync_ms().await);
    println!("           CPU ms a step   steps a second   ms a step, alone   peak MiB   KB a step");
    for contender in [Contender::Floor, Contender::Kiroku, Contender::LangGraph] {
        let own = || trials.iter().filter(|(it, ..)| *it == contender);
        let loaded = |figure: fn(&Figures) -> f64| median(own().map(|(.., it)| figure(it)));
        println!(
            "{:10} {:13.3} {:16.0} {:18.3} {:10.0} {:11.2}",
            format!("{contender:?}"),
            loaded(|it| it.cpu_ms),
            1000.0 / loaded(|it| it.ms),
            median(own().map(|(_, alone, _)| *alone)),
            loaded(|it| it.peak_mib),
            loaded(|it| it.disk_kb),
        );
    }
}

pub(crate) async fn start_to_exit(model: &Model) {
    let state = scratch();
    let home = Home::new(state.path(), model, "");
    println!("kiroku run: {:.1} ms", median_ms(21, async || home.run_once(model).await).await);
    let once = async || {
        let mut peer = Peer::langgraph(state.path(), model);
        peer.work(&model.tasks(1, Behaviour::Read(0)), 1).await;
        peer.stop().await;
    };
    println!("LangGraph: {:.0} ms", median_ms(5, once).await);
}

pub(crate) async fn in_a_long_run(model: &Model) {
    for steps in [STEPS, MAX_STEPS] {
        let load = Load { tasks: MAX_STEPS / steps, steps, at_once: 1 };
        let Figures { disk_kb, cpu_ms, .. } = trial(Contender::Kiroku, model, &load).await;
        println!("in runs of {steps} steps: {disk_kb:.2} KB and {cpu_ms:.2} ms of CPU a step");
    }

    let state = scratch();
    let home = Home::new(state.path(), model, "");
    let server = home.serve().await;
    let run = server.submit(&model.tasks(1, Behaviour::Read(MAX_STEPS))[0], true).await;
    let id = run["id"].as_str().unwrap();
    for number in [1, MAX_STEPS].map(|it| it.to_string()) {
        let ms =
            median_ms(11, async || drop(home.kiroku(&["replay", id, "--request", &number]).await))
                .await;
        println!("replay --request {number}: {ms:.0} ms");
    }
}
