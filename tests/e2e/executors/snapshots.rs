//! Changes, undo and files that travel, on each executor.

use std::os::unix::fs::{PermissionsExt as _, symlink};

use serde_json::json;

use crate::files::{changes, picture};
use crate::queue::obedient;
use crate::support::*;

const MEDDLE: &str = r#"
    rm -f *.txt; echo more >> kept; chmod 600 script; ln -sfn elsewhere link
    mv folder/deep/f 'folder/mo ved'; rmdir empty; mkdir made; chmod 700 folder
    rm -f was-file; mkdir was-file; echo in > was-file/in
    printf x > "$(printf 'new\nline')"; printf y > ./-rf; printf z > "$(printf '\377')"; printf w > 'back\nslash'; ln kept twin
    dd if=/dev/zero of=large bs=1048576 seek=8 count=1 conv=notrunc 2>/dev/null
    echo built > out.log; echo rewritten > .git/HEAD"#;

on_each_executor!(what_commands_and_tools_change_is_listed_shown_blamed_and_undone);
fn what_commands_and_tools_change_is_listed_shown_blamed_and_undone(on: On) {
    let patch = json!({ "path": "kept", "old_string": "first", "new_string": "patched" });
    let world = on.scripted(vec![
        call("patch", patch),
        sh(MEDDLE),
        call("write_file", json!({ "path": "a/b", "content": "new" })),
    ]);
    for path in [
        "kept",
        "script",
        "notes.txt",
        "quote'd \"語\".txt",
        "folder/deep/f",
        "was-file",
        ".git/HEAD",
    ] {
        world.write(path, "first\n");
    }
    world.write(".gitignore", "*.log\n");
    world.write("large", (0..9 << 20).map(|it| (it % 251) as u8).collect::<Vec<_>>());
    std::fs::set_permissions(
        world.workspace.join("script"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    std::fs::create_dir(world.workspace.join("empty")).unwrap();
    symlink("kept", world.workspace.join("link")).unwrap();
    let mut first = picture(&world.workspace);

    let ran = world.kiroku(&["run", "tidy up"]).exits(0);
    assert_has(&ran.stderr, &["files: 9 added, 6 modified, 4 deleted", "deleted  notes.txt"]);
    #[rustfmt::skip]
    assert_eq!(changes(&world.json(&["changes", "last"])), [
        "added -rf", "added a/b", "added back\\nslash", "deleted empty/", "modified folder/", "deleted folder/deep/f", "added folder/mo ved",
        "modified kept", "modified large", "modified link", "added made/", "added new\nline", "deleted notes.txt", "deleted quote'd \"語\".txt",
        "modified script", "added twin", "modified was-file", "added was-file/in", "added \u{fffd}",
    ]);
    let patch = world.kiroku(&["changes", "last", "--patch"]).exits(0).stdout;
    assert_has(
        &patch,
        &[
            "-first\n+patched\n+more\n",
            "old mode 100755\nnew mode 100600\n",
            "Binary files a/large and b/large differ",
        ],
    );
    let blamed = world.json(&["blame", "kept"]);
    assert_eq!(
        [&blamed[0]["tool"], &blamed[1]["tool"], &blamed[1]["prompt"]],
        ["terminal", "patch", "tidy up"]
    );
    let file_at =
        |version: &str| world.kiroku(&["files", "last", "kept", "--at", version]).exits(0).stdout;
    assert_eq!(
        [file_at("1"), file_at(&blamed[1]["version"].to_string())],
        ["first\n", "patched\n"]
    );

    let (last, version) =
        (picture(&world.workspace), world.json(&["show", "last"])["version"].to_string());
    assert_eq!(world.json(&["undo", "last"]).as_array().unwrap().len(), 19);
    first.extend(["out.log", ".git/HEAD"].map(|it| {
        last.get_key_value(std::path::Path::new(it)).map(|(path, it)| (path.clone(), *it)).unwrap()
    }));
    assert_eq!(picture(&world.workspace), first);
    assert_eq!(world.json(&["changes", "last"]), json!([]));
    world.json(&["undo", "last", "--to", &version]);
    assert_eq!(picture(&world.workspace), last);
    world.audit();
}

on_each_executor!(a_persons_changes_are_neither_laid_to_the_run_nor_undone);
fn a_persons_changes_are_neither_laid_to_the_run_nor_undone(on: On) {
    let world = on.host(obedient());
    world.write("edited", "first");
    world.kiroku(&["run", "echo run > ours; echo run > since"]).exits(0);
    world.write("edited", "saved");
    world.write("theirs", "saved");
    world.kiroku(&["run", "--continue", "last", "echo lost > edited"]).exits(0);
    world.write("since", "saved");
    assert_eq!(
        changes(&world.json(&["changes", "last"])),
        ["modified edited", "added ours", "added since"]
    );
    assert_has(
        &world.kiroku(&["undo", "last"]).exits(1).stderr,
        &["left since: it has been changed since"],
    );
    assert_eq!(
        ["edited", "theirs", "since", "ours"].map(|it| world.read(it)),
        ["saved", "saved", "saved", ""]
    );

    world.kiroku(&["run", "--continue", "last", "true"]).exits(0);
    assert_has(
        world.provider.last().text(),
        &["The user has undone changes to these files: edited, ours."],
    );
}

/// Each run has a workspace of its own on the far side, as by default.
fn apart(on: On, world: World) -> World {
    let mut world = on.host(world);
    match on {
        On::Ssh => world.reconfigure("workdir", ""),
        On::Modal | On::Daytona => world.reconfigure("workdir", "'work'"),
        On::Docker => {
            world.reconfigure("workdir", "'/work'");
            world.far.may_stay = true;
        }
        _ => {}
    }
    world
}

const SHOW: &str = "cat code .git/HEAD built.log; ./tool";

on_each_executor!(steps_and_subagents_see_the_same_files);
fn steps_and_subagents_see_the_same_files(on: On) {
    let tasks =
        json!({ "tasks": [{ "goal": "cat code > one" }, { "goal": "cat built.log > two" }] });
    let world = apart(
        on,
        World::new(Provider::new(move |request| {
            match (request.texts("user")[0].as_str(), request.step()) {
                ("delegate", 0) => call("delegate_task", tasks.clone()),
                ("delegate", 1) => sh("cat one two > both"),
                (goal, 0) => sh(goal),
                _ => say("done"),
            }
        })),
    );
    [("code", "project\n"), (".gitignore", "*.log"), ("gone", "")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    let workflow = format!(
        "steps:
  build: {{ shell: 'mkdir .git; echo head > .git/HEAD; echo built > built.log; echo echo ran > tool; chmod +x tool; rm gone' }}
  each: {{ needs: build, for_each: '[1, 2, 3]', env: {{ N: '{{{{ item }}}}' }}, shell: 'cat code > item$N' }}
  help: {{ needs: each, agent: delegate }}
  look: {{ needs: help, shell: '{SHOW}; cat both item*; test ! -e gone' }}
output: '{{{{ steps.look.output }}}}'"
    );
    let file = world.root.path().join("flow.yaml");
    std::fs::write(&file, workflow).unwrap();
    let ran = world.kiroku(&["workflow", "run", file.to_str().unwrap()]).exits(0);
    assert_eq!(
        ran.stdout,
        "project\nhead\nbuilt\nran\nproject\nbuilt\nproject\nproject\nproject\n"
    );
    assert_eq!([world.read("both"), world.read(".git/HEAD")], ["project\nbuilt\n", "head\n"]);
    let all = [
        "added both",
        "deleted gone",
        "added item1",
        "added item2",
        "added item3",
        "added one",
        "added tool",
        "added two",
    ];
    assert_eq!(changes(&world.json(&["changes", "last"])), all);
    assert_eq!(changes(&world.json(&["undo", "last"])), all);
    assert!(world.has("gone") && !world.has("both") && world.has("built.log"));
}

on_each_executor!(attached_files_outlast_their_sandbox_and_come_back);
fn attached_files_outlast_their_sandbox_and_come_back(on: On) {
    let world = apart(on, obedient());
    [("code", "sent\n"), (".gitignore", "*.log"), (".git/HEAD", "head\n")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    let run = world.json(&[
        "run",
        "echo built > built.log; echo echo ran > tool; chmod +x tool; echo more >> code",
        "--attach",
        ".",
    ]);
    let first = world.json(&["show", "last"])["version"].to_string();
    if matches!(on, On::Ssh | On::Docker | On::Modal | On::Daytona) {
        world.destroy_sandbox();
    }
    if on == On::Ssh {
        std::fs::remove_dir_all(run["workspace"].as_str().unwrap()).unwrap();
    }
    world.kiroku(&["run", "--continue", "last", &format!("{SHOW}; rm tool")]).exits(0);
    assert_has(world.provider.results().last().unwrap(), &["sent\nmore\nhead\nbuilt\nran"]);
    assert_eq!(world.read("code"), "sent\n");
    world.kiroku(&["download", "last", "-o", "."]).exits(0);
    assert_eq!(
        [world.read("code"), world.read("built.log"), world.read("tool")],
        ["sent\nmore\n", "built\n", ""]
    );

    let fork = world.json(&["fork", "last", "--at", &first, "--rewind", SHOW]);
    assert_ne!(fork["id"], run["id"]);
    assert_has(world.provider.results().last().unwrap(), &["sent\nmore\nhead\nbuilt\nran"]);
    world.audit();
}
