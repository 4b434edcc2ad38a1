//! Whether reading the log, or adding to a run, costs more as they grow.

use std::time::Instant;

use futures::StreamExt as _;
use serde_json::{Value, json};

use crate::gauges::{cpu_ms, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model, SKILL};
use crate::steps::AT_ONCE;

const SIZES: [usize; 2] = [2000, 20_000];
const TRIALS: u32 = 50;
const PRICED: &str =
    "models.priced = { base_url = 'URL', id = 'm', price = { input = 0.001, output = 0.001 } }";

/// The mean CPU time of a process and of the children that it waits for, after one trial that does not count.
async fn mean_cpu_ms(pid: u32, trials: u32, mut work: impl AsyncFnMut()) -> f64 {
    work().await;
    let before = cpu_ms(pid);
    for _ in 0..trials {
        work().await;
    }
    (cpu_ms(pid) - before) / f64::from(trials)
}

pub(crate) async fn of_many_runs(model: &Model) {
    for runs in SIZES {
        let state = scratch();
        let settings = format!("model = 'priced'\n{}", PRICED.replace("URL", &model.url));
        let (home, skill) =
            (Home::new(state.path(), model, &settings), state.path().join("skills").join(SKILL));
        std::fs::create_dir_all(&skill).unwrap();
        std::fs::write(
            skill.join("SKILL.md"),
            format!("---\nname: {SKILL}\ndescription: Tidy up.\n---\nDo it."),
        )
        .unwrap();
        let (server, tasks) = (home.serve().await, model.tasks(runs, Behaviour::UseSkill));
        for task in model.tasks(5, Behaviour::Destroy) {
            server.submit(&task, true).await;
        }
        let oldest = server.submit(&tasks[0], true).await["id"].as_str().unwrap().to_owned();
        server.work(&tasks[1..], AT_ONCE).await;
        server.stop().await;

        println!("{runs} runs, CPU ms");
        let skills: Value =
            serde_json::from_str(&home.kiroku(&["skills", "show", SKILL, "--json"]).await).unwrap();
        assert_eq!(skills["uses"], runs);
        let rare_word = tasks[0].answer.replace("finished ", "");
        for arguments in [
            &["skills"][..],
            &["usage"],
            &["audit", "--tool", "terminal"],
            &["audit", "--kind", "approval.*"],
            &["board"],
            &["approvals"],
            &["search", &rare_word],
            &["search", "finished"],
            &["graph", "stats"],
            &["recall", &oldest],
            &["recall", "https://example.com/bad"],
            &["forget", "--dry-run", &oldest],
        ] {
            let ms = mean_cpu_ms(std::process::id(), TRIALS, async || {
                drop(home.kiroku(arguments).await)
            })
            .await;
            println!("  {}: {ms:.1}", arguments.join(" "));
        }
        let server = home.serve().await;
        let ms = mean_cpu_ms(server.pid(), 500, async || {
            server.work(&model.tasks(1, Behaviour::Read(0)), 1).await
        })
        .await;
        println!("  a run with one model call under the daily cap: {ms:.2}");
        server.stop().await;
    }
}

pub(crate) async fn of_many_turns(model: &Model) {
    let state = scratch();
    let home = Home::new(state.path(), model, "");
    let server = home.serve().await;
    let first = server.submit(&model.tasks(1, Behaviour::Read(0))[0], true).await;
    let path = format!("runs/{}/messages?wait=true", first["id"].as_str().unwrap());
    let turn = async || {
        let task = model.tasks(1, Behaviour::Read(0)).remove(0);
        assert_eq!(
            server.post(&path, json!({ "prompt": task.prompt })).await["answer"],
            task.answer
        );
    };
    let mut done = 1;
    for turns in [40, 1200] {
        for _ in done..turns {
            turn().await;
        }
        println!(
            "a turn after {turns}: {:.1} CPU ms",
            mean_cpu_ms(server.pid(), TRIALS, turn).await
        );
        done = turns + TRIALS + 1;
    }
    server.stop().await;
}

/// One user's tasks hold every worker until the other's task is queued.
pub(crate) async fn behind_another_user() {
    let (model, state) = (Model::start().await, scratch());
    let home = Home::new(state.path(), &model, "");
    let server = home.serve().await;
    let token = async |name| {
        server.post("tokens", json!({ "name": name, "role": "submit" })).await["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (busy, other) = (token("busy").await, token("other").await);
    let queue = async |prompt: String| {
        drop(server.post_as(&busy, "runs", json!({ "prompt": prompt })).await)
    };
    futures::stream::iter(model.tasks(5000, Behaviour::Stall))
        .for_each_concurrent(16, |it| queue(it.prompt))
        .await;
    let task = model.tasks(1, Behaviour::Read(0)).remove(0);
    let run = server.post_as(&other, "runs", json!({ "prompt": task.prompt })).await;
    let (began, calls) = (Instant::now(), model.calls());
    model.release();
    let run = server.get(&format!("runs/{}?wait=true", run["id"].as_str().unwrap())).await;
    assert_eq!(run["answer"], task.answer);
    println!(
        "behind 5,000 tasks, another user's is answered {:.0} ms after the workers are free, by when {} have begun",
        milliseconds_since(began),
        model.calls() - calls - 1
    );
    server.stop().await;
}
