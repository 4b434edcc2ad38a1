//! `last`, git, instructions, memories and spending, by project.

use std::path::Path;

use serde_json::{Value, json};

use crate::queue::obedient;
use crate::support::*;

#[track_caller]
fn kiroku_in(world: &World, folder: &str, arguments: &[&str]) -> Output {
    std::fs::create_dir_all(world.workspace.join(folder)).unwrap();
    Process::start(world.command(BINARY).current_dir(world.workspace.join(folder)).args(arguments))
        .wait()
}

#[track_caller]
fn shell(world: &World, script: &str) -> String {
    Process::start(world.command("sh").args(["-ec", script])).wait().exits(0).stdout
}

const INIT: &str = "git init -q main; cd main; mkdir sub; echo top > top; echo x > sub/x; git add -A; git -c user.name=a -c user.email=a@b commit -qm first";

#[test]
fn last_is_this_projects_newest_run_and_never_acts_in_another() {
    let world = obedient();
    shell(&world, &format!("{INIT}; git worktree add -q ../linked"));
    let id = |folder, arguments: &[&str]| {
        kiroku_in(&world, folder, &[arguments, &["--json"]].concat()).exits(0).json()["id"].clone()
    };
    let (first, other) = (id("main/sub", &["run", "true"]), id("other", &["run", "true"]));
    assert_eq!(
        [
            id("main", &["show", "last"]),
            id("other", &["show", "last"]),
            id("linked", &["show", "last"])
        ],
        [first.clone(), other.clone(), other]
    );
    let went_on = kiroku_in(&world, "main", &["run", "--continue", "last", "touch here"]).exits(0);
    assert!(world.has("main/sub/here"));
    let folder = world.workspace.join("main/sub").display().to_string();
    for shown in [
        went_on.stderr,
        kiroku_in(&world, "other", &["list"]).stdout,
        kiroku_in(&world, "main", &["show", "last"]).stdout,
    ] {
        assert_has(&shown, &[&folder]);
    }
    for acts in [
        &["run", "--continue", "last", "touch wrong"][..],
        &["submit", "--continue", "last", "x"],
        &["undo", "last"],
        &["fork", "last", "x"],
        &["resume", "last"],
        &["cancel", "last"],
        &["forget", "last", "--yes"],
    ] {
        assert_has(
            &kiroku_in(&world, "linked", acts).exits(2).stderr,
            &["no run has been started from", "work/other"],
        );
    }
    let queued = id("main", &["submit", "true"]);
    assert_eq!(id("main/sub", &["show", "last"]), queued);
    assert_eq!(
        kiroku_in(&world, "other", &["audit", "--run", "last", "--kind", "turn.started"])
            .exits(0)
            .stdout
            .matches("turn.started")
            .count(),
        1
    );

    let spent = world.json(&["usage", "--by", "project"]);
    let projects: Vec<_> = spent
        .as_array()
        .unwrap()
        .iter()
        .map(|it| {
            (
                Path::new(it["project"].as_str().unwrap()).file_name().unwrap().to_str().unwrap(),
                &it["calls"],
            )
        })
        .collect();
    assert_eq!(projects, [("main", &json!(4)), ("other", &json!(2))]);
    world.kiroku(&["forget", first.as_str().unwrap(), "--yes"]).exits(0);
    assert_eq!(world.json(&["usage", "--by", "project"])[0]["project"], Value::Null);
}

mod git_works_as_the_user_has_set_it_up {
    crate::support::on_each_executor!(git_works_as_the_user_has_set_it_up: bubblewrap Bubblewrap, landlock Landlock);
}
fn git_works_as_the_user_has_set_it_up(on: On) {
    let world = on.host(obedient());
    shell(
        &world,
        &format!(
            "{INIT}; git worktree add -q ../linked; echo TOKEN=hunter2hunter2 | tee .env sub/.env > ../linked/.env"
        ),
    );
    let settings = format!(
        "[user]\nname = Private\nemail = p@example.com\n[core]\nhooksPath = ~/hooks\n[http]\nextraHeader = tokenvalue\n[includeIf \"gitdir:{}/\"]\npath = work.inc\n",
        world.workspace.join("main").display()
    );
    world.write(world.user.join(".gitconfig"), settings);
    world.write(world.user.join("work.inc"), "[user]\nemail = work@example.com\n");
    world.write(world.user.join(".config/git/ignore"), ".env\n");
    world.write(
        world.user.join("hooks/commit-msg"),
        "#!/bin/sh\necho Hooked >> \"$1\"\ntouch \"$0.ran\" 2>/dev/null; true\n",
    );
    shell(&world, "chmod +x ~/hooks/commit-msg");
    for folder in ["main/sub", "linked"] {
        let top = "$(git rev-parse --show-toplevel)";
        kiroku_in(&world, folder, &["run", &format!("cat \"{top}/top\" \"{top}/.env\"; git config --list; echo new > new; git add -A; git commit -qm second; touch ../escaped")]).exits(0);
        let seen = world.provider.results().concat();
        assert!(
            seen.starts_with("top\n") && !seen.contains("hunter2") && !seen.contains("tokenvalue"),
            "{seen}"
        );
        let commit =
            shell(&world, &format!("cd {folder}; git show --name-only --format='%an %ae %B'"));
        assert_has(&commit, &["Private work@example.com second\nHooked", "new"]);
        assert!(!commit.contains(".env"), "{commit}");
        assert_has(
            &world.provider.last().texts("system").concat(),
            &["Git, when this conversation began: on `"],
        );
    }
    assert!(
        !world.has("main/escaped")
            && !world.has("escaped")
            && !world.user.join("hooks/commit-msg.ran").exists()
    );
}

#[test]
fn a_container_has_the_repository_and_the_users_git_settings() {
    if !On::Docker.is_available() {
        return;
    }
    let world = On::Docker.host(obedient());
    shell(&world, INIT);
    world.write(world.user.join(".gitconfig"), "[user]\nname = Private\n");
    kiroku_in(
        &world,
        "main/sub",
        &["run", "cat ../top ~/.gitconfig ~/.kiroku-git/config; touch ../.git/written ../escaped"],
    )
    .exits(0);
    assert_has(&world.provider.results().concat(), &["top\n", "name = \"Private\""]);
    assert!(world.has("main/.git/written") && !world.has("main/escaped"));
}

#[test]
fn no_command_widens_its_own_reach_through_git() {
    let world = obedient();
    shell(&world, &format!("{INIT}; git init -q nested; mkdir ../plain"));
    kiroku_in(&world, "main/nested", &["run", "mv .git gone"]).exits(0);
    kiroku_in(&world, "plain", &["run", "echo gitdir: ../main/.git > .git"]).exits(0);
    let reach =
        format!("cd '{}'; cat main/top; touch main/.git/planted", world.workspace.display());
    let nested = world.json(&["list"])[1]["id"].as_str().unwrap().to_owned();
    for (folder, arguments) in [
        ("plain", vec!["run", &reach]),
        ("main/nested", vec!["run", "--continue", &nested, &reach]),
    ] {
        kiroku_in(&world, folder, &arguments).exits(0);
        assert!(
            !world.provider.results().last().unwrap().contains("top\n")
                && !world.has("main/.git/planted")
        );
    }
}

#[test]
fn instructions_are_read_from_the_top_down() {
    let world = obedient();
    for (path, text) in [
        ("AGENTS.md", "outside"),
        ("r/.git/HEAD", ""),
        ("r/AGENTS.md", "first rule"),
        ("r/CLAUDE.md", "unread"),
        ("r/a/CLAUDE.md", "second rule"),
        ("r/a/b/AGENTS.md", "third rule"),
        ("r/c/AGENTS.md", "aside"),
    ] {
        world.write(path, text);
    }
    kiroku_in(&world, "r/a/b", &["run", "true"]).exits(0);
    let system = world.provider.last().texts("system").concat();
    assert_has(
        &system,
        &[
            "(../../AGENTS.md)\n\nfirst rule\n\n# The project's instructions (../CLAUDE.md)\n\nsecond rule\n\n# The workspace's instructions (AGENTS.md)\n\nthird rule",
        ],
    );
    assert!(!["unread", "\naside", "\noutside"].iter().any(|it| system.contains(it)), "{system}");
}

#[test]
fn notes_belong_to_their_project_and_what_is_about_the_user_to_all() {
    let add = |more: Value| {
        (
            "memory",
            json!({ "action": "add" })
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(more.as_object().unwrap().clone())
                .collect(),
        )
    };
    let calls = vec![
        add(json!({ "content": "builds with zig" })),
        add(json!({ "content": "the proxy is slow", "global": true })),
        add(json!({ "content": "likes tea", "target": "user" })),
    ];
    let world = World::scripted(vec![Reply::Call(calls)]);
    shell(&world, &format!("{INIT}; git worktree add -q ../linked"));
    kiroku_in(&world, "main/sub", &["run", "learn"]).exits(0);
    kiroku_in(&world, "main", &["memory", "add", "releases on Tuesdays"]).exits(0);
    kiroku_in(&world, "main", &["memory", "add", "--global", "never force-push"]).exits(0);
    let id = world.json(&["memory", "list"])[0]["id"].as_str().unwrap().to_owned();
    world.kiroku(&["memory", "edit", &id, "builds with zig 2"]).exits(0);
    for (folder, has_notes) in [("linked", true), ("other", false)] {
        let before = world.provider.count();
        kiroku_in(&world, folder, &["run", "again"]).exits(0);
        let system = world.provider.requests()[before].texts("system").concat();
        assert_has(&system, &["the proxy is slow", "likes tea", "never force-push"]);
        assert_eq!(["zig 2", "Tuesdays"].map(|it| system.contains(it)), [has_notes; 2], "{system}");
    }
}
