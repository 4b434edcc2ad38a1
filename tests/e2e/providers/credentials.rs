//! A model's `headers` and `api_key_command`.

use super::*;

/// It prints another key each time, and counts its runs in the home.
const COUNTING: &str =
    "models.main.api_key_command = 'echo run >> asked; echo printed-key-number-$(wc -l < asked)'";

fn runs(world: &World) -> usize {
    std::fs::read_to_string(world.home.join("asked")).unwrap_or_default().lines().count()
}

fn keys(world: &World) -> Vec<String> {
    let key = |it: &Request| it.headers["authorization"].replace("Bearer printed-key-number-", "");
    world.provider.requests().iter().map(key).collect()
}

#[track_caller]
fn assert_unrecorded(world: &World, texts: &[&str]) {
    let log = Value::from(world.events("last")).to_string();
    assert_eq!(texts.iter().find(|text| log.contains(**text)), None);
}

#[test]
fn headers_are_sent_and_their_secrets_reach_neither_the_log_nor_a_command() {
    let secrets = ["value-from-the-variable", "value-that-is-pasted"];
    let mut world = World::new(Provider::new(move |request| match request.step() {
        0 => sh("echo \"[$ODD]\"; cat leaked"),
        _ => error(
            401,
            &format!("not {} nor {}", request.headers["x-odd"], request.headers["x-auth"]),
        ),
    }));
    world.set("ODD", secrets[0]);
    world.write("leaked", secrets.join(" "));
    let headers = "X-Odd = '${ODD}', X-Auth = 'value-that-is-pasted', X-Team = '${TEAM:-none}', X-Api-Key = ''";
    speaks(&world, Api::Anthropic, &format!("models.main.headers = {{ {headers} }}\n{COUNTING}"));
    let masked = ["[masked-secret:ODD]", "[masked-secret:X-Auth]"];
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &masked);
    assert_has(&world.provider.results()[0], &["[]", masked[0], masked[1]]);
    let sent = world.provider.last().headers;
    assert_eq!(
        [&sent["x-odd"], &sent["x-auth"], &sent["x-team"]],
        [secrets[0], secrets[1], "none"]
    );
    assert!(!sent.contains_key("x-api-key") && sent.contains_key("authorization"));
    assert_unrecorded(&world, &secrets);
}

#[test]
fn a_printed_key_is_kept_until_it_is_refused_and_is_masked_wherever_it_comes_back() {
    let world = World::new(Provider::new(|request| {
        let key = &request.headers["authorization"];
        match request.step() {
            0 => sh("env; cat leaked"),
            1 => sh("true"),
            2 if key.ends_with('1') => error(401, "it has expired"),
            2 => sh("cat leaked"),
            _ => error(401, &format!("{key} is wrong")),
        }
    }));
    world.write("leaked", "printed-key-number-1");
    world.configure(COUNTING);
    let masked = "[masked-secret:models.main.api_key_command]";
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &[masked, "from `api_key_command`"]);
    assert_eq!(keys(&world), ["1", "1", "1", "2", "2", "3"]);
    assert_eq!((runs(&world), failures(&world)), (3, vec![json!("auth")]));
    let results = world.provider.results();
    assert_eq!([&results[0], &results[2]].map(|it| it.matches(masked).count()), [1, 1]);
    assert_unrecorded(&world, &["printed-key", "wc -l"]);
    world.audit();
}

#[test]
fn a_servers_runs_share_one_run_of_the_command() {
    let world = World::scripted(vec![]);
    world.configure(COUNTING);
    let server = world.serve();
    let started = [(); 6].map(|()| server.submit(json!({ "prompt": "go" })));
    started.iter().for_each(|run| assert_eq!(server.wait(run)["answer"], "done"));
    assert_eq!((runs(&world), world.provider.count()), (1, 6));
}

#[test]
fn a_resumed_run_and_doctor_use_todays_settings() {
    let world = World::scripted(vec![sh(&format!("{}; cat leaked", gated("gate")))]);
    world.configure(COUNTING);
    world.write("leaked", "the-key-of-today");
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    world.configure(
        "models.main.api_key_command = 'echo the-key-of-today'\nmodels.main.headers.X-Team = 'a'",
    );
    world.kiroku(&["resume"]).exits(0);
    let sent = world.provider.last().headers;
    assert_eq!([&sent["authorization"], &sent["x-team"]], ["Bearer the-key-of-today", "a"]);
    assert_eq!(runs(&world), 1);
    assert_unrecorded(&world, &["the-key-of-today"]);

    let before = world.provider.listings().len();
    world.kiroku(&["doctor"]);
    let sent = world.provider.listings().remove(before);
    assert_eq!([&sent["authorization"], &sent["x-team"]], ["Bearer the-key-of-today", "a"]);
    world.configure("models.main.api_key_command = 'echo log in first >&2; false'");
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &["log in first"]);
}

#[test]
fn the_command_gets_only_the_secrets_that_it_names() {
    let mut world = World::scripted(vec![]);
    for (name, value) in
        [("ONE_TOKEN", "the-first-secret"), ("TWO_TOKEN", "the-second-secret"), ("PROFILE", "work")]
    {
        world.set(name, value);
    }
    world.configure("models.main.api_key_command = 'env > seen; echo $ONE_TOKEN'");
    world.kiroku(&["run", "go"]).exits(0);
    let seen = std::fs::read_to_string(world.home.join("seen")).unwrap();
    assert_has(&seen, &["PROFILE=work", "the-first-secret"]);
    assert!(!seen.contains("the-second-secret"));
}

#[test]
fn a_command_that_gives_no_key_is_ended_and_the_user_hears_why() {
    let cases = [
        (
            "k=half-made; echo $k-secret; echo log in, $k-secret >&2; exit 3",
            "status 3: log in, [masked",
        ),
        ("no-such-program", "not found"),
        ("true", "printed nothing"),
        ("k=half-made; echo key: $k-secret", "more than a key"),
        ("yes", "more than 64 KiB"),
        ("sleep 1000", "not finished in 3 s"),
    ];
    for (command, words) in cases {
        let world = World::scripted(vec![]);
        world.configure(&format!(
            "models.main.api_key_command = '{command}'\nmodels.main.timeouts.first_token = 3"
        ));
        assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["api_key_command", words]);
        assert_eq!((world.provider.count(), failures(&world).len()), (0, 1));
        assert_unrecorded(&world, &["half-made-secret"]);
        wait_until("the command has been ended", || world.processes().is_empty());
    }
}

#[test]
fn mistakes_in_them_are_found_before_the_first_call() {
    let cases = [
        ("headers.api-key = '${ABSENT}'", "ABSENT is not set"),
        ("headers.'no name' = 'a'", "a header's name"),
        (r#"headers.a = "b\r\nc: d""#, "a character that no header may"),
        ("headers.Content-Length = '1'", "Kiroku's to set"),
        ("api_key_command = ' '", "the command is empty"),
        ("api_key_command = 'true'\nmodels.main.api_key_env = 'KEY'", "remove one of them"),
    ];
    for (setting, words) in cases {
        let world = World::scripted(vec![]);
        world.configure(&format!("models.main.{setting}"));
        assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &[words]);
        assert_eq!(world.provider.count(), 0);
    }
}

/// The mock stands in for each host, and a script for `gcloud`.
#[test]
fn the_documented_tables_for_azure_vertex_and_bedrock_work() {
    let docs = include_str!("../../../docs/models.md");
    let tables = docs.split("```").find(|block| block.contains("[models.azure]")).unwrap();
    let mut world = World::scripted(vec![sh("true")]);
    let moved = |line: &str| match line.split_once("https://") {
        Some((before, url)) => {
            let path = url.split_once('/').unwrap().1;
            format!("{before}http://127.0.0.1:{}/{path}\n", world.provider.port())
        }
        None => format!("{line}\n"),
    };
    world.configure(&tables.lines().skip(1).map(moved).collect::<String>());
    world.write(
        "bin/gcloud",
        "#!/bin/sh\n[ \"$*\" = 'auth print-access-token' ] && echo from-gcloud",
    );
    let bin = world.workspace.join("bin");
    std::fs::set_permissions(
        bin.join("gcloud"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    world.set("PATH", &format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    world.set("AZURE_OPENAI_API_KEY", "for-azure");
    world.set("AWS_BEARER_TOKEN_BEDROCK", "for-bedrock");
    for (model, header, value) in [
        ("azure", "api-key", "for-azure"),
        ("vertex", "authorization", "Bearer from-gcloud"),
        ("bedrock", "authorization", "Bearer for-bedrock"),
    ] {
        assert_eq!(world.json(&["run", "go", "--model", model])["answer"], "done");
        let sent = world.provider.last().headers;
        assert_eq!(sent[header], value);
        assert_eq!(sent.contains_key("authorization"), model != "azure");
    }
    world.provider.assert_all_valid();
}
