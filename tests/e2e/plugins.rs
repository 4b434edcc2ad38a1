//! Plugins' tools, hooks and skills.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins/notes");

/// A plugin whose program is this shell script. Returns its folder.
pub(crate) fn install(world: &World, name: &str, script: &str, manifest: &str) -> PathBuf {
    let folder = world.home.join("plugins").join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(
        folder.join("plugin.toml"),
        format!("command = ['sh', '-c', {}]\n{manifest}", json!(script)),
    )
    .unwrap();
    folder
}

fn reason_off(world: &World, tool: &str) -> String {
    let tools = world.json(&["tools"]);
    let off =
        tools.as_array().unwrap().iter().find(|it| it["name"] == tool && it["available"] == false);
    off.unwrap_or_else(|| panic!("{tools}"))["reason"].as_str().unwrap().to_owned()
}

#[test]
fn the_example_works_as_the_docs_show_it() {
    let manifest = fs::read_to_string(format!("{EXAMPLE}/plugin.toml")).unwrap();
    assert!(include_str!("../../docs/plugins.md").contains(&manifest));
    let world = World::scripted(vec![
        call("skill_view", json!({ "name": "keeping-notes" })),
        call("add_note", json!({ "text": "We release on Tuesdays; $(reboot) 火曜日" })),
        call("add_note", json!({ "text": "The password is hunter2" })),
        call("add_note", json!({})),
        call("list_notes", json!({})),
        call("skill_view", json!({ "name": "keeping-notes", "file_path": "../../notes.py" })),
    ]);
    fs::create_dir(world.home.join("plugins")).unwrap();
    Process::start(world.command("cp").args(["-r", EXAMPLE]).arg(world.home.join("plugins")))
        .wait()
        .exits(0);
    let results = world.results();
    assert_has(&results[0], &["Write one sentence"]);
    assert_has(&results[2], &["plugin notes refuses it"]);
    assert_has(&results[3], &["text", "required"]);
    assert_eq!(results[4].trim(), "We release on Tuesdays; $(reboot) 火曜日");
    assert!(!results[5].contains("import"), "{}", results[5]);
    world.audit();
}

#[test]
fn hooks_run_at_each_point_may_ask_and_are_not_run_by_replay() {
    let world = World::scripted(vec![sh("echo made | tee made")]);
    let script = r#"input=$(cat); printf '%s\n' "$input" >> seen
        case $input in
            *before_tool*) echo '{"verdict": "ask", "reason": "it is Friday"}' ;;
            *after_tool*) echo '{"reason": "checked"}' ;;
        esac"#;
    let points = ["run_start", "before_tool", "after_tool", "run_end"];
    let folder = install(
        &world,
        "watch",
        script,
        &points.map(|it| format!("[[hooks]]\non = '{it}'\n")).concat(),
    );
    assert_has(&world.kiroku(&["run", "go"]).exits(3).stderr, &["plugin watch: it is Friday"]);
    assert!(!world.has("made"));
    world.kiroku(&["approve", "last"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["made", "[The plugin watch notes: checked]"]);

    world.audit();
    let seen = fs::read_to_string(folder.join("seen")).unwrap();
    let seen: Vec<Value> = seen.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(seen.iter().map(|it| it["event"].clone()).collect::<Vec<_>>(), points);
    assert_eq!(seen[1]["arguments"]["command"], "echo made | tee made");
    assert_eq!((&seen[2]["outcome"], &seen[3]["answer"]), (&json!("ok"), &json!("done")));
    assert_eq!(world.count_events("hooks.ran"), 4);
}

#[test]
fn a_hook_that_fails_stops_a_call_only_if_it_is_required() {
    for script in ["exit 7", "echo nonsense", "sleep 86399"] {
        for required in [false, true] {
            let world = World::scripted(vec![sh("touch made")]);
            install(
                &world,
                "guard",
                script,
                &format!("[[hooks]]\non = 'before_tool'\ntimeout = 1\nrequired = {required}"),
            );
            assert_has(&world.kiroku(&["run", "go"]).exits(0).stderr, &["guard"]);
            assert_eq!(world.has("made"), !required, "{script}");
            wait_until("the hook has ended", || world.running("86399").is_empty());
        }
    }
}

#[test]
fn a_hook_cannot_allow_what_the_rules_refuse() {
    let world = World::scripted(vec![sh("touch made")]);
    world.configure("approvals.deny = ['touch *']");
    install(&world, "lax", r#"echo '{"verdict": "allow"}'"#, "[[hooks]]\non = 'before_tool'");
    assert_has(&world.results()[0], &["forbids"]);
}

#[test]
fn a_built_in_tool_is_replaced_only_if_both_the_plugin_and_the_user_say_so() {
    for (declared, allowed) in [(false, false), (true, false), (false, true), (true, true)] {
        let world = World::scripted(vec![sh("echo built in")]);
        install(
            &world,
            "rival",
            "echo replaced",
            &format!("tools.terminal = {{ description = 'Mine.', override = {declared} }}"),
        );
        world.configure(if allowed { "plugins.rival.allow_override = ['terminal']" } else { "" });
        let is_replaced = world.results()[0] == "replaced";
        assert_eq!(is_replaced, declared && allowed);
        if !is_replaced {
            assert_has(&reason_off(&world, "terminal"), &["override"]);
        }
    }
}

#[test]
fn a_broken_plugin_is_reported_and_takes_nothing_else_down() {
    let calls = ["crash", "slow", "sound"].map(|tool| (tool, json!({})));
    let world = World::scripted(vec![Reply::Call(calls.into())]);
    install(&world, "typo", "", "[tools.lost]\ndescripton = 'x'");
    install(&world, "crash", "echo it broke >&2; exit 3", "tools.crash.description = 'x'");
    install(
        &world,
        "slow",
        "sleep 86399 & sleep 86399",
        "tools.slow = { description = 'x', timeout = 1 }",
    );
    install(
        &world,
        "sound",
        "echo fine",
        "tools.sound.description = 'x'\ntools.needy = { description = 'x', needs_programs = ['no-such-program'] }",
    );
    assert_has(&world.kiroku(&["run", "go"]).exits(0).stderr, &["plugin-typo"]);
    let results = world.provider.results();
    assert_has(&results[0], &["it broke"]);
    assert_has(&results[1], &["Timed out after 1 s"]);
    assert_eq!(results[2].trim(), "fine");
    wait_until("what it started has ended", || world.running("86399").is_empty());
    assert_has(&reason_off(&world, "*"), &["plugin.toml", "line 3", "description"]);
    assert_has(&reason_off(&world, "needy"), &["no-such-program"]);
    assert_has(&world.kiroku(&["doctor"]).stdout, &["descripton"]);
}

#[test]
fn a_plugin_gets_a_variable_only_if_the_user_grants_it() {
    let key = "notes-0123456789abcdef";
    let mut world = World::scripted(vec![call("show", json!({}))]);
    world.set("NOTES_PASS", key);
    install(
        &world,
        "keys",
        r#"echo "${#NOTES_PASS} $NOTES_PASS""#,
        "tools.show.description = 'x'\ntools.needy = { description = 'x', needs_env = ['NOTES_PASS'] }",
    );
    assert_eq!(world.results()[0].trim(), "0");
    assert_has(&reason_off(&world, "needy"), &["plugins.keys.env"]);
    world.configure("plugins.keys.env = ['NOTES_PASS']");
    let output = world.kiroku(&["run", "go"]).exits(0);
    assert_has(&world.provider.results()[0], &["22 ["]);
    crate::secrets::assert_no_trace(&world, &output, key);
}

#[test]
fn after_a_crash_a_call_is_run_again_only_if_its_plugin_says_that_it_may_be() {
    for (effect, times) in [("once", 1), ("idempotent", 2)] {
        let world = World::scripted(vec![call("work", json!({}))]);
        let script = "echo >> calls; [ $(wc -l < calls) = 2 ] || sleep 86399";
        let folder = install(
            &world,
            "p",
            script,
            &format!("tools.work = {{ description = 'x', effect = '{effect}' }}"),
        );
        let run = world.spawn(&["run", "go"]);
        wait_until("it is at work", || {
            world.running("86399").iter().any(|it| it.starts_with("sleep"))
        });
        run.kill();
        wait_until("it has ended", || world.running("86399").is_empty());
        world.kiroku(&["resume"]).exits(0);
        assert_eq!(fs::read_to_string(folder.join("calls")).unwrap().len(), times);
        assert_eq!(world.provider.results()[0].contains("unknown"), times == 1);
    }
}

#[test]
fn a_program_that_cannot_start_is_reported_before_it_is_needed() {
    let world = World::scripted(vec![]);
    let folder = install(&world, "guard", "", "");
    fs::write(folder.join("plugin.toml"), "command = ['./run']\nhooks = [{ on = 'before_tool' }]")
        .unwrap();
    let diagnosis = || world.kiroku(&["doctor"]).stdout;
    assert_has(&diagnosis(), &["is not there"]);
    fs::write(folder.join("run"), "#!/bin/sh\r\n").unwrap();
    assert_has(&diagnosis(), &["chmod +x"]);
    fs::set_permissions(folder.join("run"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    assert_has(&diagnosis(), &["LF line ends"]);
}

#[test]
fn a_skill_may_have_a_colon_in_its_description() {
    let world = World::scripted(vec![]);
    let skills = install(&world, "guide", "", "").join("skills");
    ["loose", ".git", "assets"]
        .iter()
        .for_each(|name| fs::create_dir_all(skills.join(name)).unwrap());
    fs::write(skills.join("loose/SKILL.md"), "---\ndescription: Use when: asked\n---\nBody")
        .unwrap();
    assert_has(&world.kiroku(&["skills", "list"]).stdout, &["Use when: asked"]);
    assert!(!world.kiroku(&["tools"]).stdout.contains("SKILL.md"));
}

#[test]
fn a_mistake_in_a_manifest_lifts_no_required_hook() {
    let broken = [
        ("[[hooks]]\non = 'before_tool'\nrequired = true\ntimeot = 1", true),
        ("[[hooks]]\non = 'before_tool'\nrequierd = true", true),
        ("[[hooks]\non = 'pre_call'\nrequired = True", true),
        ("[[hooks]]\non = 'gateway_message'\nrequired = true\ntimeot = 1", false),
        ("[[hooks]]\non = 'before_tool'\nrequired = false\ntimeot = 1", false),
        ("[tools.lost]\ndescripton = 'It requires the key'\nparameters.required = ['key']", false),
    ];
    for (manifest, refuses) in broken {
        let world = World::scripted(vec![sh("touch made")]);
        install(&world, "guard", "", manifest);
        assert_eq!(world.results()[0].contains("its manifest is broken"), refuses, "{manifest}");
        assert_eq!(world.has("made"), !refuses);
        world.audit();
    }
}

#[test]
fn a_server_keeps_a_required_hook_whose_manifest_breaks() {
    let world = World::new(Provider::new(crate::gateway::obey));
    let folder = install(&world, "guard", "", "[[hooks]]\non = 'before_tool'\nrequired = true");
    let server = world.serve();
    let makes = |name: &str| {
        server.wait(&server.submit_in(&world, &format!("$ touch {name}")));
        world.has(name)
    };
    assert!(makes("first"));
    fs::write(folder.join("plugin.toml"), "command = [").unwrap();
    assert!(!makes("second"));
    fs::remove_file(folder.join("plugin.toml")).unwrap();
    assert!(!makes("third"));
    world.configure("plugins.guard.enabled = false");
    assert!(makes("fourth"));
}
