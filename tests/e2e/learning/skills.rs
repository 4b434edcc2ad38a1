//! Skills: their format, their folder, their history, and what the agent may do to them.

use super::*;

#[track_caller]
fn validate(world: &World, folder: &std::path::Path) {
    Process::start(
        world
            .command(tools().join("python/bin/agentskills").to_str().unwrap())
            .arg("validate")
            .arg(folder),
    )
    .wait()
    .exits(0);
}

#[test]
fn a_skill_has_a_history_that_can_be_read_and_undone_and_old_runs_still_replay() {
    let world = puppet();
    act(&world, &[create("deploy", "Run make."), remember("We deploy on Tuesdays.")]);
    let teacher = last_run(&world);
    assert_has(
        &system_prompt(&world),
        &["- deploy: About deploy.", "- debugging: ", "We deploy on Tuesdays."],
    );
    assert_has(&act(&world, &[view("deploy"), patch("deploy", "make", "just")])[0], &["Run make."]);
    let (user, request) = (last_run(&world), world.provider.last());
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Run just."));

    let log = world.json(&["skills", "log", "deploy"]);
    assert_eq!(
        (column(&log, "revision"), column(&log, "run")),
        (vec![json!(1), json!(2)], vec![json!(teacher), json!(user)])
    );
    assert_eq!(
        (
            &log[0]["reason"],
            &world.events(&teacher)[log[0]["event"].as_u64().unwrap() as usize - 1]["kind"]
        ),
        (&json!("it worked"), &json!("tool.dispatched"))
    );
    assert_has(
        &world.kiroku(&["skills", "diff", "deploy"]).exits(0).stdout,
        &["-Run make.\n+Run just."],
    );
    assert_eq!(world.json(&["skills", "revert", "deploy", "--to", "1"])["revision"], 3);
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Run make."));
    assert_has(
        &world.kiroku(&["skills", "revert", "deploy", "--to", "9"]).exits(2).stderr,
        &["revisions 1 to 3"],
    );

    world.kiroku(&["skills", "archive", "deploy"]).exits(0);
    world
        .kiroku(&["memory", "rm", world.json(&["memory", "list"])[0]["id"].as_str().unwrap()])
        .exits(0);
    assert!(
        !system_prompt(&world).contains("deploy") && !world.home.join("skills/deploy").exists()
    );
    assert_eq!(
        world.kiroku(&["replay", &user, "--request", "3"]).exits(0).stdout.trim_end(),
        request.text()
    );
    assert_eq!(
        world.json(&["show", &user])["lessons"][0],
        json!({ "lesson": "skill:deploy", "revision": 1, "how": "used" })
    );
    world.kiroku(&["skills", "restore", "deploy"]).exits(0);
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Run make."));
    world.audit();
}

#[test]
fn whatever_the_agent_writes_passes_the_formats_validator_and_so_do_the_base_skills() {
    let world = puppet();
    let fronts = [
        ("plain", "name: plain\ndescription: Plain words"),
        ("colon", "name: colon\ndescription: Deploy. Use when: asked"),
        (
            "extras",
            "name: Other\ndescription: a --- b\nversion: 1.0\ntags: [a, b]\nallowed-tools: [x, y]\nmetadata:\n  hermes: { related_skills: [plain] }",
        ),
        ("経費-精算", "description: >\n  Folded \"text\"\n  \\ 語\nmetadata: {}"),
        ("anchors", "name: anchors\ndescription: &a words\nlicense: *a"),
    ];
    let calls = fronts.map(|(name, front)| json!(["skill_manage", { "action": "create", "name": name, "content": format!("\u{feff}---\r\n{front}\n---\nBody") }]));
    act(
        &world,
        &[
            &calls[..],
            &[
                patch("plain", "Plain words", "Now: a colon"),
                patch("debugging", "Reproduce it", "Repeat it"),
            ],
        ]
        .concat(),
    );
    for name in fronts.iter().map(|(name, _)| *name).chain(["debugging"]) {
        validate(&world, &world.home.join("skills").join(name));
    }
    let bundled = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/skills/bundled")).unwrap();
    assert_eq!(bundled.map(|entry| validate(&world, &entry.unwrap().path())).count(), 6);
}

#[test]
fn no_name_or_path_escapes_the_folder() {
    let world = puppet();
    act(&world, &[create("safe", "Body")]);
    std::os::unix::fs::symlink(&world.user, world.home.join("skills/safe/assets")).unwrap();
    let file = |path: &str| json!(["skill_manage", { "action": "write_file", "name": "safe", "file_path": path, "file_content": "x" }]);
    let mut calls = ["../out", "/tmp/out", "a/b", "..", ".hidden", "Upper"]
        .map(|name| create(name, "Body"))
        .to_vec();
    calls.extend(
        ["../../out", "/out", "scripts/../../out", "scripts/.git/x", "scripts/SKILL.md", "other/x"]
            .map(file),
    );
    calls.push(json!(["skill_manage", { "action": "create", "name": "placed", "category": "../..", "content": text_of("placed", "Body") }]));
    calls.push(json!(["skill_view", { "name": "safe", "file_path": "../../config.toml" }]));
    act(&world, &calls).iter().for_each(|result| assert!(result.starts_with("Error"), "{result}"));
    act(&world, &[file("assets/out")]);
    assert_has(listed(&world, "safe")["error"].as_str().unwrap(), &["a link"]);
    assert!(files_in(world.root.path()).iter().all(|file| !file.ends_with("out")));
}

#[test]
fn other_tools_skills_load_and_one_that_cannot_is_listed_with_its_file_and_line() {
    let mut world = puppet();
    world.set("SOME_KEY", "the-key-in-a-skill");
    let windows = "\u{feff}---\r\nname: windows\r\ndescription: Deploy. Use when: asked\r\nversion: 1\r\n---\r\nBody\r\n";
    by_hand(&world, "ops/windows/SKILL.md", windows);
    by_hand(&world, "broken/SKILL.md", "---\nname: broken\ndescription: [a]\n---\n");
    by_hand(&world, "leaky/SKILL.md", text_of("leaky", "the-key-in-a-skill"));
    world.write(".agents/skills/local/SKILL.md", text_of("local", "From the workspace."));
    world.write(".agents/skills/torn/SKILL.md", "No front matter");

    let output = world
        .kiroku(&[
            "run",
            &json!([view("windows"), view("local"), patch("local", "From", "To")]).to_string(),
        ])
        .exits(0);
    assert_has(
        &output.stderr,
        &[
            "broken/SKILL.md, line 3",
            "torn/SKILL.md, line 1",
            "leaky/SKILL.md, line 6: it holds a secret",
        ],
    );
    assert_has(
        &world.provider.last().texts("system")[0],
        &["- windows: Deploy. Use when: asked", "- local: "],
    );
    assert_has(
        &world.provider.results().join("|"),
        &["Body", "From the workspace.", "is the workspace's"],
    );
    assert_has(
        &world.kiroku(&["skills", "list"]).exits(0).stdout,
        &["broken/SKILL.md, line 3", "torn/SKILL.md, line 1"],
    );
    assert_eq!(
        (&listed(&world, "windows")["category"], on_disk(&world, "ops/windows/SKILL.md")),
        (&json!("ops"), windows.to_owned())
    );
}

#[test]
fn an_edit_by_hand_becomes_a_revision_and_is_never_overwritten() {
    let world = puppet();
    act(&world, &[create("deploy", "Run make.")]);
    by_hand(&world, "deploy/SKILL.md", text_of("deploy", "Mine."));
    by_hand(&world, "deploy/.notes", "private");
    world.kiroku(&["skills", "revert", "deploy", "--to", "1"]).exits(0);
    assert_eq!(
        column(&world.json(&["skills", "log", "deploy"]), "reason"),
        ["it worked", "edited by hand", "back to revision 1"]
    );
    assert_has(&world.kiroku(&["skills", "show", "deploy", "--revision", "2"]).stdout, &["Mine."]);

    // One that is half done stays as it is, and the last good revision stays in use.
    world.kiroku(&["skills", "revert", "deploy", "--to", "2"]).exits(0);
    by_hand(&world, "deploy/SKILL.md", "---\nname: half");
    assert_has(&world.kiroku(&["skills", "revert", "deploy"]).exits(1).stderr, &["in the way"]);
    world.kiroku(&["rebuild"]).exits(0);
    assert_eq!(
        (on_disk(&world, "deploy/SKILL.md"), on_disk(&world, "deploy/.notes")),
        ("---\nname: half".to_owned(), "private".to_owned())
    );
    assert_has(&act(&world, &[view("deploy")])[0], &["Mine."]);

    fs::remove_dir_all(world.home.join("skills/deploy")).unwrap();
    assert_eq!(listed(&world, "deploy")["state"], "archived");
}

#[test]
fn a_change_to_what_a_person_wrote_or_pinned_waits_with_its_diff() {
    let world = puppet();
    by_hand(&world, "deploy/SKILL.md", text_of("deploy", "Mine."));
    act(&world, &[create("own", "One.")]);
    world.kiroku(&["skills", "pin", "own"]).exits(0);
    let script = json!(["skill_manage", { "action": "write_file", "name": "deploy", "file_path": "scripts/go", "file_content": "go" }]);
    let results = act(
        &world,
        &[
            create("deploy", "Theirs."),
            script,
            json!(["skill_manage", { "action": "delete", "name": "own" }]),
        ],
    );
    results.iter().for_each(|result| assert_has(result, &["not yet in effect"]));
    act(&world, &[patch("deploy", "Mine", "Late")]);
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Mine."));

    let open = world.json(&["proposals"]);
    assert_eq!(column(&open, "hold"), ["personal", "pinned", "personal"]);
    assert_has(&world.kiroku(&["proposals"]).stdout, &["-Mine.\n+Theirs.", "+++ b/scripts/go"]);
    let id = |place: usize| open[place]["id"].as_str().unwrap();
    world.kiroku(&["proposals", "accept", id(0)]).exits(0);
    world.kiroku(&["proposals", "reject", "own"]).exits(0);
    assert_has(&world.kiroku(&["proposals", "accept", id(2)]).exits(1).stderr, &["has moved on"]);
    assert_eq!(
        (on_disk(&world, "deploy/scripts/go"), &listed(&world, "own")["state"]),
        ("go".to_owned(), &json!("active"))
    );
    assert_has(
        &world.kiroku(&["skills", "log", "deploy"]).stdout,
        &["by the agent", "accepted by user:"],
    );

    world.configure("learning.propose_all = true");
    assert_has(&act(&world, &[create("new", "Body")])[0], &["propose_all"]);
    assert_eq!(listed(&world, "new"), Value::Null);
}

#[test]
fn skills_are_installed_from_a_folder_or_a_repository_and_an_update_erases_nothing() {
    let world = puppet();
    world.write("repo/skills/one/SKILL.md", text_of("one", "First."));
    world.write("repo/skills/one/assets/dot.png", PNG);
    world.write("repo/skills/two/SKILL.md", text_of("two", "First."));
    std::os::unix::fs::symlink(
        world.home.join("config.toml"),
        world.workspace.join("repo/skills/one/stolen"),
    )
    .unwrap();
    let commit = "cd repo && git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm skills";
    Process::start(world.command("sh").args(["-c", commit])).wait().exits(0);
    let url = format!("file://{}/repo", world.workspace.display());
    assert_eq!(column(&world.json(&["skills", "install", &url]), "name"), ["one", "two"]);
    assert_eq!(fs::read(world.home.join("skills/one/assets/dot.png")).unwrap(), PNG);
    assert_eq!(world.json(&["skills", "show", "one"])["files"], json!(["assets/dot.png"]));

    by_hand(&world, "one/SKILL.md", text_of("one", "Learned."));
    assert_eq!(column(&world.json(&["skills", "install", "repo"]), "changed"), [false, false]);
    ["one", "two"].iter().for_each(|name| {
        world.write(format!("repo/skills/{name}/SKILL.md"), text_of(name, "Second."))
    });
    assert_has(
        &world.kiroku(&["skills", "install", "repo"]).exits(0).stdout,
        &["one has been changed here", "two is installed, as its revision 2"],
    );
    assert_has(&on_disk(&world, "one/SKILL.md"), &["Learned."]);
    assert_has(
        &world.kiroku(&["skills", "install", "nowhere"]).exits(2).stderr,
        &["neither a folder nor a git URL"],
    );
}

#[test]
fn stats_compare_revisions_and_say_how_few_runs_they_rest_on() {
    let world = puppet();
    act(&world, &[create("deploy", "One.")]);
    assert_eq!(listed(&world, "deploy")["state"], "candidate");
    act(&world, &[view("deploy")]);
    assert_eq!(listed(&world, "deploy")["state"], "candidate", "an answer proves nothing");
    let unchecked = &world.json(&["skills", "stats", "deploy"])[0];
    assert_eq!(
        json!(["succeeded", "unchecked", "likely_success"].map(|it| &unchecked[it])),
        json!([0, 1, null])
    );
    for _ in 0..2 {
        world.kiroku(&["run", &json!([view("deploy")]).to_string(), "--verify", "true"]).exits(0);
    }
    assert_eq!(listed(&world, "deploy")["state"], "active");
    act(&world, &[patch("deploy", "One", "Two")]);
    act(&world, &[view("deploy")]);
    assert_eq!(world.json(&["rate", "last", "bad"])["rating"], "bad");
    world
        .kiroku(&["run", &json!([view("deploy"), view("deploy")]).to_string(), "--max-steps", "1"])
        .exits(4);

    let stats = world.json(&["skills", "stats", "deploy"]);
    let figures = |row: &Value| {
        json!(
            ["succeeded", "failed", "rated_bad", "worse", "few_runs", "median_tokens"]
                .map(|it| &row[it])
        )
    };
    assert_eq!(
        [figures(&stats[0]), figures(&stats[1])],
        [json!([2, 0, 0, false, true, 220]), json!([0, 1, 1, true, true, 220])]
    );
    assert_has(
        &world.kiroku(&["skills", "stats"]).stdout,
        &["2 of 2", "only 2 runs checked", "worse than the one before, on few runs"],
    );
}

#[test]
fn unused_skills_go_stale_and_only_the_agents_own_are_archived() {
    let world = puppet();
    by_hand(&world, "mine/SKILL.md", text_of("mine", "Body"));
    act(&world, &[create("idle", "Body"), create("kept", "Body")]);
    world.kiroku(&["skills", "pin", "kept"]).exits(0);
    assert_eq!(world.json(&["skills", "curate"]), json!([]));
    world.configure("learning.stale_days = 1e-9\nlearning.archive_days = 1e-9");
    assert_eq!(world.json(&["skills", "curate"]), json!(["idle"]));
    assert_eq!(
        ["idle", "kept", "mine"].map(|name| listed(&world, name)["state"].take()),
        ["archived", "active", "stale"]
    );
    world.kiroku(&["skills", "restore", "idle"]).exits(0);
    assert_has(&on_disk(&world, "idle/SKILL.md"), &["Body"]);
}

#[test]
fn runs_that_patch_one_skill_at_once_lose_nothing() {
    let world = puppet();
    act(&world, &[create("list", "END")]);
    let patches = |run: usize| {
        json!(
            (0..5)
                .map(|step| patch("list", "END", &format!("item {run}.{step}\nEND")))
                .collect::<Vec<_>>()
        )
        .to_string()
    };
    let runs: Vec<_> = (0..4).map(|run| world.spawn(&["run", &patches(run)])).collect();
    runs.into_iter().for_each(|run| _ = run.wait().exits(0));
    assert_eq!(
        (
            on_disk(&world, "list/SKILL.md").matches("item").count(),
            &listed(&world, "list")["revision"]
        ),
        (20, &json!(21))
    );
    for run in column(&world.json(&["list"]), "id") {
        world.kiroku(&["replay", run.as_str().unwrap()]).exits(0);
    }
    world.audit();
}

#[test]
fn a_log_that_has_never_seen_the_folder_takes_it_in() {
    let world = puppet();
    by_hand(&world, "mine/SKILL.md", text_of("mine", "First."));
    assert_eq!(listed(&world, "mine")["revision"], 1);
    let older = fs::read(world.home.join("kiroku.db")).unwrap();
    by_hand(&world, "mine/SKILL.md", text_of("mine", "Second."));
    by_hand(&world, "later/SKILL.md", text_of("later", "New."));
    assert_eq!(listed(&world, "mine")["revision"], 2);

    fs::write(world.home.join("kiroku.db"), older).unwrap();
    assert_eq!(
        (&listed(&world, "mine")["revision"], &listed(&world, "later")["revision"]),
        (&json!(2), &json!(1))
    );
    assert_eq!(on_disk(&world, "mine/SKILL.md"), text_of("mine", "Second."));
}

#[test]
fn nothing_is_made_or_removed_behind_a_linked_category() {
    let world = puppet();
    world.write("repo/deploy/SKILL.md", text_of("deploy", "Ours."));
    by_hand(&world, ".keep", "");
    std::os::unix::fs::symlink(world.workspace.join("repo"), world.home.join("skills/team"))
        .unwrap();
    world.kiroku(&["skills", "archive", "deploy"]).exits(0);
    act(
        &world,
        &[
            json!(["skill_manage", { "action": "create", "name": "new", "category": "team", "content": text_of("new", "Body") }]),
        ],
    );
    assert_eq!(
        files_in(&world.workspace.join("repo")),
        [world.workspace.join("repo/deploy/SKILL.md")]
    );
    assert_eq!(
        (&listed(&world, "deploy")["state"], on_disk(&world, "new/SKILL.md")),
        (&json!("archived"), text_of("new", "Body"))
    );
}

#[test]
fn what_was_removed_stays_removed() {
    let world = puppet();
    act(&world, &[create("deploy", "Bad.")]);
    world.kiroku(&["skills", "archive", "deploy"]).exits(0);
    act(&world, &[create("deploy", "Good.")]);
    world.kiroku(&["unlearn", "last"]).exits(0);
    assert_eq!(listed(&world, "deploy")["state"], "archived");

    by_hand(&world, "own/SKILL.md", text_of("own", "Old."));
    by_hand(&world, "own/scripts/old.sh", "true");
    listed(&world, "own");
    fs::remove_dir_all(world.home.join("skills/own")).unwrap();
    listed(&world, "own");
    by_hand(&world, "own/SKILL.md", text_of("own", "New."));
    by_hand(&world, "own/.env", "A=1");
    assert_eq!(world.json(&["skills", "show", "own"]).get("files"), None);
    world.kiroku(&["skills", "archive", "own"]).exits(0);
    world.kiroku(&["skills", "restore", "own"]).exits(0);
    assert_eq!(on_disk(&world, "own/SKILL.md"), text_of("own", "New."));
}

#[test]
fn loose_front_matter_and_templates_of_skills_are_installed_and_a_twin_is_reported() {
    let world = puppet();
    world.write(
        "from/skillset/maker/SKILL.md",
        "---\ndescription: Makes.\n  Use when: asked\nargument-hint: [a] [b]\n---\nGo.",
    );
    world.write("from/skillset/maker/templates/basic/SKILL.md", "template");
    world.write("from/skillset/maker/templates/basic/notes", "notes");
    world.write("from/twins/maker/SKILL.md", text_of("maker", "Twin."));
    let report = world.kiroku(&["skills", "install", "from", "--json"]).exits(1).json();
    assert_has(report[0]["error"].as_str().unwrap(), &["twins/maker", "the same name"]);
    assert_eq!(listed(&world, "maker")["description"], "Makes. Use when: asked");
    assert_eq!(on_disk(&world, "skillset/maker/templates/basic/notes"), "notes");
}

#[test]
fn a_patch_changes_only_what_it_names() {
    let world = puppet();
    by_hand(&world, "net/SKILL.md", text_of("net", "Body"));
    by_hand(&world, "net/scripts/a.bat", "\u{feff}a\r\nport=80\r\n");
    by_hand(&world, "net/scripts/b.txt", b"\x93\x8c\x8b\x9e port=80");
    let patch = |file: &str| json!(["skill_manage", { "action": "patch", "name": "net", "file_path": file, "old_string": "port=80", "new_string": "x\nport=81" }]);
    assert_has(&act(&world, &[patch("scripts/b.txt"), patch("scripts/a.bat")])[0], &["not UTF-8"]);
    world
        .kiroku(&["proposals", "accept", world.json(&["proposals"])[0]["id"].as_str().unwrap()])
        .exits(0);
    assert_eq!(on_disk(&world, "net/scripts/a.bat"), "\u{feff}a\r\nx\r\nport=81\r\n");
}

#[test]
fn a_workspaces_skill_may_be_a_link_and_keeps_a_long_description_whole() {
    let world = World::scripted(vec![]);
    let description = format!("{}Use when greeting.", "Says hello. ".repeat(60));
    world.write("shared/greet/SKILL.md", format!("---\ndescription: {description}\n---\nWave."));
    world.write(".agents/skills/README.md", "");
    std::os::unix::fs::symlink("../../shared/greet", world.workspace.join(".agents/skills/greet"))
        .unwrap();
    world.kiroku(&["run", "go"]).exits(0);
    assert_has(world.provider.last().text(), &[&format!("- greet: {description}")]);
}

#[test]
fn a_collections_skills_are_found_wherever_they_lie_and_what_is_left_out_is_named() {
    let world = World::scripted(vec![]);
    for folder in [
        "repo/skills/.curated/pdf",
        "repo/.claude/skills/pdf",
        "repo/a/b/c/d/e/deep",
        "outside/far",
    ] {
        world.write(format!("{folder}/SKILL.md"), "---\ndescription: Does it.\n---\nSo.");
    }
    std::os::unix::fs::symlink("../outside/far", world.workspace.join("repo/far")).unwrap();
    let installed = world.kiroku(&["skills", "install", "repo", "--json"]).json();
    assert_eq!(column(&installed, "name"), ["far", "deep", "pdf"]);
    assert_has(installed[0]["error"].as_str().unwrap(), &["is a link"]);
    assert_eq!(column(&installed, "revision"), [0, 1, 1]);
}
