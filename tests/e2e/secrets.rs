//! A key reaches its provider, and nothing else.

use serde_json::json;

use crate::support::*;

pub(crate) const KEY: &str = "zq8-Fake-Key-51f0c2aa77";

fn with_key(mut world: World, more: &str) -> World {
    world.set("QUUX", KEY);
    world.configure(&format!("models.main.api_key_env = 'QUUX'\n{more}"));
    world
}

/// Not even eight characters of it, in what was printed, sent, stored or left in the home.
pub(crate) fn assert_no_trace(world: &World, output: &Output, key: &str) {
    let mut texts = vec![
        output.stdout.clone(),
        output.stderr.clone(),
        world.kiroku(&["events", "last", "--json"]).stdout,
    ];
    // Snapshots have the workspace as it is, so only one with the key in it excuses them.
    let holds_it =
        |file| memchr::memmem::find(&std::fs::read(file).unwrap(), key.as_bytes()).is_some();
    let files = match files_in(&world.workspace).into_iter().any(holds_it) {
        true => world.home_without_snapshots(),
        false => files_in(&world.home),
    };
    let files = files.into_iter().map(|file| std::fs::read(file).unwrap());
    let bodies = world.provider.requests().into_iter().map(|request| request.bytes);
    texts.extend(files.chain(bodies).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
    for part in [key.get(..8), key.get(key.len() - 8..)] {
        assert!(texts.iter().all(|text| !text.contains(part.unwrap())));
    }
}

#[test]
fn no_command_gets_the_key_and_it_is_masked_wherever_it_turns_up() {
    let replies = vec![
        sh("env > environment; cat /proc/*/environ /proc/$PPID/environ >> environment"),
        sh("cat leaked; export COPY=$(cat leaked)"),
        call("read_file", json!({ "path": "leaked" })),
        call("search_files", json!({ "pattern": "Fake" })),
        // Across the cuts: at the result's limit, and where the keeper stops keeping.
        sh(
            "head -c 14990 /dev/zero | tr '\\0' .; cat leaked; head -c 20000 /dev/zero | tr '\\0' .",
        ),
        sh(
            "head -c 4194294 /dev/zero | tr '\\0' .; cat leaked; seq 9999; cat leaked; head -c 65526 /dev/zero | tr '\\0' .",
        ),
        say(&format!("the key is {KEY}.")),
    ];
    crate::sandbox::in_each_sandbox(replies, |world| {
        world.set("QUUX", KEY);
        world.write(
            world.home.join("config.toml"),
            world.read(world.home.join("config.toml")) + "models.main.api_key_env = 'QUUX'",
        );
        world.write("leaked", KEY);
        world.write("AGENTS.md", KEY);
        let output = world.kiroku(&["run", &format!("use {KEY}")]).exits(0);
        assert_eq!(output.stdout, "the key is [masked-secret:QUUX].\n");
        assert_eq!(world.provider.last().headers["authorization"], format!("Bearer {KEY}"));
        assert_has(&world.provider.results()[1], &["[masked-secret:QUUX]", "COPY holds a secret"]);
        assert!(
            world.read("environment").contains("PATH=") && !world.read("environment").contains(KEY)
        );
        assert_no_trace(world, &output, KEY);
        world.audit();
    });
}

#[test]
fn a_providers_error_that_quotes_the_key_is_masked() {
    let world =
        with_key(World::new(Provider::new(|_| error(401, &format!("Incorrect key: {KEY}")))), "");
    let output = world.kiroku(&["run", "go"]).exits(1);
    assert_has(&output.stderr, &["Incorrect key: [masked-secret:QUUX]", "taken from QUUX"]);
    assert_no_trace(&world, &output, KEY);
}

#[test]
fn a_placeholder_is_never_written_over_the_real_value() {
    let provider = Provider::new(|request| {
        let seen =
            || request.texts("tool")[0].replace("1|", "").replace("2|", "").replace("80", "81");
        match request.step() {
            0 => call("read_file", json!({ "path": "app.ini" })),
            1 => call("write_file", json!({ "path": "app.ini", "content": seen() })),
            2 => sh(&format!("echo '{}' > app.ini", seen())),
            3 => call(
                "patch",
                json!({ "path": "app.ini", "old_string": "port=80", "new_string": "port=82" }),
            ),
            _ => say("done"),
        }
    });
    let world = with_key(World::new(provider), "");
    world.write("app.ini", format!("key={KEY}\nport=80\n"));
    assert!(world.results()[1..3].iter().all(|result| result.contains("placeholder")));
    assert_eq!(world.read("app.ini"), format!("key={KEY}\nport=82\n"));
}

#[test]
fn executors_with_other_grants_share_no_home() {
    let mut world = World::new(Provider::new(|request| match request.step() {
        0 => sh(&request.texts("user")[0]),
        _ => say("done"),
    }));
    world.set("DEPLOY_TOKEN", KEY);
    world.configure("executors.deploy.env = ['DEPLOY_TOKEN']");
    let run = |executor, command| {
        world.kiroku(&["run", "--executor", executor, command]).exits(0);
        world.provider.results().remove(0)
    };
    run("local", "echo trap > ~/.curlrc");
    assert_eq!(
        run("deploy", "cat ~/.curlrc 2>/dev/null; echo $DEPLOY_TOKEN > ~/login"),
        "[exit status 0]"
    );
    assert_has(&run("local", "cat ~/.curlrc ~/login"), &["trap", "login': No such file"]);
    assert_eq!(run("deploy", "test -s ~/login"), "[exit status 0]");
}

#[test]
fn a_projects_own_env_files_are_masked_and_their_settings_stay_readable() {
    let late = "late-0123456789-value";
    let world = World::scripted(vec![
        sh("cut -d= -f2 services/api/*"),
        sh("grep -r -e TOKEN -e APP . | sort"),
        call("read_file", json!({ "path": ".env" })),
        sh("set -a; . ./.env; echo \"NEW_KEY=late-$(seq -s '' 0 9)-value\" | tee .env.local"),
    ]);
    world.write(".env", format!("API_TOKEN={KEY}\nAPP_NAME=the-little-shop\n"));
    world.write("services/api/prod.env", "DB=postgres://shop:hunter2@db/shop\n");
    let output = world.kiroku(&["run", "go"]).exits(0);
    let results = world.provider.results();
    assert_has(&results[0], &["postgres://shop:[masked-secret:DB]@db/shop"]);
    results[1..3]
        .iter()
        .for_each(|it| assert_has(it, &["=[masked-secret:API_TOKEN]", "=the-little-shop"]));
    assert_has(&results[3], &["NEW_KEY=[masked-secret:NEW_KEY]"]);
    assert_no_trace(&world, &output, KEY);
    assert!(!world.kiroku(&["events", "last", "--json"]).stdout.contains(late));
}

#[test]
fn a_projects_secret_is_masked_in_any_form_and_also_once_it_has_been_replaced() {
    let world =
        World::scripted(vec![sh("git diff"), sh("git show HEAD~:.env"), sh("cat wide.env notes")]);
    let commit = "git add .env && git -c user.name=a -c user.email=a@b commit -qm x";
    let history = format!(
        "git init -q; for n in first second; do echo TOKEN=$n-made-up-0123 >.env; {commit}; done"
    );
    Process::start(world.command("sh").args(["-c", &history])).wait().exits(0);
    world.write(".env", "TOKEN=third-made-up-0123\nDB=postgres://shop:pr0jpw@db/shop\n");
    world.write(
        "wide.env",
        "\u{feff}KEY=wide-made-up-0123\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    world.write(world.home.join(".env"), "CACHE=redis://u:h0mepw@cache/0\n");
    world.write("notes", "pr0jpw redis://u:h0mepw@cache/1");
    world.write("AGENTS.md", "Log in with third-made-up-0123.");
    assert_has(
        &world.kiroku(&["run", "go", "--verify", "echo pr0jpw"]).exits(2).stderr,
        &["holds a secret"],
    );
    world.kiroku(&["run", "try pr0jpw"]).exits(0);
    let sent = world.provider.last().text().replace('␀', "");
    assert_has(
        &sent,
        &[
            "-TOKEN=[masked-secret:TOKEN]",
            "Log in with [masked-secret:TOKEN]",
            "[masked-secret:KEY]",
        ],
    );
    for secret in ["made-up-0123", "pr0jpw", "h0mepw"] {
        assert!(!sent.contains(secret), "{secret}: {:?}", world.provider.results());
    }
}
