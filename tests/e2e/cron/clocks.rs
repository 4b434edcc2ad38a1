//! A clock that is wrong for a while. libfaketime moves it, for the server alone.

use std::path::PathBuf;

use super::*;

struct Clock(PathBuf);

impl Clock {
    fn of(world: &mut World) -> Self {
        let folders = std::fs::read_dir("/usr/lib").unwrap().flatten();
        let mut libraries = folders.map(|it| it.path().join("faketime/libfaketimeMT.so.1"));
        let library = libraries.find(|it| it.exists()).unwrap();
        let clock = Self(world.user.join("clock"));
        clock.set("+0");
        world.set("LD_PRELOAD", library.to_str().unwrap());
        world.set("FAKETIME_TIMESTAMP_FILE", clock.0.to_str().unwrap());
        ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC"]
            .iter()
            .for_each(|it| world.set(it, "1"));
        clock
    }

    fn set(&self, offset: &str) {
        std::fs::write(self.0.with_extension("new"), offset).unwrap();
        std::fs::rename(self.0.with_extension("new"), &self.0).unwrap();
    }
}

/// The times for which a run was started, each also as hours from now.
fn started(world: &World) -> Vec<(i64, i64)> {
    let now = jiff::Timestamp::now().as_millisecond();
    let all = history(world).into_iter().filter(|it| it["fate"] == "started");
    all.map(|it| milliseconds(&it["due_at"])).map(|due| (due, (due - now) / 3_600_000)).collect()
}

fn wait_for_a_firing(world: &World, is_wanted: impl Fn(i64) -> bool) {
    let before = started(world).len();
    wait_until("it fires", || {
        started(world).iter().skip(before).any(|(_, hours)| is_wanted(*hours))
    });
}

#[test]
fn a_schedule_goes_on_once_the_clock_is_right_again_and_no_approval_expires() {
    let mut world = World::new(Provider::new(crate::gateway::obey));
    let clock = Clock::of(&mut world);
    let server = world.serve();
    let asking = server.submit_in(&world, "$ rm -r data");
    assert_eq!(server.wait(&asking)["activity"]["kind"], "asking");
    add(&world, "every 1s", &["--prompt", "hello", "--overlap", "allow"]);

    wait_for_a_firing(&world, |hours| hours == 0);
    clock.set("+40d");
    // Enough for the server to have looked for what has expired.
    (0..3).for_each(|_| wait_for_a_firing(&world, |hours| hours > 0));
    clock.set("+0");
    wait_for_a_firing(&world, |hours| hours == 0);
    assert_eq!(server.get(&asking).is(200)["activity"]["kind"], "asking");
    let id = server
        .submit(serde_json::json!({ "prompt": "hello" }))
        .rsplit('/')
        .next()
        .unwrap()
        .replace('-', "");
    let made_at = i64::from_str_radix(id.get(..12).unwrap(), 16).unwrap();
    assert!(made_at <= jiff::Timestamp::now().as_millisecond());
    let all = started(&world);
    assert_eq!(all.iter().collect::<std::collections::BTreeSet<_>>().len(), all.len());
}

#[test]
fn so_does_one_that_was_added_meanwhile_at_the_next_start() {
    let mut world = World::new(Provider::new(crate::gateway::obey));
    let clock = Clock::of(&mut world);
    clock.set("+1d");
    add(&world, "every 1s", &["--prompt", "hello"]);
    clock.set("+0");
    let _server = world.serve();
    wait_for_a_firing(&world, |hours| hours == 0);
}

#[test]
fn a_sleep_and_a_delivery_do_not_wait_for_the_time_of_a_clock_that_was_ahead() {
    let is_down = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let switch = is_down.clone();
    let receiver = Receiver::new(move |_| {
        Some(if is_down.load(std::sync::atomic::Ordering::SeqCst) { 503 } else { 200 })
    });
    let mut world = World::new(Provider::new(crate::gateway::obey));
    world.set("KIROKU_WEBHOOK_SECRET", WEBHOOK_SECRET);
    let clock = Clock::of(&mut world);
    clock.set("+1d");
    let server = world.serve();
    add(&world, FAR_OFF, &["--prompt", "hello", "--deliver", &receiver.url]);
    server.post("/v1/schedules/job/run", serde_json::json!({}));
    receiver.wait_for(1);
    let new = serde_json::json!({ "workflow": "steps: { rest: { sleep: 5s } }" });
    let run =
        format!("/v1/runs/{}", server.post("/v1/workflows", new).is(201)["id"].as_str().unwrap());
    wait_until("it sleeps", || server.get(&run).is(200)["activity"]["kind"] == "sleeping");

    clock.set("+0");
    switch.store(false, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(server.wait(&run)["status"], "completed");
    wait_until("it is delivered", || history(&world)[0]["deliveries"][0]["status"] == "sent");
}

#[test]
fn a_pause_that_a_receiver_has_asked_for_keeps_its_length_also_after_a_rebuild() {
    let receiver = Receiver::new(|_| Some(429));
    let mut world = World::new(Provider::new(crate::gateway::obey));
    world.set("KIROKU_WEBHOOK_SECRET", WEBHOOK_SECRET);
    let clock = Clock::of(&mut world);
    clock.set("+1d");
    let server = world.serve();
    add(&world, FAR_OFF, &["--prompt", "hello", "--deliver", &receiver.url]);
    server.post("/v1/schedules/job/run", serde_json::json!({}));
    let delivery = || history(&world)[0]["deliveries"][0].clone();
    wait_until("it pauses", || delivery()["status"] == "retrying");

    let set_back_at = jiff::Timestamp::now().as_millisecond();
    clock.set("+0");
    let minutes = || (milliseconds(&delivery()["retry_at"]) - set_back_at) / 60_000;
    wait_until("it is due in an hour", || (60..70).contains(&minutes()));
    server.process.kill();
    let before = delivery();
    world.json(&["rebuild"]);
    assert_eq!((delivery(), receiver.hooks().len()), (before, 1));
}

#[test]
fn a_server_that_starts_with_a_wrong_clock_lets_no_request_expire() {
    let mut world = World::new(Provider::new(crate::gateway::obey));
    let clock = Clock::of(&mut world);
    world.kiroku(&["run", "$ rm -r data"]).exits(3);
    let first = world.serve();
    let new = serde_json::json!({ "workflow": "steps: { gate: { approve: Well }, rest: { sleep: 2d } }" });
    first.post("/v1/workflows", new).is(201);
    let asked = || world.json(&["approvals"]).as_array().unwrap().len();
    wait_until("both ask", || asked() == 2);
    first.process.kill();

    clock.set("+40d");
    let _server = world.serve();
    add(&world, "every 1s", &["--prompt", "hello"]);
    // Enough for the server to have looked for what has expired.
    (0..4).for_each(|_| wait_for_a_firing(&world, |hours| hours > 0));
    clock.set("+0");
    assert_eq!(asked(), 2);
}
