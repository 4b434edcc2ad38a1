//! Steps on PostgreSQL, with all nodes and the database on this one machine.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use futures::future::join_all;

use crate::gauges::{cpu_ms, machine_cpu_ms, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::{Errand, Model};
use crate::steps::{AT_ONCE, STEPS};

const TASKS: usize = 1200;

pub(crate) struct Postgres {
    folder: String,
    pub(crate) url: String,
}

fn control(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/postgres");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Postgres {
    pub(crate) fn start(below: &Path) -> Self {
        let printed = control(&["start", below.to_str().unwrap()]);
        let (folder, url) = printed.trim().split_once(' ').unwrap();
        Self { folder: folder.to_owned(), url: format!("{url}/postgres") }
    }

    pub(crate) fn revive_if_down(&self) {
        control(&["revive", &self.folder]);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        control(&["remove", &self.folder]);
    }
}

pub(crate) async fn measure(model: &Model) {
    println!("nodes   steps a second   nodes' CPU ms a step   the database's   cores busy");
    for nodes in 1..=3 {
        let (postgres, states) =
            (Postgres::start(&std::env::temp_dir()), [scratch(), scratch(), scratch()]);
        let mut servers = vec![];
        for state in &states[..nodes] {
            let mut home = Home::new(state.path(), model, "");
            home.database_url.clone_from(&postgres.url);
            servers.push(home.serve().await);
        }
        let tasks = model.tasks(TASKS, Errand::Read(STEPS));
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
