//! The API itself: who may do what, its limits, its pages and its streams.

use std::io::{BufRead as _, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::queue::obedient;
use crate::support::*;

#[test]
fn no_route_but_the_public_ones_answers_without_a_token_of_its_role() {
    let world = obedient();
    let server = world.serve();
    let reader = server.user("reader", "read", None).token;
    let document = server.get("/openapi.json").is(200);
    let mut public = vec![];
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = || {
                server.request(
                    method.to_uppercase().parse().unwrap(),
                    &path.replace("{id}", "ffffffff"),
                )
            };
            let Some(role) = operation["security"][0]["token"][0].as_str() else {
                // A webhook's signature stands for a token.
                send(request()).is(if path.starts_with("/webhooks") { 401 } else { 200 });
                public.push(path);
                continue;
            };
            for stranger in [
                request(),
                request().bearer_auth("wrong"),
                request().bearer_auth(""),
                request().basic_auth(TOKEN, Some(TOKEN)),
            ] {
                send(stranger).is(401);
            }
            // `teams::operations` has the rest of Kiroku's own routes.
            if !kiroku_api::operations().any(|it| it.path == path) {
                assert_eq!(
                    send(request().bearer_auth(&reader)).status == 403,
                    role != "read",
                    "{method} {path}"
                );
            }
        }
    }
    assert_eq!(public, ["/healthz", "/readyz", "/webhooks/{id}", "/webhooks/{id}"]);
    for (method, path, status) in [(Method::GET, "/nowhere", 404), (Method::PUT, "/v1/runs", 405)] {
        send(server.request(method.clone(), path)).is(401);
        send(server.admin(method, path)).is(status);
    }

    world.write("openapi.json", document.to_string());
    assert_eq!(world.client(&["openapi", "openapi.json"]).wait().exits(0).json()["valid"], "3.1.0");
}

#[test]
fn only_an_admin_reaches_the_users_folders_or_approves_and_a_revoked_token_is_dead_at_once() {
    let world = obedient();
    world.configure("executors.open.sandbox = 'none'\nexecutors.sealed.network = false");
    let server = world.serve();
    let token =
        server.post("/v1/tokens", json!({ "name": "ci", "role": "submit" })).is(201)["token"]
            .as_str()
            .unwrap()
            .to_owned();
    let post = |path: &str, body: Value| {
        send(server.request(Method::POST, path).bearer_auth(&token).body(body.to_string()))
    };
    post("/v1/runs", json!({ "prompt": "true", "workspace": world.workspace })).is(403);
    post("/v1/runs", json!({ "prompt": "true", "network": true })).is(403);
    post("/v1/runs", json!({ "prompt": "true", "executor": "open" })).is(403);
    post("/v1/runs", json!({ "prompt": "true", "executor": "sealed" })).is(201);
    for admins in [
        server.submit_in(&world, "true"),
        server.submit(json!({ "prompt": "true", "network": true })),
        server.submit(json!({ "prompt": "true", "executor": "open" })),
    ] {
        post(&format!("{admins}/messages"), json!({ "prompt": "true" })).is(404);
    }

    let own = post("/v1/runs?wait=true", json!({ "prompt": "rm -r x" })).is(200);
    post(
        &format!("/v1/approvals/{}", own["approvals"][0]["id"].as_str().unwrap()),
        json!({ "decision": "approve" }),
    )
    .is(403);
    assert_eq!(post("/v1/runs/last/cancel", json!({})).is(200)["status"], "cancelled");
    assert_eq!(world.events(own["id"].as_str().unwrap())[0]["actor"], "token:ci");

    world.kiroku(&["tokens", "revoke", "ci"]).exits(0);
    post("/v1/runs", json!({ "prompt": "true" })).is(401);
    server.post("/v1/tokens", json!({ "name": "ci", "role": "read" })).is(409);
    server.process.kill();
    assert!(
        files_in(&world.home)
            .iter()
            .all(|file| !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(&token))
    );
}

#[test]
fn with_no_token_set_one_is_made_kept_private_and_masked() {
    use std::os::unix::fs::MetadataExt as _;
    let world = obedient();
    let serve = || {
        Server::once_listening(Process::start(
            world.serve_command("127.0.0.1:0").env_remove("KIROKU_TOKEN"),
        ))
    };
    let (first, token) = (serve(), world.read(world.home.join("token")).trim().to_owned());
    assert_eq!(
        ["token", "kiroku.db"].map(|file| world.home.join(file).metadata().unwrap().mode() & 0o777),
        [0o600; 2]
    );
    for server in [first, serve()] {
        let body = json!({ "prompt": format!("true # {token}") }).to_string();
        let run =
            send(server.request(Method::POST, "/v1/runs").bearer_auth(&token).body(body)).is(201);
        assert!(
            run["prompt"] == "true # [masked-secret:KIROKU_TOKEN]"
                && !server.process.stderr().contains(&token)
        );
    }
}

#[test]
fn what_is_too_large_too_deep_or_wrong_is_refused_with_its_cause() {
    let world = obedient();
    world.configure("server.max_queued = 2");
    let server = world.serve();
    let post = |path: &str, body: String| send(server.admin(Method::POST, path).body(body));
    let prompt = |bytes: usize| json!({ "prompt": "x".repeat(bytes) }).to_string();
    let cases = [
        (prompt(30 << 20), 413, "8 MiB"),
        (prompt(5 << 20), 413, "4 MiB"),
        ("[".repeat(100_000), 422, "nested"),
        ("{\"prompt\":".to_owned(), 400, "not JSON"),
        (String::new(), 422, "missing field `prompt`"),
        (r#"{"prompt":" "}"#.to_owned(), 422, "empty"),
        (r#"{"prompt":"x","promt":1}"#.to_owned(), 422, "unknown field `promt`"),
        (r#"{"prompt":"x","model":"mian"}"#.to_owned(), 422, "did you mean `main`?"),
        (r#"{"prompt":"x","after":"abcdef"}"#.to_owned(), 422, "no run matches"),
        (r#"{"prompt":"x","workspace":"here"}"#.to_owned(), 422, "absolute"),
        (
            r#"{"prompt":"x","workspace":"/nowhere\u0000"}"#.to_owned(),
            422,
            "cannot be the workspace",
        ),
    ];
    for (body, status, cause) in cases {
        assert_has(post("/v1/runs", body).is(status)["detail"].as_str().unwrap(), &[cause]);
    }
    let unsized_body = reqwest::blocking::Body::new(std::io::Cursor::new(prompt(9 << 20)));
    send(server.admin(Method::POST, "/v1/runs").body(unsized_body)).is(413);
    send(server.admin(Method::POST, "/mcp").body(vec![b' '; 9 << 20])).is(413);
    post(
        "/v1/chat/completions",
        format!(r#"{{"messages":[],"extra":{}{}}}"#, "[".repeat(99), "]".repeat(99)),
    )
    .is(422);
    server.get("/v1/runs?limit=1001").is(422);
    server.get("/v1/runs/%00").is(404);

    let later = || {
        post(
            "/v1/runs",
            format!(
                "\u{feff}{}",
                json!({ "prompt": "[".repeat(99), "start_at": "2999-01-01T00:00:00Z" })
            ),
        )
    };
    (0..2).for_each(|_| drop(later().is(201)));
    assert!(
        later().is(429)["detail"].as_str().unwrap().contains("max_queued")
            && later().headers.contains_key("retry-after")
    );
}

#[test]
fn pages_lead_through_every_run_and_event_once() {
    let world = obedient();
    let server = world.serve();
    (0..5).for_each(|_| drop(server.wait(&server.submit(json!({ "prompt": "true" })))));
    let all = |first: &str| {
        let pages = std::iter::successors(Some(server.get(first)), |page| {
            page.next_page().filter(|_| page.text != "[]").map(|next| server.get(&next))
        });
        pages.flat_map(|page| page.is(200).as_array().unwrap().clone()).collect::<Vec<_>>()
    };
    assert_eq!(json!(all("/v1/runs?limit=2&status=completed")), world.json(&["list"]));
    assert_eq!(all("/v1/runs/last/events?limit=4"), world.events("last"));
    assert_eq!(json!(all("/v1/events?limit=7").len()), world.json(&["verify"])["events"]);
}

/// Each event as its `id`, its `event` and its data.
fn follow(
    server: &Server,
    run: &str,
    last_id: Option<&str>,
) -> impl Iterator<Item = (Option<String>, Option<String>, Value)> + use<> {
    let request =
        server.admin(Method::GET, &format!("{run}/events")).header("Accept", "text/event-stream");
    let request =
        last_id.into_iter().fold(request, |request, id| request.header("Last-Event-ID", id));
    let mut lines = BufReader::new(request.send().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| !line.starts_with(':'));
    std::iter::from_fn(move || {
        let block: Vec<String> = lines
            .by_ref()
            .skip_while(String::is_empty)
            .take_while(|line| !line.is_empty())
            .collect();
        let field =
            |name: &str| block.iter().find_map(|line| Some(line.strip_prefix(name)?.to_owned()));
        Some((field("id: "), field("event: "), serde_json::from_str(&field("data: ")?).unwrap()))
    })
}

#[test]
fn a_stream_has_live_tokens_and_resumes_from_its_last_event() {
    let world = World::scripted(vec![
        sh(&gated("gate")),
        Reply::Stall(vec![delta(json!({ "content": "live\nwords" }))]),
    ]);
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    let mut stream = follow(&server, &run, None);
    let mut events: Vec<_> =
        stream.by_ref().take_while(|(.., data)| data["kind"] != "model.replied").collect();
    world.write("gate", "");
    let (id, _, token) = stream.find(|(_, name, _)| name.as_deref() == Some("token")).unwrap();
    assert_eq!((id, &token["text"], &token["offset"]), (None, &json!("live\nwords"), &json!(0)));
    drop(stream);

    let mut resumed = follow(&server, &run, events.last().unwrap().0.as_deref());
    // The reply under way is sent again from its start.
    events.extend(resumed.by_ref().take_while(|(.., data)| *data != token));
    server.post(&format!("{run}/cancel"), json!({})).is(200);
    events.extend(resumed);
    assert_eq!(events.into_iter().map(|(.., data)| data).collect::<Vec<_>>(), world.events("last"));
}

/// The run says far more than the sockets between the two can hold.
#[test]
fn a_reader_that_never_reads_holds_no_run_up_and_misses_no_event() {
    let speech = |step: usize| {
        let function = json!({ "name": "read_file", "arguments": json!({ "path": step.to_string() }).to_string() });
        let pieces = std::iter::repeat_n(delta(json!({ "content": "word ".repeat(500) })), 1000);
        Reply::Events(
            pieces
                .chain([
                    delta(
                        json!({ "tool_calls": [{ "id": step.to_string(), "function": function }] }),
                    ),
                    finish("tool_calls"),
                ])
                .collect(),
        )
    };
    let world = World::scripted(vec![sh(&gated("gate")), speech(1), speech(2), speech(3)]);
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    let stream = follow(&server, &run, None);
    world.write("gate", "");
    let done = server.wait(&run);
    assert_eq!(done["answer"], "done");
    let versions: Vec<u64> = stream.filter_map(|(id, ..)| id?.parse().ok()).collect();
    assert_eq!(versions, (1..=done["version"].as_u64().unwrap()).collect::<Vec<_>>());
}

#[test]
fn the_official_openai_client_talks_to_the_agent() {
    let world = World::new(Provider::new(|request| match request.step() {
        _ if request.texts("user")[0].ends_with("fail") => error(400, "no good"),
        0 => sh("sleep 0.2"),
        _ => say("The work is done: 完了"),
    }));
    let server = world.serve();
    let seen = world.client(&["openai", &server.url, TOKEN]).wait().exits(0).json();
    assert_eq!(
        (&seen["models"], &seen["whole"], &seen["end"]),
        (
            &json!(["kiroku", "main"]),
            &json!(["The work is done: 完了", "stop", 220]),
            &json!(["stop", 220])
        )
    );
    let pieces: Vec<_> =
        seen["pieces"].as_array().unwrap().iter().map(|piece| piece.as_str().unwrap()).collect();
    assert!(pieces.len() > 1 && pieces.concat() == "The work is done: 完了", "{pieces:?}");
    assert_eq!((&seen["failure"][0], &seen["stranger"][0]), (&json!(502), &json!(401)));
    assert_has(&seen["failure"].to_string(), &["no good"]);
    assert_eq!(server.count("failed"), 1, "the client must not have tried again");
    assert_has(&world.provider.requests()[0].texts("user")[0], &["Be brief.", "Hello.", "work"]);
}
