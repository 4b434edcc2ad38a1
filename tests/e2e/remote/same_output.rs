//! One session at the command line, in this process and against a server, with one expected output.

use super::*;

/// In the shell's words. Each of the commands that can work against a server is among them.
const SESSION: &str = r#"
kiroku run hello --label ticket=7
kiroku run --continue last '$ echo one' --verify true
kiroku show last
kiroku events last | tail -n +4 | cut -c1-6,21-36
kiroku changes last
kiroku undo last
kiroku blame never-changed
kiroku replay last
kiroku replay last --request 1 | grep -o hello
kiroku rate last good
kiroku learn last
kiroku unlearn last
kiroku fork last 'another way'
kiroku diff last last
kiroku run '$ rm -r data'
kiroku approvals
kiroku answer last yes
kiroku deny last --reason 'keep it' >/dev/null
kiroku events last --follow | tail -1 | cut -c21-36
kiroku resume last
kiroku approve last
kiroku submit later --at 2999-01-01 --key k
kiroku submit other --key k
kiroku board
kiroku cancel --status queued
kiroku cancel nothing
kiroku list
kiroku list --label ticket=7
kiroku usage --by user
kiroku search hello
kiroku audit --kind tool.finished --format csv | cut -d, -f4,7,10
kiroku backtest --config strict.toml | tail -1
kiroku workflow check outer.yaml
kiroku workflow check broken.yaml
kiroku workflow show outer.yaml
kiroku workflow run outer.yaml --input word=nested
kiroku workflow retry last
kiroku cron add '0 9 1 1 *' --name yearly --prompt report --json | grep '"status"'
kiroku cron run yearly
kiroku cron pause yearly --json | grep '"status"'
kiroku cron history --json | grep '"fate"'
kiroku cron rm yearly --json | grep '"status"'
kiroku cron list
kiroku memory add --global 'We release on Tuesdays' --json >memory
kiroku memory edit "$(grep '"id"' memory | cut -d'"' -f4)" 'We release on Mondays'
kiroku memory diff "$(grep '"id"' memory | cut -d'"' -f4)"
kiroku memory list
kiroku recall last | head -1
kiroku skills show no-such-skill 2>&1 | cut -d';' -f1
kiroku skills stats
kiroku proposals
kiroku graph stats
kiroku tools | head -2
kiroku mcp list
kiroku gateway users
kiroku tokens create ci --role submit --team data --json | grep '"team"'
kiroku tokens revoke nobody
kiroku export last -o run.kiroku >/dev/null
kiroku verify --bundle run.kiroku --key "$(kiroku key)" | grep -o intact
kiroku heads -o heads >/dev/null
kiroku verify --heads heads | grep -o intact
kiroku rebuild
kiroku forget last --yes | head -1
"#;

fn play(world: &World) -> String {
    world.write("strict.toml", "approvals.ask = ['echo*']");
    world.write("outer.yaml", "inputs: { word: }\nsteps:\n  inner:\n    workflow: parts/inner.yaml\n    inputs: { word: '{{ inputs.word }}' }");
    world.write(
        "parts/inner.yaml",
        "inputs: { word: }\nsteps:\n  say:\n    shell: echo $WORD\n    env: { WORD: '{{ inputs.word }}' }",
    );
    world.write("broken.yaml", "steps:\n  one:\n    workflow: missing.yaml\n    needs: none");
    let play = |line: &str| {
        let script = format!("set -o pipefail; kiroku() {{ \"$0\" \"$@\"; }}; {line}");
        let Output { code, stdout, stderr } =
            Process::start(world.command("bash").args(["-c", &script, BINARY])).wait();
        // Progress says where the work is done.
        let errors: String = stderr
            .split_inclusive('\n')
            .filter(|it| it.starts_with("error:") || it.starts_with("hint:"))
            .collect();
        format!("$ {line}\n{stdout}{errors}[{}]\n", code.unwrap())
    };
    SESSION.trim().lines().map(play).collect()
}

fn expect(session: &str) {
    let filters = vec![
        // Work on a server has a fresh workspace, and so no project.
        (r"Its project: .*? It ended", "Its project: PROJECT. It ended"),
        (r"[0-9a-f]{8}-[0-9a-f-]{27}|\b[0-9a-f]{8}\b", "ID"),
        (r"(\d{4}-\d\d-\d\d )?\d\d:\d\d(:\d\d)?|\d{4}-\d\d-\d\d", "TIME"),
        (r"\d+(\.\d)? m?s\b", "LENGTH"),
        (r"(?m)^(workspace|machine) .*", "$1"),
        (r"FOLDER +", "FOLDER  "),
        (r"(\(fresh\)|/\S+ é \S+) +", "FOLDER  "),
        (r"exact command in .*", "exact command in FOLDER."),
        (r"user:uid-\d+|token:admin", "OWNER"),
        (r"cannot be used: .*", "cannot be used"),
    ];
    insta::with_settings!({ filters => filters, omit_expression => true }, { insta::assert_snapshot!("session", session) });
}

#[test]
fn in_this_process() {
    let world = world();
    let _server = world.serve();
    expect(&play(&world));
}

#[test]
fn against_a_server() {
    let world = world();
    let server = world.serve();
    let laptop = laptop(&server.url, TOKEN);
    expect(&play(&laptop));
    assert!(!laptop.home.exists());
}
