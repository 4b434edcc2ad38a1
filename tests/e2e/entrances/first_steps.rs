//! `init`, help and completions.

use serde_json::{Value, json};

use super::chat::Tmux;
use super::world;
use crate::support::*;

fn capable(request: &Request) -> Reply {
    match (&request.tools()[..], request.step()) {
        (["todo"], 0) => call("todo", json!({})),
        _ => say("Hello there."),
    }
}

fn init_from_a_pipe(world: &World, answers: &str) -> Output {
    world.write("answers", answers);
    let input = std::fs::File::open(world.workspace.join("answers")).unwrap();
    Process::start(world.command(BINARY).args(["init", "--json"]).stdin(input)).wait()
}

fn settings_of(world: &World) -> String {
    world.read(world.home.join("config.toml"))
}

#[test]
fn init_saves_a_model_only_once_it_has_answered_and_never_shows_its_key() {
    let world = World::new(Provider::new(|request| match request.model() {
        "fake" => capable(request),
        _ => error(401, "wrong key"),
    }));
    let (settings, key) = (
        "# mine\r\n[models.main]\r\napi = 'openai-chat' # why\r\nbase_url = 'http://127.0.0.1:9'\r\nid = 'old'\r\n",
        "sk-a secret #of-this-test",
    );
    world.write(world.home.join("config.toml"), settings);
    let answers = format!("9\n5\n{}\nother\nsk-wrong\n", world.provider.url());
    let refused = init_from_a_pipe(&world, &answers).exits(1);
    assert_has(&refused.stderr, &["wrong key", "nothing has been saved"]);
    assert_has(&world.kiroku(&["init"]).exits(2).stderr, &["unanswered"]);
    assert_eq!(
        (world.read(world.home.join("config.toml")).as_str(), world.home.join(".env").exists()),
        (settings, false)
    );

    let tmux = Tmux::start(&world, &["init"]);
    for (question, answer) in [
        ("Its number", "5"),
        ("Its address", &world.provider.url()),
        ("model's id", "fake"),
        ("API key", key),
        ("daily cap", ""),
        ("Its price, or", ""),
    ] {
        tmux.see(question);
        tmux.enter(answer);
    }
    let screen = tmux.see("exit 0");
    assert!(screen.contains("It answers: Hello there.") && !screen.contains("secret"), "{screen}");
    assert_has(&world.read(world.home.join("config.toml")), &[settings, "model = \"main-2\"\r\n"]);
    assert_eq!(world.read(world.home.join(".env")), format!("MAIN_2_API_KEY=\"{key}\"\n"));
    assert_eq!(world.kiroku(&["run", "go"]).exits(0).stdout, "Hello there.\n");
}

#[test]
fn init_offers_what_the_server_lists_and_writes_the_cap_that_is_confirmed() {
    const KEY: &str = "sk-the-key-of-this-test";
    let mut world = World::new(Provider::new(capable));
    let models = json!([{ "id": "claude-sonnet-4-5" }, { "id": "claude-haiku-5-5" }, { "id": "claude-sonnet-5-5" }]);
    world.set("ANTHROPIC_BASE_URL", &Front::listing(&world.provider, Some(KEY), models).root);
    let tmux = Tmux::start(&world, &["init"]);
    for (question, answer) in [("Its number", "1"), ("API key", KEY)] {
        tmux.see(question);
        tmux.enter(answer);
    }
    assert_has(
        &tmux.see("or its number [claude-sonnet-5-5]"),
        &[
            "2. claude-haiku-5-5  a window of 1,000,000",
            "3. claude-sonnet-4-5  is past its end date",
        ],
    );
    tmux.enter("2");
    tmux.see("in USD, or `none` [100]");
    tmux.enter("7.5");
    assert_has(&tmux.see("exit 0"), &["It calls tools."]);
    assert_has(
        &settings_of(&world),
        &["model = \"anthropic/claude-haiku-5-5\"", "daily_cost = 7.5"],
    );
    assert_eq!(world.provider.results().len(), 1);
}

#[test]
fn init_takes_its_answers_from_a_pipe_and_needs_none_after_the_key() {
    let saved = |more: &str| {
        let world = World::new(Provider::new(capable));
        let answers = format!("5\n{}\nfake\n\n{more}", world.provider.url());
        let printed = init_from_a_pipe(&world, &answers).exits(0).json();
        assert_eq!(printed["calls_tools"], true);
        let cost = world.json(&["run", "go"])["usage"]["cost"].clone();
        json!([printed["daily_cost"], settings_of(&world).contains("daily_cost"), cost])
    };
    assert_eq!(saved(""), json!([100.0, false, Value::Null]));
    assert_eq!(saved("none\n"), json!([null, true, null]));
    assert_eq!(saved("lots\n5\n"), json!([5.0, true, 0.0]));
    assert_eq!(saved("5\n0 1000\n"), json!([5.0, true, 0.01]));
    assert_eq!(saved("5\nunknown\n"), json!([100.0, false, null]));
}

#[test]
fn init_neither_drops_a_mistyped_cap_nor_takes_a_paid_model_for_free() {
    let world = World::new(Provider::new(capable));
    world.configure("models.main.price = { input = 300.0, output = 1500.0 }");
    let (before, choice) =
        (settings_of(&world), format!("5\n{}\nclaude-sonnet-5\n\n", world.provider.url()));
    let mistyped = init_from_a_pipe(&world, &format!("{choice}5,50\n")).exits(2);
    assert_has(&mistyped.stderr, &["`5,50` is not an answer"]);
    assert_eq!(settings_of(&world), before);

    assert_has(
        &init_from_a_pipe(&world, &format!("{choice}20\n")).exits(0).stderr,
        &["needs the model's price"],
    );
    assert_eq!(settings_of(&world).matches("price").count(), 1);
}

#[test]
fn init_tells_of_a_small_window_and_of_a_model_that_calls_no_tool() {
    let mut world = World::scripted(vec![]);
    world.set("OLLAMA_HOST", &Front::ollama(&world.provider, 4096).root);
    let before = settings_of(&world);
    let refused = init_from_a_pipe(&world, "4\n\n\n\n").exits(1);
    assert_has(
        &refused.stderr,
        &["1. small:latest", "4,096 tokens", "without making the tool call"],
    );
    assert_eq!(settings_of(&world), before);
    let saved = init_from_a_pipe(&world, "4\n\n\nyes\n").exits(0).json();
    assert_eq!(
        json!([saved["model"], saved["calls_tools"]]),
        json!(["ollama/small:latest", false])
    );
    world.kiroku(&["run", "go"]).exits(0);
}

#[test]
fn every_help_has_an_example_of_its_own_command() {
    let (world, mut paths, mut seen) = (world(), vec![vec![]], 0);
    while let Some(path) = paths.pop() {
        let words: Vec<&str> = path.iter().map(String::as_str).collect();
        let help = world.kiroku(&[&words[..], &["--help"]].concat()).exits(0).stdout;
        let examples =
            help.split_once("Example").unwrap_or_else(|| panic!("{path:?} has no example")).1;
        assert_has(examples, &[format!("kiroku {}", words.join(" ")).trim()]);
        // The first page has its commands in groups.
        let listed =
            help.split("\n\n").filter(|it| it.lines().next().is_some_and(|it| it.ends_with(':')));
        let listed = listed.filter(|it| {
            it.starts_with("Commands:")
                || (path.is_empty() && !it.starts_with("Options:") && !it.starts_with("Examples:"))
        });
        let listed = listed.flat_map(|it| it.lines().skip(1));
        let names = listed.filter_map(|it| it.split_whitespace().next()).filter(|it| *it != "help");
        paths.extend(names.map(|name| [&path[..], &[name.to_owned()]].concat()));
        seen += 1;
    }
    assert!(seen > 100, "{seen}");
}

#[test]
fn bash_completes_commands_and_flags() {
    let world = world();
    world.write("script", world.kiroku(&["completions", "bash"]).exits(0).stdout);
    let line = "source ./script; COMP_WORDS=(kiroku import hermes --dr); COMP_CWORD=3; _kiroku kiroku --dr hermes; echo $COMPREPLY";
    assert_eq!(
        Process::start(world.command("bash").args(["-c", line])).wait().exits(0).stdout,
        "--dry-run\n"
    );
}
