use reqwest::Method;
use serde_json::{Value, json};

use super::on;
use crate::support::*;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The headers, as the specification's own library makes them.
fn signed(world: &World, secret: &str, id: &str, age: u32, body: &str) -> Vec<(String, String)> {
    let script = "import sys, json, datetime as d, standardwebhooks as s
_, secret, id, age, body = sys.argv
time = d.datetime.now(d.timezone.utc) - d.timedelta(seconds=int(age))
print(json.dumps([['webhook-id', id], ['webhook-timestamp', str(int(time.timestamp()))], ['webhook-signature', s.Webhook(secret).sign(id, time, body)]]))";
    let output = Process::start(world.command(&python()).args([
        "-c",
        script,
        secret,
        id,
        &age.to_string(),
        body,
    ]))
    .wait();
    serde_json::from_value(output.exits(0).json()).unwrap()
}

fn post(server: &Server, name: &str, headers: &[(String, String)], body: &str) -> Answer {
    let request = server.request(Method::POST, &format!("/webhooks/{name}")).body(body.to_owned());
    send(headers.iter().fold(request, |request, (name, value)| request.header(name, value)))
}

#[test]
fn only_a_signed_request_starts_a_run_and_only_once() {
    let mut stage = on("telegram");
    stage.world.set("HOOK", SECRET);
    stage.configure("[gateway.webhooks.ci]\nsecret_env = 'HOOK'\nprompt = 'Explain this build.'\ndeliver = ['telegram:101']");
    let (server, world, body) = (stage.serve(), &stage.world, r#"{"build":"red"}"#);
    let headers = signed(world, SECRET, "one", 0, body);
    let forged = signed(world, "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA", "one", 0, body);
    for (name, headers, body) in [
        ("ci", &vec![], body),
        ("ci", &forged, body),
        ("ci", &headers, "{}"),
        ("ci", &signed(world, SECRET, "old", 600, body), body),
        ("cd", &headers, body),
    ] {
        post(&server, name, headers, body).is(401);
    }
    assert_eq!(world.json(&["list"]), json!([]));

    let run: Value = post(&server, "ci", &headers, body).is(201);
    assert_eq!(post(&server, "ci", &headers, body).is(200), run);
    assert_has(&stage.hear("is done").text, &["Explain this build.", body]);
    let created = &world.events("last")[0];
    assert_eq!(
        (&created["actor"], &created["facts"]["untrusted"], world.provider.count()),
        (&json!("webhook:ci"), &json!(true), 1)
    );
}

#[test]
fn githubs_signature_starts_a_workflow_whose_payload_stays_text() {
    let mut world = World::scripted(vec![]);
    // The example of GitHub's documentation.
    world.set("HOOK", "It's a Secret to Everybody");
    let signature = [(
        "X-Hub-Signature-256".to_owned(),
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17".to_owned(),
    )];
    world.write("flow.yaml", "inputs: { payload: '' }\nsteps:\n  note:\n    shell: printf %s \"$P\" >> got\n    env: { P: '{{ inputs.payload }}' }");
    let (flow, folder) = (json!(world.workspace.join("flow.yaml")), json!(world.workspace));
    world.configure(&format!(
        "[gateway.webhooks.push]\nsecret_env = 'HOOK'\nworkflow = {flow}\nworkspace = {folder}"
    ));
    let server = world.serve();
    post(&server, "push", &signature, "Hello, World?").is(401);
    for status in [201, 200] {
        post(&server, "push", &signature, "Hello, World!").is(status);
    }
    assert_eq!(
        (&server.wait("/v1/runs/last")["status"], world.read("got").as_str()),
        (&json!("completed"), "Hello, World!")
    );
}

#[test]
fn a_server_does_not_start_with_a_webhook_that_could_tell_nobody() {
    let mut world = World::scripted(vec![]);
    world.set("HOOK", SECRET);
    world.configure(
        "[gateway.webhooks.push]\nsecret_env = 'HOOK'\nprompt = 'go'\ndeliver = ['telegram:1']",
    );
    let refusal = world.kiroku(&["serve", "--listen", "127.0.0.1:0"]).exits(2).stderr;
    assert_has(&refusal, &["cannot deliver to `telegram:1`"]);
}

#[test]
fn whatsapp_must_prove_itself_too() {
    let stage = on("whatsapp");
    let server = stage.serve();
    let test = |word: &str| {
        send(server.request(
            Method::GET,
            &format!(
                "/webhooks/whatsapp?hub.mode=subscribe&hub.challenge=42&hub.verify_token={word}"
            ),
        ))
    };
    assert_eq!((test("the-word-that-verifies").text.as_str(), test("another").status), ("42", 401));
    post(
        &server,
        "whatsapp",
        &[("X-Hub-Signature-256".to_owned(), format!("sha256={}", "0".repeat(64)))],
        "{}",
    )
    .is(401);
}

fn from_github(world: &World, event: &str, body: &str) -> Vec<(String, String)> {
    let script = "import sys, hmac; print(hmac.new(b'a secret of some length', sys.argv[1].encode(), 'sha256').hexdigest(), end='')";
    let signature =
        Process::start(world.command(&python()).args(["-c", script, body])).wait().stdout;
    let form = "application/x-www-form-urlencoded".to_owned();
    [
        ("X-Hub-Signature-256", format!("sha256={signature}")),
        ("X-GitHub-Event", event.to_owned()),
        ("Content-Type", form),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into()
}

fn with_hooks() -> World {
    let mut world = World::scripted(vec![]);
    world.set("HOOK", "a secret of some length");
    let hook = "secret_env = 'HOOK'\nprompt = 'Deploy.'";
    world.configure(&format!("[gateway.webhooks.push]\n{hook}\n[gateway.webhooks.brief]\n{hook}\nignore_copies_for = '1s'"));
    world
}

#[test]
fn githubs_ping_starts_nothing_and_an_event_comes_named_and_decoded() {
    let (world, body) = (with_hooks(), "payload=%7B%22ref%22%3A+%22main%22%7D");
    let server = world.serve();
    post(&server, "push", &from_github(&world, "ping", body), body).is(200);
    assert_eq!(world.json(&["list"]), json!([]));
    post(&server, "push", &from_github(&world, "release", body), body).is(201);
    server.wait("/v1/runs/last");
    assert_has(
        &world.provider.last().texts("user")[0],
        &["not signed: `release`", r#"{"ref": "main"}"#],
    );
}

#[test]
fn the_same_body_starts_another_run_after_the_window_or_an_erasure() {
    let world = with_hooks();
    let (server, headers) = (world.serve(), from_github(&world, "push", "{}"));
    let send = |hook| post(&server, hook, &headers, "{}");
    for _ in 0..2 {
        let first = send("push").is(201);
        assert_eq!(send("push").is(200), first);
        server.wait("/v1/runs/last");
        world.kiroku(&["forget", first["id"].as_str().unwrap(), "--yes"]).exits(0);
    }
    send("brief").is(201);
    wait_until("the window has passed", || send("brief").status == 201);
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn chosen_headers_are_passed_on_and_a_filter_is_checked_at_the_start() {
    let mut world = World::new(Provider::new(|request| say(&request.texts("user")[0])));
    world.set("HOOK", "a-long-enough-token");
    let hook = |more: &str| {
        world.configure(&format!(
            "[gateway.webhooks.ci]\nsecret_env = 'HOOK'\nprompt = 'Explain.'\n{more}"
        ))
    };
    for (more, why) in
        [("filter = 'paylod.red'", "payload"), ("headers = ['Authorization']", "credentials")]
    {
        hook(more);
        assert_has(&world.kiroku(&["serve", "--listen", "127.0.0.1:0"]).exits(2).stderr, &[why]);
    }
    hook("headers = ['X-Build']\nfilter = 'payload.a.b or headers[\"x-build\"] == \"red\"'");
    let server = world.serve();
    let sent = |build: &str| {
        let headers = [
            ("authorization", "Bearer a-long-enough-token"),
            ("x-build", build),
            ("x-other", "unwanted"),
        ];
        post(&server, "ci", &headers.map(|(name, value)| (name.to_owned(), value.to_owned())), "{}")
    };
    assert_eq!(sent("green").is(200)["filtered"], true);
    let run = server.wait(&format!("/v1/runs/{}", sent("red").is(201)["id"].as_str().unwrap()));
    let answer = run["answer"].as_str().unwrap();
    assert!(answer.contains("x-build: red") && !answer.contains("unwanted"), "{answer}");
}

#[test]
fn a_chat_starts_a_stored_workflow_and_hears_its_result() {
    let stage = on("telegram");
    stage.world.write("flow.yaml", "name: greet\ninputs: { who: }\nsteps: { a: { sleep: 0s } }\noutput: 'Hello, {{ inputs.who }}'");
    stage.world.json(&["workflow", "add", "flow.yaml"]);
    let _server = stage.serve();
    stage.say("ana", "/workflow");
    stage.hear("greet who=");
    stage.say("ana", "/workflow greet");
    stage.hear("needs a value");
    stage.say("ana", "/workflow greet who=\"all of you\"");
    stage.hear("Hello, all of you");
}
