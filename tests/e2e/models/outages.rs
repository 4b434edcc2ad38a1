//! A provider that is down, or out of credit, while a server has work for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// It fails in that way until the switch is turned.
fn down(status: u16, message: &'static str) -> (Provider, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = is_up.clone();
    let behave = move |_: &Request| {
        if is_up.load(Ordering::SeqCst) { say("done") } else { error(status, message) }
    };
    (Provider::new(behave), switch)
}

fn ask(server: &Server, prompt: &str) -> String {
    server.submit(json!({ "prompt": prompt }))
}

fn wait_until_held(server: &Server, run: &str) -> Value {
    let mut activity = Value::Null;
    wait_until("it waits for its model", || {
        activity = server.get(run).is(200)["activity"].clone();
        activity["kind"] == "model_unavailable"
    });
    activity
}

#[test]
fn queued_runs_wait_behind_one_probe_and_go_on_by_themselves() {
    let postgres = Postgres::start();
    for (url, status, reason) in [("", 503, "server"), (&*postgres.url, 402, "quota")] {
        let (provider, is_up) = down(status, "not now");
        let mut world = World::new(provider);
        world.set("KIROKU_DATABASE_URL", url);
        let server = world.serve();
        let first = ask(&server, "first");
        assert_eq!(wait_until_held(&server, &first)["reason"], reason);
        let runs: Vec<_> = (0..40).map(|it| ask(&server, &format!("task {it}"))).collect();
        runs.iter().for_each(|run| drop(wait_until_held(&server, run)));
        server.process.signal(rustix::process::Signal::KILL);
        let said = server.process.wait().stderr;
        assert_eq!(said.matches("a model is unavailable").count(), 1, "{said}");

        // The wait is in the log, so another server takes it over.
        let (server, before) = (world.serve(), world.provider.count());
        wait_until("two more probes have failed", || world.provider.count() >= before + 2);
        let id = |run: &str| run.rsplit('/').next().unwrap().to_owned();
        let requests = runs.iter().flat_map(|run| world.events(&id(run)));
        let requests: Vec<_> = requests.filter(|it| it["kind"] == "model.requested").collect();
        assert!(requests.iter().all(|it| it["facts"]["is_probe"] == true), "{requests:?}");

        server.post(&format!("{first}/cancel"), json!({}));
        assert_eq!(server.wait(&first)["status"], "cancelled");
        is_up.store(true, Ordering::SeqCst);
        runs.iter().for_each(|run| assert_eq!(server.wait(run)["answer"], "done"));
        world.kiroku(&["replay", &id(&runs[0])]).exits(0);
    }
}

#[test]
fn a_wait_ends_at_its_limit_and_some_runs_do_not_wait() {
    let world = World::new(down(503, "not now").0);
    world.configure("retry.outage_seconds = 2");
    let server = world.serve();
    let error = |run: &str| server.wait(run)["error"].as_str().unwrap().to_owned();
    assert_has(&error(&ask(&server, "go")), &["gave up waiting for the model", "not now"]);

    let hasty = server.submit(json!({ "prompt": "go", "fail_fast": true }));
    assert_has(&error(&hasty), &["gave up after 6 attempts"]);
    let chat = json!({ "model": "kiroku", "messages": [{ "role": "user", "content": "go" }] });
    assert_has(
        &server.post("/v1/chat/completions", chat).is(502).to_string(),
        &["after 6 attempts"],
    );
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["after 6 attempts"]);
}

#[test]
fn a_request_that_alone_fails_is_given_up_and_holds_up_no_other() {
    let world = World::new(Provider::new(|request| match request.text().contains("poison") {
        true => error(500, "cannot parse that"),
        false => say("done"),
    }));
    let server = world.serve();
    let poison = ask(&server, "poison");
    wait_until("it has failed", || {
        assert_eq!(server.wait(&ask(&server, "healthy"))["status"], "completed");
        server.get(&poison).is(200)["status"] == "failed"
    });
}

#[test]
fn the_head_of_a_chain_is_tried_again_though_its_fallback_stays_broken() {
    let (provider, is_up) = down(503, "not now");
    let spare = Provider::new(|_| error(401, "no such key"));
    let settings = format!("{}models.lead.fallback = ['spare']", spare.model("spare", Api::Chat));
    let world = speaking(Api::Chat, provider, &settings);
    let server = world.serve();
    let run = ask(&server, "go");
    wait_until_held(&server, &run);
    assert!(spare.count() > 0);

    // With no server, `resume` tries once, and does not sit out the day.
    server.process.kill();
    let id = run.rsplit('/').next().unwrap();
    wait_until("it waits again", || {
        world.kiroku(&["resume", id, "--json"]).json()["activity"]["kind"] == "model_unavailable"
    });
    assert_has(&world.kiroku(&["show", id]).stdout, &["the provider is down", "gives up at"]);
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(world.serve().wait(&run)["answer"], "done");
}

#[test]
fn many_runs_that_fail_together_do_not_each_use_up_their_attempts() {
    let world = World::new(down(503, "not now").0);
    let settings = world.home.join("config.toml");
    let patient = "retry.first_delay_ms = 50\nretry.attempts = 1000";
    std::fs::write(
        &settings,
        std::fs::read_to_string(&settings).unwrap().replace("retry.first_delay_ms = 1", patient),
    )
    .unwrap();
    let server = world.serve();
    let runs: Vec<_> = (0..8).map(|it| ask(&server, &format!("task {it}"))).collect();
    runs.iter().for_each(|run| drop(wait_until_held(&server, run)));
}
