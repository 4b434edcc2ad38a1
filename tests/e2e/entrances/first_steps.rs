//! `init`, help and completions.

use super::chat::Tmux;
use super::world;
use crate::support::*;

#[test]
fn init_saves_a_model_only_once_it_has_answered_and_never_shows_its_key() {
    let world = World::new(Provider::new(|request| match request.model() {
        "fake" => say("Hello there."),
        _ => error(401, "wrong key"),
    }));
    let (settings, key) = (
        "# mine\r\n[models.main]\r\napi = 'openai-chat' # why\r\nbase_url = 'http://127.0.0.1:9'\r\nid = 'old'\r\n",
        "sk-a secret #of-this-test",
    );
    world.write(world.home.join("config.toml"), settings);
    let answers = format!("9\n5\n{}\nother\nsk-wrong\n", world.provider.url());
    world.write("answers", answers);
    let input = std::fs::File::open(world.workspace.join("answers")).unwrap();
    let refused = Process::start(world.command(BINARY).arg("init").stdin(input)).wait().exits(1);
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
    ] {
        tmux.see(question);
        tmux.enter(answer);
    }
    let screen = tmux.see("exit 0");
    assert!(screen.contains("It answers: Hello there.") && !screen.contains("secret"), "{screen}");
    assert_has(&world.read(world.home.join("config.toml")), &[settings, "model = \"main-2\"\r\n"]);
    assert_eq!(world.read(world.home.join(".env")), format!("MAIN_2_API_KEY='{key}'\n"));
    assert_eq!(world.kiroku(&["run", "go"]).exits(0).stdout, "Hello there.\n");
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
        let listed = help
            .lines()
            .skip_while(|it| *it != "Commands:")
            .skip(1)
            .take_while(|it| !it.is_empty());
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
