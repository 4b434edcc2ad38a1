//! What `run` and `submit` make of their standard input.

use crate::support::*;

fn in_shell(world: &World, line: &str) -> Output {
    Process::start(world.command("sh").args(["-c", line, BINARY])).wait().exits(0)
}

#[test]
fn piped_text_follows_the_prompt() {
    let world = World::scripted(vec![]);
    world.write("diff", b"-caf\xe9\r\n+tea\r\n");
    for line in
        ["cat diff | $0 run Review", "$0 run Review <diff", "cat diff | $0 run --stdin Review"]
    {
        assert_has(&in_shell(&world, line).stderr, &["line 1 of standard input is not UTF-8"]);
        assert_eq!(world.provider.last().texts("user"), ["Review\n\n-caf\u{fffd}\n+tea"], "{line}");
    }
    let _server = world.serve();
    in_shell(&world, "echo more | $0 submit Read");
    wait_until("it is worked", || world.provider.count() == 4);
    assert_eq!(world.provider.last().texts("user"), ["Read\n\nmore"]);
}

#[test]
fn a_loop_keeps_the_file_that_it_reads() {
    let world = World::scripted(vec![]);
    world.write("list", "one\ntwo\n");
    in_shell(&world, "while read -r task; do $0 run $task; done <list");
    let prompts: Vec<_> =
        world.provider.requests().iter().flat_map(|it| it.texts("user")).collect();
    assert_eq!(prompts, ["one", "two"]);
}

#[test]
fn input_that_is_open_and_silent_is_left_out_with_a_warning() {
    let world = World::scripted(vec![]);
    let (reader, _open) = std::io::pipe().unwrap();
    let run = Process::start(world.command(BINARY).args(["run", "go"]).stdin(reader));
    assert_has(&run.wait().exits(0).stderr, &["left out", "--stdin"]);
    assert_eq!(world.provider.last().texts("user"), ["go"]);
}

#[test]
fn a_projects_secret_in_piped_text_is_masked() {
    let world = World::scripted(vec![]);
    world.write("api/.env", "TOKEN=made-up-0123456789\nNAME=shop\n");
    in_shell(&world, "sed s/^/+/ api/.env | $0 run Review");
    assert_eq!(
        world.provider.last().texts("user"),
        ["Review\n\n+TOKEN=[masked-secret:TOKEN]\n+NAME=shop"]
    );
}

#[test]
fn the_answer_is_shown_once_where_both_outputs_meet() {
    let world = World::new(Provider::new(|_| say("Forty-two.")));
    assert_eq!(in_shell(&world, "$0 run go 2>&1").stdout.matches("Forty-two.").count(), 1);
    world.write("piped", format!("'{BINARY}' run go | cat"));
    let on_a_terminal = in_shell(&world, "script -qec 'sh piped' /dev/null").stdout;
    assert_eq!(on_a_terminal.matches("Forty-two.").count(), 1);
    assert_has(&in_shell(&world, "$0 run go >answer").stderr, &["Forty-two."]);
}
