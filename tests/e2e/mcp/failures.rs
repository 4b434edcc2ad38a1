//! Servers that die, hang, forget or linger, and a Kiroku that is killed.

use rustix::process::Signal;

use super::*;

/// A model that calls the tool that each prompt names, so that a test can act between calls.
fn obedient() -> World {
    World::new(Provider::new(|request| match request.step() {
        0 => bare(format!("mcp__mock__{}", request.texts("user")[0]).leak()),
        _ => say(&request.texts("tool")[0]),
    }))
}

#[track_caller]
fn ask(server: &Server, tool: &str) -> String {
    server.wait(&server.submit(json!({ "prompt": tool })))["answer"].as_str().unwrap().to_owned()
}

#[test]
fn a_server_that_dies_in_a_call_leaves_its_outcome_unknown_and_the_next_call_works() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__die"), bare("mcp__mock__echo")], &[], "");
    let results = world.results();
    assert_has(&results[0], &["Outcome unknown", "`mock`"]);
    assert_eq!(results[1], "echo got {}");
    assert_eq!(mock.calls(), ["die", "echo"]);
    assert_eq!(history(&world, "mock"), ["mcp.connected", "mcp.disconnected"].repeat(2));
    world.audit();
}

#[test]
fn over_http_a_lost_call_is_not_repeated_and_a_forgotten_session_is_made_again() {
    let mut world = obedient();
    let mock = Mock::new(&world, "mock");
    let (first, url) = mock.http(&world, "0");
    let port = url.rsplit(':').next().unwrap().trim_end_matches("/mcp");
    world.set("MOCK_KEY", "the-key-of-the-mock");
    world.configure(&format!(
        "mcp.mock.url = '{url}'\nmcp.mock.headers.Authorization = 'Bearer ${{MOCK_KEY}}'"
    ));
    let server = world.serve();
    assert_has(&ask(&server, "die"), &["Outcome unknown"]);
    first.wait();
    assert_has(&ask(&server, "echo"), &["cannot be reached", "not sent"]);

    let (second, _) = mock.http(&world, port);
    assert_eq!(ask(&server, "echo"), "echo got {}");
    second.kill();
    mock.offer(json!([{ "name": "echo" }, { "name": "later" }]));
    let _third = mock.http(&world, port);
    assert_eq!(ask(&server, "echo"), "echo got {}");
    assert_eq!(ask(&server, "later"), "later got {}");
    assert_eq!(mock.calls(), ["die", "echo", "echo", "later"]);
    assert_eq!(mock.heard("tools/call")[0]["authorization"], "Bearer the-key-of-the-mock");
}

/// The mock below a shell, where neither it nor its child heeds any request to end.
fn stubborn(world: &World, mock: &Mock, more: &str) {
    let script = ["-c", r#""$@"; true"#, "sh"].map(str::to_owned).into_iter();
    let arguments: Vec<_> = script.chain(mock.command(&["stubborn"])).collect();
    world.configure(&format!(
        "mcp.mock.command = 'sh'\nmcp.mock.args = {}\n{more}",
        json!(arguments)
    ));
}

fn has_no_server(world: &World) -> bool {
    world.running("mcp_mock").is_empty() && world.running("86399").is_empty()
}

#[test]
fn kill_9_in_a_call_leaves_no_server_behind_and_the_call_is_not_repeated() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__hang"), bare("mcp__mock__echo")], &[], "");
    stubborn(&world, &mock, "");
    let run = world.spawn(&["run", "go"]);
    mock.wait_to_hear("tools/call");
    assert_eq!(world.running("86399").len(), 1);
    run.kill();
    wait_until("the server has ended", || has_no_server(&world));

    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["utcome unknown"]);
    assert_eq!(mock.calls(), ["hang", "echo"]);
    assert!(has_no_server(&world));
    world.audit();
}

#[test]
fn fifty_reconnections_leave_no_process_and_no_descriptor() {
    let world = obedient();
    let mock = Mock::new(&world, "mock");
    stubborn(&world, &mock, "mcp.mock.breaker_failures = 100");
    let server = world.serve();
    let pipes = || {
        let all = std::fs::read_dir(format!("/proc/{}/fd", server.process.pid().as_raw_nonzero()));
        let targets = all.unwrap().flatten().filter_map(|it| it.path().read_link().ok());
        targets.filter(|it| it.to_string_lossy().starts_with("pipe:")).count()
    };
    ask(&server, "echo");
    let before = pipes();
    for _ in 0..50 {
        assert_has(&ask(&server, "die"), &["Outcome unknown"]);
    }
    assert_eq!(ask(&server, "echo"), "echo got {}");
    wait_until("one server is left", || {
        (world.running("86399").len(), server.process.children().len(), pipes()) == (1, 1, before)
    });
    server.process.kill();
    wait_until("the server has ended", || has_no_server(&world));
}

#[test]
fn a_tools_own_errors_never_open_the_breaker() {
    let failures = Reply::Call(vec![("mcp__mock__fail", json!({})); 5]);
    let (world, _) = with_mock(vec![failures, bare("mcp__mock__echo")], &[], "");
    let results = world.results();
    assert_eq!(results[..5], ["Error: no such row"; 5]);
    assert_eq!(results[5], "echo got {}");
    assert_eq!(history(&world, "mock"), ["mcp.connected", "mcp.disconnected"]);
}

#[test]
fn three_failures_open_the_breaker_and_calls_then_fail_at_once() {
    let world = obedient();
    let mock = Mock::new(&world, "mock");
    world.configure(&mock.stdio(&[]));
    let server = world.serve();
    ask(&server, "die");
    mock.set_down(true);
    for _ in 0..2 {
        assert_has(&ask(&server, "echo"), &["cannot be reached", "the database is down"]);
    }
    mock.set_down(false);
    assert_has(&ask(&server, "echo"), &["keeps failing", "Do not retry for"]);
    // Each of the two attempts starts it twice, since the probe may be what has killed it.
    assert_eq!((mock.heard("initialize").len(), mock.heard("refused to start").len()), (1, 4));
    wait_until("the list shows it", || {
        world.json(&["mcp", "list"])[0]["nodes"][0]["breaker"] == "open"
    });
    assert_has(&world.kiroku(&["mcp", "list"]).stdout, &["breaker open until"]);
}

#[test]
fn one_probe_closes_the_breaker_or_opens_it_again() {
    let world = obedient();
    let mock = Mock::new(&world, "mock");
    world.configure(
        &(mock.stdio(&[]) + "mcp.mock.breaker_failures = 1\nmcp.mock.breaker_seconds = 1"),
    );
    let server = world.serve();
    ask(&server, "die");
    mock.set_down(true);
    wait_until("a probe fails", || ask(&server, "echo").contains("cannot be reached"));
    mock.set_down(false);
    wait_until("a probe works", || ask(&server, "echo") == "echo got {}");
    wait_until("each change is recorded", || {
        let log = world.kiroku(&["mcp", "log", "mock", "--json"]).stdout;
        let events = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let changes = events.filter(|event| event["kind"] == "mcp.breaker_changed");
        let states: Vec<_> =
            changes.map(|event| event["facts"]["status"]["breaker"].clone()).collect();
        states == ["open", "half_open", "open", "half_open", "closed"]
    });
}

#[test]
fn a_mute_server_holds_up_no_other_and_a_late_one_is_tried_until_it_is_there() {
    let world = obedient();
    let [mock, mute, late] = ["mock", "mute", "late"].map(|name| Mock::new(&world, name));
    late.set_down(true);
    let servers = [mock.stdio(&[]), mute.stdio(&["mute"]), late.stdio(&[])].concat();
    world.configure(&(servers + "mcp.mute.connect_timeout = 3600\ntools.wait_seconds = 3"));
    let output = world.kiroku(&["run", "echo"]).exits(0);
    assert_has(
        &output.stderr,
        &["going on without", "mcp-mute", "mcp-late", "the database is down"],
    );
    let failure = world.kiroku(&["run", "echo", "--toolsets", "mcp-late"]).exits(1);
    assert_has(&failure.stderr, &["needs the toolset", "the database is down"]);

    let refusals = late.heard("refused to start").len();
    let server = world.serve();
    wait_until("it has failed", || late.heard("refused to start").len() > refusals);
    late.set_down(false);
    late.wait_to_hear("tools/list");
    assert_eq!(ask(&server, "echo"), "echo got {}");
    assert!(world.provider.last().tools().contains(&"mcp__late__echo"));
}

#[test]
fn progress_is_shown_and_a_cancel_or_a_timeout_reaches_the_server() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__hang"), bare("mcp__mock__echo")], &[], "");
    let run = world.spawn(&["run", "go"]);
    run.wait_to_say("1 of 4 digging");
    run.signal(Signal::INT);
    run.wait().exits(130);
    let cancelled = mock.heard("notifications/cancelled");
    assert_eq!(cancelled[0]["params"]["requestId"], mock.heard("tools/call")[0]["id"]);

    world.configure(&(mock.stdio(&[]) + "mcp.mock.timeout = 1"));
    let results = world.results();
    assert_has(&results[0], &["Timed out after 1 s"]);
    assert_eq!(results[1], "echo got {}");
    assert_eq!(mock.heard("notifications/cancelled").len(), 2);
}

#[test]
fn runs_share_a_server_which_follows_the_settings_and_sleeps_when_idle() {
    let world = obedient();
    let server = world.serve();
    let mock = Mock::new(&world, "mock");
    world.configure(&mock.stdio(&[]));
    let runs = [(); 4].map(|()| server.submit(json!({ "prompt": "echo" })));
    runs.iter().for_each(|run| assert_eq!(server.wait(run)["answer"], "echo got {}"));
    assert_eq!(mock.heard("initialize").len(), 1);

    world.configure("mcp.mock.comand = 'a mistake'");
    assert_eq!(ask(&server, "echo"), "echo got {}");
    world.configure(&(mock.stdio(&[]) + "mcp.mock.idle_seconds = 1"));
    for _ in 0..2 {
        assert_eq!(ask(&server, "echo"), "echo got {}");
        wait_until("it sleeps", || has_no_server(&world));
    }
    world.configure("");
    assert_has(&ask(&server, "echo"), &["mcp__mock__echo"]);
    assert!(!world.provider.last().tools().contains(&"mcp__mock__echo"));
}

#[test]
fn a_call_that_gets_429_was_not_carried_out_and_costs_no_connection() {
    let world = obedient();
    let mock = Mock::new(&world, "mock");
    mock.offer(json!([{ "name": "busy" }, { "name": "echo" }]));
    let (_process, url) = mock.http(&world, "0");
    world.configure(&format!("mcp.mock.url = '{url}'"));
    let server = world.serve();
    (0..4).for_each(|_| assert_has(&ask(&server, "busy"), &["not carried out", "in 7 s"]));
    assert_eq!((ask(&server, "echo").as_str(), mock.heard("initialize").len()), ("echo got {}", 1));
}
