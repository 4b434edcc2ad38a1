//! Other makers' servers.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use super::*;
use crate::secrets::assert_no_trace;

#[test]
fn the_reference_time_and_git_servers_and_an_old_one_serve_one_run() {
    let zones =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" });
    let mut world = World::scripted(vec![
        Reply::Call(vec![
            ("mcp__time__convert_time", zones),
            ("mcp__sdk__shout", json!({ "text": "héllo" })),
        ]),
        call("mcp__git__git_status", json!({ "repo_path": "project" })),
        call("mcp__time__get_current_time", json!({ "timezone": "Mars/Olympus" })),
    ]);
    world.set("PATH", &format!("{}:/usr/bin:/bin", tools().join("python/bin").display()));
    world.configure(&format!("{}tools.wait_seconds = 90", Sdk::Old.server()));
    Process::start(world.command("git").arg("init").arg(world.workspace.join("project")))
        .wait()
        .exits(0);
    fs::write(world.workspace.join("project/untracked.txt"), "").unwrap();
    for name in ["time", "git"] {
        assert_eq!(world.json(&["mcp", "add", name])[0]["state"], "connected");
    }

    let results = world.results();
    assert_has(&results[0], &["T21:00:00+09:00"]);
    assert_eq!(results[1], "HÉLLO");
    assert_has(&results[2], &["untracked.txt"]);
    assert_has(&results[3], &["Error:", "Mars/Olympus"]);
    let servers = world.json(&["mcp", "list"]);
    assert_eq!(
        [0, 1, 2].map(|it| servers[it]["protocol"].clone()),
        ["2026-07-28", "2025-11-25", "2026-07-28"]
    );
    assert_eq!(world.running("mcp"), [""; 0]);
    fs::remove_file(world.home.join("config.toml")).unwrap();
    world.audit();
}

#[test]
fn structured_results_images_resources_prompts_and_new_tools_reach_the_model() {
    let world = World::scripted(vec![
        call("mcp__sdk__add", json!({ "a": 2, "b": 3 })),
        bare("mcp__sdk__list_resources"),
        call("mcp__sdk__read_resource", json!({ "uri": "menu://today" })),
        bare("mcp__sdk__list_prompts"),
        call("mcp__sdk__get_prompt", json!({ "name": "greet", "arguments": { "name": "Ada" } })),
        bare("mcp__sdk__grow"),
        bare("mcp__sdk__leaf"),
        bare("mcp__sdk__picture"),
    ]);
    world.configure(&format!(
        "{}models.main.vision = true\ntools.wait_seconds = 90",
        Sdk::New.server()
    ));
    let results = world.results();
    assert_eq!(serde_json::from_str::<Value>(&results[0]).unwrap(), json!({ "total": 5 }));
    let words = [
        "menu://today",
        "soup and bread",
        "greet",
        "Greet Ada warmly.",
        "grown",
        "a new leaf",
        "[An image: image/png, 24 bytes",
    ];
    results[1..].iter().zip(words).for_each(|(result, words)| assert_has(result, &[words]));
    let request = world.provider.last();
    let image = &request.messages("user")[1]["content"][1]["image_url"]["url"];
    assert_has(image.as_str().unwrap(), &["data:image/png;base64,iVBORw0KGgo"]);
    world.audit();
}

/// The SDK's server behind OAuth, and the file with the tokens that it has issued.
fn behind_oauth(world: &World) -> (Process, std::path::PathBuf) {
    let mut server = world.command(&python());
    server.arg(format!("{FAKES}/mcp_new_sdk.py")).arg(world.root.path());
    let (server, url) = listening(Process::start(&mut server));
    world.configure(&format!("mcp.sdk.url = '{url}'"));
    (server, world.root.path().join("issued"))
}

fn give_a_browser(world: &mut World) {
    let browser = world.root.path().join("browser");
    fs::write(
        &browser,
        "#!/usr/bin/python3\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])",
    )
    .unwrap();
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    world.set("BROWSER", browser.to_str().unwrap());
}

#[test]
fn a_login_with_oauth_holds_is_refreshed_and_leaves_no_token_in_the_log() {
    let mut world = World::scripted(vec![bare("mcp__sdk__whoami")]);
    let (_server, issued) = behind_oauth(&world);
    let said = world.kiroku(&["run", "go", "--toolsets", "mcp-sdk"]).exits(1).stderr;
    assert_has(&said, &["kiroku mcp login sdk"]);

    give_a_browser(&mut world);
    assert_eq!(world.json(&["mcp", "login", "sdk"])[0]["state"], "connected");
    let kept = world.home.join("mcp/sdk.json");
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&world.results()[0], &["the bearer of ["]);

    fs::copy(&issued, world.root.path().join("expired")).unwrap();
    let output = world.kiroku(&["run", "go"]).exits(0);
    assert_has(&world.provider.results()[0], &["the bearer of ["]);
    let tokens = fs::read_to_string(issued).unwrap();
    assert_eq!(tokens.lines().count(), 2, "it was refreshed once");
    fs::remove_file(kept).unwrap();
    tokens.split_whitespace().for_each(|token| assert_no_trace(&world, &output, token));
}

#[test]
fn a_client_that_has_a_secret_logs_in_and_refreshes() {
    let (mut world, secret) =
        (World::scripted(vec![bare("mcp__sdk__whoami")]), "the-clients-own-secret");
    world.write(world.root.path().join("secret"), secret);
    let (_server, issued) = behind_oauth(&world);
    give_a_browser(&mut world);
    assert_has(
        &world.kiroku(&["mcp", "login", "sdk"]).exits(2).stderr,
        &["`client_id`", "`client_secret_env`"],
    );

    let settings = world.home.join("config.toml");
    let client =
        "mcp.sdk.oauth = { client_id = 'known', client_secret_env = 'CLIENT' }\nmcp.sdk.url";
    world.write(&settings, world.read(&settings).replace("mcp.sdk.url", client));
    world.set("CLIENT", secret);
    assert_eq!(world.json(&["mcp", "login", "sdk"])[0]["state"], "connected");
    fs::copy(&issued, world.root.path().join("expired")).unwrap();
    assert_has(&world.results()[0], &["the bearer of ["]);
    assert_eq!(world.read(issued).lines().count(), 2, "it was refreshed once");
    assert!(!world.read(world.home.join("mcp/sdk.json")).contains(secret));
}

#[test]
fn a_login_takes_a_pasted_address_and_refuses_one_that_is_not_its_own() {
    let world = World::scripted(vec![bare("mcp__sdk__die")]);
    let (_server, _) = behind_oauth(&world);
    let log_in = |spoil: fn(&str) -> String| {
        let mut login = Dialogue::start(world.command(BINARY).args(["mcp", "login", "sdk"]));
        login.process.wait_to_say("paste");
        let said = login.process.stderr();
        let browser = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        let page = send(
            browser.build().unwrap().get(said.lines().find(|it| it.starts_with("http")).unwrap()),
        );
        login.say(spoil(page.headers["location"].to_str().unwrap()));
        login.leave()
    };
    assert_has(
        &log_in(|it| it.replace("state=", "state=x")).exits(1).stderr,
        &["the login failed"],
    );
    assert_has(&log_in(str::to_owned).exits(0).stdout, &["connected"]);
    assert_has(&world.results()[0], &["Outcome unknown"]);
}
