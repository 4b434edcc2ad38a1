//! Users take turns, and none can shut out another.

use serde_json::json;

use super::*;

/// A task that holds its worker until the test lets it go.
fn blocker(server: &Server, world: &World) {
    server.submit_in(world, &format!("$ {}", gated("gate")));
    world.wait_for("gate.reached");
}

fn prompts(world: &World) -> Vec<String> {
    world
        .provider
        .requests()
        .iter()
        .map(|it| it.texts("user").remove(0))
        .filter(|it| !it.starts_with('$'))
        .collect()
}

#[test]
fn users_take_turns_and_priority_orders_only_their_own() {
    let world = world();
    world.configure("server.concurrency = 1");
    let server = world.serve();
    let (ann, bob) = (server.user("ann", "submit", None), server.user("bob", "submit", None));
    blocker(&server, &world);
    for (prompt, priority) in [("a3", 100), ("a4", 100), ("a2", 110), ("a1", 127)] {
        ann.submit(json!({ "prompt": prompt, "priority": priority }));
    }
    bob.submit(json!({ "prompt": "b2", "priority": -128 }));
    bob.submit(json!({ "prompt": "b1", "priority": -100 }));
    world.write("gate", "");
    wait_until("all have run", || server.count("completed") == 7);
    assert_eq!(prompts(&world), ["a1", "b1", "a2", "b2", "a3", "a4"]);
}

#[test]
fn a_full_queue_is_only_its_users_and_is_cancelled_in_bulk() {
    let world = world();
    world.configure("server.concurrency = 1\nserver.max_queued = 30");
    let server = world.serve();
    let (ann, bob) = (server.user("ann", "submit", None), server.user("bob", "submit", None));
    blocker(&server, &world);
    for number in 0..30 {
        ann.submit(json!({ "prompt": "flood", "labels": { "half": (number % 2).to_string() } }));
    }
    assert_eq!(ann.post("/v1/runs", json!({ "prompt": "flood" })).is(429)["code"], "queue_full");
    let others =
        [bob.submit(json!({ "prompt": "bob" })), server.submit(json!({ "prompt": "admin" }))];

    let cancelled = |answer: Value| answer["runs"].as_array().unwrap().len();
    assert_eq!(cancelled(bob.post("/v1/runs/cancel", json!({ "user": "token:ann" })).is(200)), 0);
    assert_eq!(cancelled(world.json(&["cancel", "--label", "half=0"])), 15);
    assert_eq!(cancelled(ann.post("/v1/runs/cancel", json!({})).is(200)), 15);
    world.write("gate", "");
    assert_eq!(others.map(|it| server.wait(&it)["status"].clone()), ["completed"; 2]);
    assert!(!prompts(&world).contains(&"flood".to_owned()));
}

#[test]
fn a_teams_concurrency_holds_across_its_users_and_all_servers() {
    let (mut world, postgres) = (world(), Postgres::start());
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    world.configure("teams.a.concurrency = 2");
    let (server, _another) = (world.serve(), world.serve());
    let [one, two, other] = [("one", "a"), ("two", "a"), ("other", "b")]
        .map(|(name, team)| server.user(name, "submit", Some(team)));
    let runs = [&one, &two, &one, &two, &one]
        .map(|it| it.submit(json!({ "prompt": format!("$ {}", gated("gate")) })));
    let at_work = || {
        Vec::from_iter(
            files_in(&world.home.join("workspaces"))
                .into_iter()
                .filter(|it| it.ends_with("gate.reached")),
        )
    };
    wait_until("two are at work", || at_work().len() >= 2);
    // Both servers have looked at the queue by the time that a few later runs have ended.
    (0..4).for_each(|_| assert_eq!(other.run("go")["status"], "completed"));
    assert_eq!((at_work().len(), server.count("queued")), (2, 3));
    wait_until("all have run", || {
        at_work().iter().for_each(|it| std::fs::write(it.with_extension(""), "").unwrap());
        runs.iter().all(|it| server.get(it).is(200)["status"] == "completed")
    });
}

#[test]
fn a_team_at_its_daily_cap_waits_and_others_go_on() {
    let world = world();
    // The shortest reply that is worth a call may cost 0.1024, and each call does cost 0.001.
    let price = "models.main.price = { input = 0, output = 100, cache_read = 0 }";
    world.configure(&format!("{price}\nteams.a.daily_cost = 0.103"));
    let server = world.serve();
    let (a, b) = (server.user("a", "submit", Some("a")), server.user("b", "submit", Some("b")));
    assert_eq!(a.run("go")["status"], "completed");
    let capped = a.submit(json!({ "prompt": "go" }));
    wait_until("it is at the cap", || a.get(&capped).is(200)["activity"]["kind"] == "at_daily_cap");
    assert_eq!(b.run("go")["status"], "completed");
    assert_has(
        &world.kiroku(&["show", capped.rsplit('/').next().unwrap()]).stdout,
        &["teams.a.daily_cost"],
    );
    server.process.kill();
    world.configure(&format!("{price}\nteams.a.daily_cost = 10"));
    assert_eq!(world.serve().wait(&capped)["status"], "completed");
}
