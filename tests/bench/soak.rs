//! Two servers share a log and a stream of tasks, each of which runs a command. One is killed again
//! and again, and the other is watched. Then the disk fills up, again and again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::database::Postgres;
use crate::gauges::{children, descriptors, memory_mib, scratch};
use crate::kiroku::{Home, Server};
use crate::model::{Behaviour, LEDGER, Model, Task};

const KILLS: usize = 1000;
const FILLINGS: usize = 10;
/// A run that so many servers in a row have died with is suspected of killing them, and waits for a person.
const KILLS_TO_PARK: usize = 15;
/// Long enough for spare threads to end.
const REST: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Store {
    Sqlite,
    Postgres,
}

/// It sends a task until it is acknowledged, and then the next.
struct Client<'a> {
    model: &'a Model,
    unanswered: Option<Task>,
    acknowledged: Vec<(String, Task)>,
    refusals: usize,
}

fn any_wait(most_ms: u64) -> Duration {
    Duration::from_micros(fastrand::u64(..most_ms * 1000))
}

impl<'a> Client<'a> {
    fn new(model: &'a Model) -> Self {
        std::fs::write(model.workspace().join(LEDGER), "").unwrap();
        Self { model, unanswered: None, acknowledged: vec![], refusals: 0 }
    }

    async fn submit(&mut self, server: &Server) {
        let task =
            self.unanswered.get_or_insert_with(|| self.model.tasks(1, Behaviour::Sign).remove(0));
        match server.try_submit(task, false).await {
            Ok(run) => self
                .acknowledged
                .push((run["id"].as_str().unwrap().to_owned(), self.unanswered.take().unwrap())),
            Err(_) => self.refusals += 1,
        }
    }

    async fn keep_submitting(&mut self, server: &Server) {
        loop {
            self.submit(server).await;
            sleep(any_wait(100)).await;
        }
    }

    /// Every task that was acknowledged has its answer, and has signed the ledger once.
    async fn settle(&mut self, server: &Server, home: &Home) {
        while self.unanswered.is_some() {
            self.submit(server).await;
        }
        let mut parked = 0;
        for (id, task) in &self.acknowledged {
            let ending = format!("runs/{id}?wait=true&timeout=120");
            let mut run = server.get(&ending).await;
            if run["activity"]["kind"] == "parked" {
                let events = home.kiroku(&["events", id, "--json"]).await;
                assert!(events.matches("run.recovered").count() > KILLS_TO_PARK, "{events}");
                server.post(&format!("runs/{id}/unpark"), json!({})).await;
                (run, parked) = (server.get(&ending).await, parked + 1);
            }
            assert!(run["answer"] == task.answer, "{run}");
        }
        let mut signatures = BTreeMap::<_, usize>::new();
        for line in std::fs::read_to_string(self.model.workspace().join(LEDGER)).unwrap().lines() {
            *signatures.entry(line.to_owned()).or_default() += 1;
        }
        let wanted: BTreeMap<_, _> =
            self.acknowledged.iter().map(|(_, task)| (task.answer.clone(), 1)).collect();
        assert!(
            signatures == wanted,
            "{:?}",
            signatures.iter().find(|(name, times)| wanted.get(*name) != Some(times))
        );
        home.kiroku(&["verify"]).await;
        let takeovers =
            home.kiroku(&["audit", "--kind", "run.recovered", "--json"]).await.lines().count();
        println!(
            "  {} tasks, each done once; {takeovers} takeovers; {parked} parked; {} requests refused",
            wanted.len(),
            self.refusals
        );
    }
}

fn watch(when: &str, server: &Server) {
    let pid = server.pid();
    println!(
        "  {when:>16}: {:.1} MiB, {} descriptors, {} children",
        memory_mib(pid),
        descriptors(pid),
        children(pid)
    );
}

fn home_on(postgres: Option<&Postgres>, path: &Path, model: &Model) -> Home {
    let mut home = Home::new(path, model, "server.concurrency = 8");
    home.database_url = postgres.map(|it| it.url.clone()).unwrap_or_default();
    home
}

pub(crate) async fn kill(model: &Model, store: Store) {
    let (state, postgres) = (scratch(), (store == Store::Postgres).then(Postgres::start));
    let (home, mut client) = (home_on(postgres.as_ref(), state.path(), model), Client::new(model));
    let steady = home.serve().await;
    println!("{store:?}, {KILLS} kills");
    for kill in 1..=KILLS {
        // A server that is dropped gets SIGKILL. One in five gets it while it starts.
        if kill % 5 == 0 {
            drop(timeout(any_wait(50), home.serve()).await);
        } else {
            let victim = home.serve().await;
            timeout(any_wait(200), client.keep_submitting(&victim)).await.unwrap_err();
        }
        if kill % (KILLS / 5) == 0 {
            watch(&format!("after {kill}"), &steady);
        }
    }
    client.settle(&steady, &home).await;
    sleep(REST).await;
    watch("at rest", &steady);
    assert_eq!(children(steady.pid()), 0);
    steady.stop().await;
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: &Path) -> Option<Self> {
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=160m,mode=1777", "none"])
            .arg(path)
            .status();
        mounted.unwrap().success().then(|| Self(path.to_owned()))
    }

    /// Until the file is dropped.
    fn fill(&self) -> std::fs::File {
        let mut filler = tempfile::tempfile_in(&self.0).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        filler
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// The home and the database are on the one disk.
pub(crate) async fn fill(model: &Model, store: Store) {
    let folder = tempfile::tempdir().unwrap();
    let Some(disk) = SmallDisk::mount(folder.path()) else {
        return println!("a small disk takes root to mount");
    };
    let (state, postgres) = (
        tempfile::tempdir_in(&disk.0).unwrap(),
        (store == Store::Postgres).then(|| Postgres::start_below(&disk.0)),
    );
    let (home, mut client) = (home_on(postgres.as_ref(), state.path(), model), Client::new(model));
    let server = home.serve().await;
    println!("{store:?}, a disk that fills {FILLINGS} times");
    let weather = async {
        for _ in 0..FILLINGS {
            sleep(Duration::from_secs(1) + any_wait(500)).await;
            let filler = disk.fill();
            sleep(any_wait(2000)).await;
            drop(filler);
            postgres.iter().for_each(|it| it.tell("revive"));
        }
    };
    tokio::select! {
        () = weather => {}
        () = client.keep_submitting(&server) => {}
    }
    client.settle(&server, &home).await;
    watch("at rest", &server);
    server.stop().await;
}
