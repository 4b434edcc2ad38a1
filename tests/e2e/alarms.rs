//! `status`, and the alarms that a server raises from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::*;

fn kinds(world: &World) -> Vec<String> {
    let status = world.kiroku(&["status", "--json"]).json();
    let all = status["troubles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["kind"].as_str().unwrap().to_owned());
    // That is up to the machine that runs the tests.
    all.filter(|it| it != "low_disk").collect()
}

#[test]
fn each_trouble_is_told_once_among_two_servers_and_again_when_it_is_over() {
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let behave = move |request: &Request| match is_down.load(Ordering::SeqCst) {
        true => error(402, "no credit"),
        false => crate::gateway::obey(request),
    };
    let (postgres, mut world) = (Postgres::start(), World::new(Provider::new(behave)));
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    let file = world.workspace.join("alarms.md");
    world.configure(&format!(
        "alarms = {{ to = [{file:?}], check_seconds = 1, approval_seconds = 1 }}"
    ));
    let [server, _other] = [world.serve(), world.serve()];
    assert_eq!(kinds(&world), [""; 0]);

    let asking = server.submit(json!({ "prompt": "$ rm -r data" }));
    server.wait(&asking);
    world.write("job.yaml", "steps: { only: { shell: 'test -e mended' } }");
    world.json(&["cron", "add", "@yearly", "--name", "job", "--workflow", "job.yaml"]);
    world.kiroku(&["cron", "run", "job"]).exits(1);
    switch.store(true, Ordering::SeqCst);
    let held = server.submit(json!({ "prompt": "hello" }));

    let words = ["credit or quota is spent", "`kiroku approvals`", "the schedule job has failed"];
    let told =
        || words.map(|it| std::fs::read_to_string(&file).unwrap_or_default().matches(it).count());
    wait_until("all are told", || told().iter().all(|it| *it > 0));
    assert_eq!(kinds(&world), ["model_unavailable", "old_approval", "schedule"]);
    assert_has(&world.kiroku(&["status"]).exits(1).stdout, &words);
    assert_eq!(told(), [1; 3]);

    switch.store(false, Ordering::SeqCst);
    server.wait(&held);
    server.post(&format!("{asking}/cancel"), json!({}));
    world.write("mended", "");
    world.kiroku(&["cron", "run", "job"]).exits(0);
    wait_until("all are cleared", || {
        world.read("alarms.md").matches("## server cleared").count() >= 3
    });
    assert_eq!((told(), kinds(&world)), ([2; 3], vec![]));
}

#[test]
fn a_server_whose_alarms_would_go_nowhere_does_not_start() {
    let world = World::scripted(vec![]);
    world.configure("alarms.to = ['telegram:1']");
    assert_has(
        &world.kiroku(&["serve", "--listen", "127.0.0.1:0"]).exits(2).stderr,
        &["`alarms.to`", "[gateway.telegram]"],
    );
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &["`alarms.to`"]);
}

#[test]
fn a_webhook_hears_that_the_daily_cap_is_near() {
    let (mut world, receiver) = (World::scripted(vec![]), Receiver::new(|_| Some(200)));
    world.set("KIROKU_WEBHOOK_SECRET", "a secret that is long enough");
    let price = "models.main.price = { input = 0, output = 10_000 }";
    world.configure(price);
    // Ten tokens of output.
    world.kiroku(&["run", "hello"]).exits(0);
    let alarms = format!("alarms = {{ to = ['{}'], check_seconds = 1 }}", receiver.url);
    world.configure(&format!("{price}\nbudget.daily_cost = 0.12\n{alarms}"));
    let _server = world.serve();
    let of_cap = || receiver.hooks().into_iter().find(|it| it.body.contains("`budget.daily_cost`"));
    wait_until("it is told", || of_cap().is_some());
    assert_eq!(of_cap().unwrap().json()["type"], "server.alarm");
}

#[test]
fn a_chat_hears_of_a_trouble_and_of_its_end() {
    let stage = Stage::new("telegram", World::new(Provider::new(crate::gateway::obey)));
    let to = format!("telegram:{}", stage.id_of("ana"));
    stage.configure(&format!(
        "alarms = {{ to = ['{to}'], check_seconds = 1, approval_seconds = 0 }}"
    ));
    let server = stage.serve();
    let asking = server.submit(json!({ "prompt": "$ rm -r data" }));
    stage.hear("has been awaited");
    server.post(&format!("{asking}/cancel"), json!({}));
    stage.hear("This is over");
}

#[test]
fn whoever_queues_a_run_hears_that_all_is_paused() {
    let world = World::scripted(vec![]);
    world.kiroku(&["pause"]).exits(0);
    assert_has(&world.kiroku(&["submit", "hello"]).exits(0).stderr, &["all work is paused"]);
}

#[test]
fn a_revoked_key_is_a_trouble_until_a_run_completes() {
    let world = World::new(Provider::new(|request| match request.texts("user")[0].as_str() {
        "with a new key" => say("fine"),
        _ => error(401, "invalid_api_key"),
    }));
    for _ in 0..5 {
        assert_eq!(kinds(&world), [""; 0]);
        world.kiroku(&["run", "hello"]).exits(1);
    }
    assert_eq!(kinds(&world), ["failing_runs"]);
    world.kiroku(&["run", "with a new key"]).exits(0);
    assert_eq!(kinds(&world), [""; 0]);
}
