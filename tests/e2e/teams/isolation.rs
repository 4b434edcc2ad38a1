//! What one user or team has is closed to the others, through every entrance.

use reqwest::Method;
use serde_json::json;

use super::*;

#[test]
fn keys_and_the_names_of_schedules_belong_to_their_user_or_team() {
    let world = world();
    let server = world.serve();
    let users =
        [("ann", None), ("bob", None), ("a1", Some("a")), ("a2", Some("a")), ("b1", Some("b"))];
    let users = users.map(|(name, team)| {
        server.user(name, if team.is_some() { "admin" } else { "submit" }, team)
    });
    let submit = |user: &User<'_>| {
        send(
            user.request(Method::POST, "/v1/runs")
                .header("Idempotency-Key", "k")
                .body(r#"{"prompt":"go"}"#),
        )
    };
    assert_eq!(users.each_ref().map(|it| submit(it).status), [201, 201, 201, 200, 201]);
    assert_eq!(
        users.each_ref().map(|it| submit(it).is(200)["user"].clone()),
        ["ann", "bob", "a1", "a1", "b1"].map(|it| format!("token:{it}"))
    );

    let [.., a1, a2, b1] = &users;
    let nightly = |prompt| json!({ "name": "nightly", "schedule": "in 9d", "prompt": prompt });
    a1.post("/v1/schedules", nightly("of a")).is(201);
    a2.post("/v1/schedules", nightly("of a too")).is(409);
    b1.post("/v1/schedules", nightly("of b")).is(201);
    assert_eq!(
        [a2, b1].map(|it| it.get("/v1/schedules/nightly").is(200)["prompt"].clone()),
        ["of a", "of b"]
    );
    assert_has(
        &world.kiroku(&["cron", "show", "nightly"]).exits(2).stderr,
        &["a/nightly, b/nightly"],
    );
    let run = b1.post("/v1/schedules/nightly/run?wait=true", json!({})).is(200);
    assert_eq!(
        (&run["team"], &run["schedule"], &run["answer"]),
        (&json!("b"), &json!("nightly"), &json!("heard of b."))
    );
    assert_eq!(a1.get("/v1/runs?schedule=nightly").is(200), json!([]));
}

#[test]
fn mcp_tools_slash_commands_and_the_agents_own_tools_reach_no_other_user() {
    let world = world();
    let server = world.serve();
    let (ann, bob) = (server.user("ann", "submit", None), server.user("bob", "submit", None));
    let asking = ann.run(&order("clarify", json!({"question": "Which zebrafish?"})));
    let (run, request) = (text(&asking["id"]), text(&asking["approvals"][0]["id"]));
    ann.post("/v1/memory", json!({ "text": "zebrafish" })).is(201);

    let calls = [
        ("search_runs", json!({})),
        ("search", json!({ "query": "zebra" })),
        ("list_memories", json!({})),
        ("list_approvals", json!({})),
        ("permissions_list_open", json!({})),
        ("poll_events", json!({})),
        ("poll_events", json!({ "run": run })),
        ("read_run", json!({ "run": run })),
        ("wait_run", json!({ "run": "last" })),
    ];
    for (tool, arguments) in calls {
        assert_has(&ann.mcp("test", tool, arguments.clone()), &["zebrafish"]);
        assert!(!bob.mcp("test", tool, arguments).contains("zebrafish"), "{tool}");
    }
    for (tool, arguments) in [
        ("send_message", json!({ "run": run, "prompt": "mine" })),
        ("cancel_run", json!({ "run": run })),
        ("answer_approval", json!({ "id": request, "text": "mine" })),
    ] {
        assert_has(&bob.mcp("test", tool, arguments), &["no run matches"]);
    }
    for command in ["/board", "/memory"] {
        let reply = |user: &User<'_>| {
            user.post("/v1/commands", json!({ "text": command })).text.contains("zebrafish")
        };
        assert_eq!([&ann, &bob].map(reply), [true, false], "{command}");
    }
    assert_has(
        &bob.post("/v1/commands", json!({ "text": format!("/deny {request}") })).text,
        &["No such request"],
    );
    assert!(
        !text(&bob.run(&order("session_search", json!({"query": "zebra"})))["answer"])
            .contains("zebrafish")
    );
    bob.post("/v1/runs", json!({ "prompt": "next", "after": run })).is(422);
    assert_eq!(ann.get(&path_of(&asking)).is(200), asking);
}

#[test]
fn no_agent_approves_a_request_through_any_entrance() {
    let mut world = world();
    let made = ["granted", "bot"]
        .map(|name| text(&world.json(&["tokens", "create", name, "--role", "admin"])["token"]));
    world.set("FOR_AGENTS", &made[0]);
    world.configure("executors.local.env = ['FOR_AGENTS']\nexecutors.open.sandbox = 'none'\nmcp_server.expose = ['terminal']");
    let server = world.serve();
    let [granted, bot] = made.map(|token| User { server: &server, token });
    let id = text(&bot.run("$ rm -r data")["approvals"][0]["id"]);
    let (path, approve) = (format!("/v1/approvals/{id}"), json!({ "decision": "approve" }));

    assert_has(
        &text(&granted.post(&path, approve.clone()).is(403)["detail"]),
        &["a person, and no agent"],
    );
    assert_has(
        &granted.post("/v1/commands", json!({ "text": format!("/approve {id}") })).text,
        &["not yours to answer"],
    );
    granted.post("/v1/tokens", json!({ "name": "helper", "role": "admin" })).is(403);
    assert_has(
        &bot.mcp("kiroku", "answer_approval", json!({ "id": id, "decision": "approve" })),
        &["a person, and no agent"],
    );
    let home = world.home.display();
    for place in [
        format!("KIROKU_HOME='{home}'"),
        format!("KIROKU_URL={} KIROKU_TOKEN={}", server.url, bot.token),
    ] {
        world.write("approve.sh", format!("{place} '{BINARY}' approve {id}"));
        let run = world.json(&["run", "$ sh approve.sh", "--executor", "open"]);
        assert_has(&text(&run["answer"]), &["a person, and no agent"]);
    }
    assert_eq!(world.json(&["approvals"])[0]["id"], id);
    bot.post(&path, approve.clone()).is(200);

    // A call of an exposed tool is its caller's own request.
    let call =
        bot.post("/v1/tools/terminal", json!({ "arguments": { "command": "rm -r data" } })).is(201);
    let path =
        format!("/v1/approvals/{}", text(&server.wait(&path_of(&call))["approvals"][0]["id"]));
    bot.post(&path, approve.clone()).is(403);
    server.post(&path, approve).is(200);
}

#[test]
fn only_admins_are_shown_a_deliverys_url() {
    let (mut world, receiver) = (world(), Receiver::new(|_| Some(200)));
    world.set("KIROKU_WEBHOOK_SECRET", "a secret that is long enough");
    world.configure("web.allow_private = ['127.0.0.1:*']");
    let server = world.serve();
    let (lead, reader) =
        (server.user("lead", "admin", Some("a")), server.user("reader", "read", Some("a")));
    let new = json!({ "name": "n", "schedule": "in 9d", "prompt": "go", "deliver": [format!("{}/unguessable", receiver.url)] });
    lead.post("/v1/schedules", new).is(201);
    let run = path_of(&lead.post("/v1/schedules/n/run?wait=true", json!({})).is(200));
    receiver.wait_for(1);
    let of_run = ["events", "stream", "history"].map(|it| format!("{run}/{it}"));
    for path in ["/v1/schedules", "/v1/schedules/n", "/v1/schedules/n/history", "/v1/events"]
        .into_iter()
        .chain(of_run.iter().map(String::as_str))
    {
        assert_eq!(
            [&lead, &reader].map(|it| it.get(path).text.contains("unguessable")),
            [true, false],
            "{path}"
        );
    }
    assert!(!reader.get("/v1/audit").text.contains("unguessable"));
}

#[test]
fn a_team_uses_what_its_settings_allow_and_names_no_path_of_the_host() {
    let world = world();
    let settings = "model = 'main'\nexecutors.open.sandbox = 'none'\nexecutors.own.network = false\n\
        teams.a = { executors = ['own'], models = ['cheap'], toolsets = ['file'] }\n";
    world.configure(&(world.provider.model("cheap", Api::Chat) + settings));
    let server = world.serve();
    let (a, b) = (server.user("a", "admin", Some("a")), server.user("b", "admin", Some("b")));
    let run = a.run("go");
    assert_eq!((&run["model"], &run["executor"]), (&json!("cheap"), &json!("own")));
    assert!(
        world.provider.last().tools().contains(&"read_file")
            && !world.provider.last().tools().contains(&"terminal")
    );
    assert_eq!(b.run("go")["model"], "main");

    let refusals = [
        (&a, json!({ "model": "main" }), "teams.a.models"),
        (&a, json!({ "executor": "local" }), "teams.a.executors"),
        (&a, json!({ "toolsets": ["terminal"] }), "teams.a.toolsets"),
        (&a, json!({ "verify": "true" }), "teams.a.toolsets"),
        (&b, json!({ "model": "cheap" }), "teams.b.models"),
        (&b, json!({ "executor": "open" }), "teams.b.executors"),
        (&b, json!({ "workspace": world.workspace }), "with no team"),
        (&b, json!({ "network": true }), "with no team"),
    ];
    for (user, mut body, why) in refusals {
        body["prompt"] = json!("go");
        assert_has(&user.post("/v1/runs", body.clone()).is(403).to_string(), &[why]);
        body["schedule"] = json!("in 9d");
        assert_has(&user.post("/v1/schedules", body).is(403).to_string(), &[why]);
    }
    a.post(&format!("{}/messages", path_of(&run)), json!({ "prompt": "go", "model": "main" }))
        .is(403);
    a.post(&format!("{}/fork", path_of(&run)), json!({ "model": "main" })).is(403);
    b.post(
        "/v1/workflows",
        json!({ "workflow": "steps:\n  one:\n    shell: id\n    executor: open" }),
    )
    .is(403);
    b.post(
        "/v1/schedules",
        json!({ "schedule": "in 9d", "prompt": "go", "deliver": [world.workspace.join("out")] }),
    )
    .is(403);
}

#[test]
fn lists_and_sums_are_filtered_and_a_fan_out_is_one_line() {
    let world = world();
    let server = world.serve();
    let (ann, lead) = (server.user("ann", "submit", None), server.user("lead", "admin", Some("a")));
    let first = ann
        .post(
            "/v1/runs?wait=true",
            json!({ "prompt": "first", "labels": { "ticket": "1", "env": "test" } }),
        )
        .is(200);
    ann.post(&format!("{}/review", path_of(&first)), json!({})).is(201);
    let fan = "name: fan\nsteps:\n  each:\n    for_each: [a, b, c]\n    agent: '{{ item }}'";
    let second = lead.post("/v1/workflows?wait=true", json!({ "workflow": fan })).is(200);
    world.kiroku(&["run", "third", "--label", "ticket=2"]).exits(0);
    wait_until("the review has ended", || server.count("completed") == 7);

    let list = |flags: &[&str]| {
        Vec::from_iter(
            world
                .json(&[&["list"], flags].concat())
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["prompt"])),
        )
    };
    assert_eq!(list(&[]), ["third", "fan", "first"]);
    assert_eq!(list(&["--all"]).len(), 7);
    let (time, none) = (text(&second["created_at"]), [""; 0]);
    assert_eq!(list(&["--user", "token:ann"]), ["first"]);
    assert_eq!(list(&["--user", "owner"]), ["third"]);
    assert_eq!(list(&["--team", "a"]), ["fan"]);
    assert_eq!(list(&["--workflow", "fan"]), ["fan"]);
    assert_eq!(list(&["--label", "ticket=1", "--label", "env=test"]), ["first"]);
    assert_eq!(list(&["--label", "ticket=2", "--label", "env=test"]), none);
    assert_eq!(list(&["--since", &time]), ["third", "fan"]);
    assert_eq!(list(&["--until", &time]), ["first"]);

    let sums = |lines: Value| {
        Vec::from_iter(
            lines
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["team"], it["user"], it["review"], it["calls"]])),
        )
    };
    let of_ann = [json!([null, "token:ann", false, 1]), json!([null, "token:ann", true, 1])];
    assert_eq!(sums(ann.get("/v1/usage?by=user,team").is(200)), of_ann);
    let [work, review] = of_ann;
    assert_eq!(
        sums(world.json(&["usage", "--by", "user,team"])),
        [json!([null, null, false, 1]), work, review, json!(["a", "token:lead", false, 3])]
    );
    assert_eq!(lead.get("/v1/usage?by=run").is(200).as_array().unwrap().len(), 3);

    world.kiroku(&["forget", &text(&first["id"]), "--yes"]).exits(0);
    assert!(!world.has_row("SELECT 1 FROM labels WHERE name = 'env'"));
}

#[test]
fn a_team_delivers_to_no_private_address_and_to_no_file_even_by_way_of_its_agent() {
    let (mut world, receiver) = (world(), Receiver::new(|_| Some(200)));
    world.set("KIROKU_WEBHOOK_SECRET", "a secret that is long enough");
    let server = world.serve();
    let lead = server.user("lead", "admin", Some("a"));
    lead.post(
        "/v1/schedules",
        json!({ "name": "n", "schedule": "in 9d", "prompt": "go", "deliver": [receiver.url] }),
    )
    .is(201);
    lead.post("/v1/schedules/n/run?wait=true", json!({})).is(200);
    wait_until("it is refused", || {
        lead.get("/v1/schedules/n/history").text.contains("is a private address")
    });
    assert_has(&world.kiroku(&["cron", "list"]).stdout, &["a/n "]);
    assert_eq!(
        ["a/n", "b/n"].map(|it| world.json(&["list", "--schedule", it]).as_array().unwrap().len()),
        [1, 0]
    );

    let job = json!({ "action": "create", "schedule": "in 9d", "prompt": "go", "deliver": world.workspace.join("out") });
    assert_has(&text(&lead.run(&order("cronjob", job))["answer"]), &["only to a webhook"]);
}
