//! What snapshots cost, beside git, on a real tree: the sources of the crates that Kiroku is built from, and then the system's C headers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::gauges::{bytes_in, median, median_ms, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::Model;

const FILES: usize = 25_000;
const FIRST_TRIALS: usize = 3;
const COMMANDS: usize = 21;
const RUNS: usize = 100;

fn git(folder: &Path, arguments: &[&str]) {
    let mut git = Command::new("git");
    git.current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null").args([
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@b",
        "-c",
        "gc.auto=0",
    ]);
    assert!(git.args(arguments).output().unwrap().status.success());
}

/// Returns how many more files there is room for.
fn copy(from: &Path, to: &Path, mut room: usize) -> usize {
    std::fs::create_dir_all(to).unwrap();
    let mut paths: Vec<_> = from.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        match to.join(path.file_name().unwrap()) {
            _ if room == 0 => break,
            to if path.is_dir() => room = copy(&path, &to, room),
            to => room -= std::fs::copy(&path, to).map(|_| 1).unwrap(),
        }
    }
    room
}

/// Runs these commands. Returns the run's events, and the time from its start to its exit.
async fn run(home: &Home, tree: &Path, commands: &[String]) -> (Vec<Value>, f64) {
    let calls = commands
        .iter()
        .map(|it| json!({ "call": [{ "name": "terminal", "args": { "command": it } }] }));
    std::fs::write(
        home.path.join("script.json"),
        json!(calls.chain([json!({ "say": "done" })]).collect::<Vec<_>>()).to_string(),
    )
    .unwrap();
    let began = Instant::now();
    home.kiroku(&["run", "go", "-q", "--model", "script", "--workspace", tree.to_str().unwrap()])
        .await;
    let took = milliseconds_since(began);
    (
        home.kiroku(&["events", "last", "--json"])
            .await
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect(),
        took,
    )
}

/// From each call's dispatch to its result, which has the command and the snapshot after it.
fn call_ms(events: &[Value]) -> f64 {
    let times = |kind| {
        events
            .iter()
            .filter(move |it| it["kind"] == kind)
            .map(|it| it["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap())
    };
    median(
        times("tool.dispatched")
            .zip(times("tool.finished"))
            .map(|(began, ended)| (ended.as_millisecond() - began.as_millisecond()) as f64),
    )
}

pub(crate) async fn measure(model: &Model) {
    let (folder, cargo) = (
        scratch(),
        std::env::var_os("CARGO_HOME")
            .map_or(std::env::home_dir().unwrap().join(".cargo"), PathBuf::from),
    );
    let (tree, mut room) = (folder.path().canonicalize().unwrap(), FILES);
    // Copies would flatter a store that keeps equal files once.
    for (name, sources) in
        [("crates", cargo.join("registry/src")), ("headers", "/usr/include".into())]
    {
        room = copy(&sources, &tree.join(name), room);
    }
    println!("{} files, {:.0} MB", FILES - room, bytes_in(&tree) / 1e6);
    // So that neither side finds a file too new to trust.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let new_home = |is_on: bool| {
        let state = scratch();
        let settings = format!(
            "snapshots.enabled = {is_on}\nmodels.script = {{ api = 'scripted', script = '{}/script.json' }}",
            state.path().display()
        );
        (Home::new(state.path(), model, &settings), state)
    };

    let (nothing, mut adds, mut firsts) = (["true".to_owned()], vec![], vec![]);
    for _ in 0..FIRST_TRIALS {
        let _ = std::fs::remove_dir_all(tree.join(".git"));
        firsts.push(run(&new_home(true).0, &tree, &nothing).await.1);
        git(&tree, &["init"]);
        let began = Instant::now();
        git(&tree, &["add", "-A"]);
        adds.push(milliseconds_since(began));
    }
    let (first, add) = (median(firsts), median(adds));
    println!(
        "  a run with the first snapshot: {first:.0} ms; git add -A: {add:.0} ms; {:.2} times",
        first / add
    );

    git(&tree, &["commit", "-m", "all"]);
    let status = median_ms(COMMANDS, async || git(&tree, &["status"])).await;
    let writes: Vec<_> = (0..COMMANDS).map(|it| format!("echo {it} > changed")).collect();
    let ((on, state), (off, _state)) = (new_home(true), new_home(false));
    let snapshot =
        call_ms(&run(&on, &tree, &writes).await.0) - call_ms(&run(&off, &tree, &writes).await.0);
    println!(
        "  a snapshot after a command: {snapshot:.0} ms; git status: {status:.0} ms; {:.2} times",
        snapshot / status
    );

    let (mut reading, store) = ([vec![], vec![]], state.path().join("kiroku.db-files"));
    for _ in 0..COMMANDS {
        for (home, times) in [&on, &off].into_iter().zip(&mut reading) {
            let calls = json!([{ "call": [{ "name": "read_file", "args": { "path": "changed" } }] }, { "say": "done" }]);
            std::fs::write(home.path.join("script.json"), calls.to_string()).unwrap();
            let began = Instant::now();
            home.kiroku(&["run", "go", "--model", "script", "--workspace", tree.to_str().unwrap()])
                .await;
            times.push(milliseconds_since(began));
        }
    }
    let [with, without] = reading.map(median);
    println!("  a run that only reads: {with:.0} ms, and {without:.0} ms with snapshots off");

    let before = store.metadata().unwrap().len() as f64;
    for _ in 0..RUNS {
        run(&on, &tree, &nothing).await;
    }
    let after = store.metadata().unwrap().len() as f64;
    println!(
        "  {RUNS} runs on the unchanged tree add {:.3}% to a store of {:.0} MB",
        (after / before - 1.0) * 100.0,
        before / 1e6
    );
}
