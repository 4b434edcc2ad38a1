//! Steps on PostgreSQL, with all nodes and the database on this one machine.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::database::Postgres;
use crate::gauges::{cpu_ms, machine_cpu_ms, median, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model};
use crate::steps::{AT_ONCE, STEPS};

const TASKS: usize = 1200;
const TRIALS: usize = 5;
/// How many nodes, and how many milliseconds from their database.
const SETUPS: [(usize, u64); 4] = [(1, 0), (1, 2), (2, 0), (3, 0)];

/// All are for one step.
struct Figures {
    ms: f64,
    nodes_cpu_ms: f64,
    database_cpu_ms: f64,
    cores_busy: f64,
}

pub(crate) async fn measure(model: &Model) {
    let mut trials = vec![];
    // In turns, so that a slow spell of the machine's falls on all alike.
    for setup in SETUPS.repeat(TRIALS) {
        trials.push((setup, trial(model, setup).await));
    }
    println!(
        "nodes   ms away   steps a second   nodes' CPU ms a step   the database's   cores busy"
    );
    for setup @ (nodes, away) in SETUPS {
        let own = || trials.iter().filter(|(it, _)| *it == setup);
        let of = |figure: fn(&Figures) -> f64| median(own().map(|(_, it)| figure(it)));
        println!(
            "{nodes:5} {away:9} {:16.0} {:22.2} {:16.2} {:12.2}",
            1000.0 / of(|it| it.ms),
            of(|it| it.nodes_cpu_ms),
            of(|it| it.database_cpu_ms),
            of(|it| it.cores_busy),
        );
    }
}

async fn trial(model: &Model, (nodes, away): (usize, u64)) -> Figures {
    let (postgres, states) = (Postgres::start(), [scratch(), scratch(), scratch()]);
    let mut servers = vec![];
    for state in &states[..nodes] {
        let mut home = Home::new(state.path(), model, "");
        home.database_url = if away == 0 {
            postgres.url.clone()
        } else {
            far(&postgres.url, Duration::from_millis(away))
        };
        servers.push(home.serve().await);
    }
    let tasks = model.tasks(TASKS, Behaviour::Read(STEPS));
    let read = || {
        let of_nodes = servers.iter().map(|it| cpu_ms(it.pid())).sum();
        [of_nodes, cpu_ms(std::process::id()), machine_cpu_ms()]
    };
    let (before, began) = (read(), Instant::now());
    join_all(
        servers.iter().zip(tasks.chunks(TASKS / nodes)).map(|(it, own)| it.work(own, AT_ONCE)),
    )
    .await;
    let (steps, after) = ((TASKS * STEPS) as f64, read());
    let ms = milliseconds_since(began) / steps;
    let [nodes_cpu_ms, own, all] = [0, 1, 2].map(|it| (after[it] - before[it]) / steps);
    Figures { ms, nodes_cpu_ms, database_cpu_ms: all - nodes_cpu_ms - own, cores_busy: all / ms }
}

/// The URL of a relay that holds each answer back for so long. It has threads, since tokio's timers count in milliseconds.
fn far(url: &str, round_trip: Duration) -> String {
    let mut url: url::Url = url.parse().unwrap();
    let (listener, database) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), url.socket_addrs(|| None).unwrap());
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&database[..]).unwrap();
            relay(&near, &far, Duration::ZERO);
            relay(&far, &near, round_trip);
        }
    });
    url.into()
}

fn relay(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            std::thread::sleep(delay);
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(std::net::Shutdown::Both);
    });
}
