//! Steps on PostgreSQL, with all nodes and the database on this one machine.

use std::time::Instant;

use futures::future::join_all;

use crate::database::Postgres;
use crate::gauges::{cpu_ms, machine_cpu_ms, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model};
use crate::steps::{AT_ONCE, STEPS};

const TASKS: usize = 1200;

pub(crate) async fn measure(model: &Model) {
    println!("nodes   steps a second   nodes' CPU ms a step   the database's   cores busy");
    for nodes in 1..=3 {
        let (postgres, states) = (Postgres::start(), [scratch(), scratch(), scratch()]);
        let mut servers = vec![];
        for state in &states[..nodes] {
            let mut home = Home::new(state.path(), model, "");
            home.database_url.clone_from(&postgres.url);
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
        let [of_nodes, own, all] = [0, 1, 2].map(|it| (after[it] - before[it]) / steps);
        println!(
            "{nodes:5} {:16.0} {of_nodes:22.2} {:16.2} {:12.2}",
            1000.0 / ms,
            all - of_nodes - own,
            all / ms
        );
    }
}
