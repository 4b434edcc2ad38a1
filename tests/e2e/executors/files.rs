//! `read_file`, `write_file`, `patch` and `search_files`.

use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};

use serde_json::{Value, json};

use crate::support::*;

fn world(on: On, tool: &'static str, calls: &[Value]) -> World {
    on.scripted(vec![Reply::Call(
        calls.iter().map(|arguments| (tool, arguments.clone())).collect(),
    )])
}

on_each_executor!(read_file_pages_and_says_what_it_cannot_read);
fn read_file_pages_and_says_what_it_cannot_read(on: On) {
    let calls =
        ["lines", "empty", "binary", "folder", "pipe", "missing", "loop", "wide", "huge", "latin"]
            .map(|path| json!({ "path": path, "limit": 2 }));
    let world = world(
        on,
        "read_file",
        &[
            &calls[..],
            &[json!({ "path": "lines", "offset": 3 }), json!({ "path": "lines", "offset": 4 })],
        ]
        .concat(),
    );
    for (path, text) in [
        ("lines", "\u{feff}a\r\nb\r\nc"),
        ("empty", ""),
        ("binary", "\0\x01"),
        ("folder/x", ""),
        ("wide", &"語".repeat(20_000)),
    ] {
        world.write(path, text);
    }
    std::fs::File::create(world.workspace.join("huge")).unwrap().set_len(17 << 20).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, world.workspace.join("pipe"), 0o600.into()).unwrap();
    world.write("latin", b"caf\xe9 au lait");
    symlink("loop", world.workspace.join("loop")).unwrap();
    let wanted = [
        "1|a\n2|b\n[Lines 1 to 2 of 3. Read on with offset 3.]",
        "empty",
        "binary file",
        "is a folder",
        "not a regular file",
        "does not exist",
        "symbolic link",
        "The line is cut: it has 60,000 bytes",
        "larger than the 16 MiB",
        "1|caf\u{fffd} au lait\n[Bytes that are not UTF-8",
        "3|c\n",
        "only 3 lines",
    ];
    let results = world.results();
    assert_eq!(results.len(), wanted.len());
    results.iter().zip(wanted).for_each(|(result, part)| assert_has(result, &[part]));
}

on_each_executor!(write_file_replaces_in_one_step_and_keeps_the_form_the_mode_and_the_link);
fn write_file_replaces_in_one_step_and_keeps_the_form_the_mode_and_the_link(on: On) {
    let world = world(
        on,
        "write_file",
        &["new/deep/-file", "windows", "link", "locked"]
            .map(|path| json!({ "path": path, "content": "é\nb\n" })),
    );
    for (path, text, mode) in
        [("windows", "\u{feff}x\r\n", 0o644), ("script", "old", 0o750), ("locked", "old", 0o444)]
    {
        world.write(path, text);
        std::fs::set_permissions(world.workspace.join(path), std::fs::Permissions::from_mode(mode))
            .unwrap();
    }
    symlink("script", world.workspace.join("link")).unwrap();
    let reader = std::fs::File::open(world.workspace.join("script")).unwrap();

    assert_has(&world.results()[3], &["Permission denied"]);
    let written = ["new/deep/-file", "windows", "script", "locked"].map(|path| world.read(path));
    assert_eq!(written, ["é\nb\n", "\u{feff}é\r\nb\r\n", "é\nb\n", "old"]);
    assert_eq!(world.workspace.join("script").metadata().unwrap().mode() & 0o777, 0o750);
    assert_eq!(
        std::io::read_to_string(reader).unwrap(),
        "old",
        "a reader must never see a file half written"
    );
    assert!(world.workspace.join("link").is_symlink() && files_in(&world.workspace).len() == 4);
}

on_each_executor!(patch_changes_one_place_or_says_why_not);
fn patch_changes_one_place_or_says_why_not(on: On) {
    let patch = |path, old, new| json!({ "path": path, "old_string": old, "new_string": new });
    let world = world(
        on,
        "patch",
        &[
            patch("latin", "au lait\nnoir", "crème\nnoir"),
            patch("code", "x", "y"),
            patch("code", "let  total = x;", ""),
            json!({ "path": "code", "old_string": "x", "new_string": "$0", "replace_all": true }),
        ],
    );
    world.write("latin", b"caf\xe9 au lait\r\nnoir\r\n");
    world.write("code", "x\nlet total = x;\n");
    let results = world.results();
    assert_eq!(
        std::fs::read(world.workspace.join("latin")).unwrap(),
        b"caf\xe9 cr\xc3\xa8me\r\nnoir\r\n"
    );
    assert_has(&results[1], &["2 times (lines 1, 2)", "replace_all"]);
    assert_has(&results[2], &["is not in it", "line 2: `let total = x;`"]);
    assert_has(
        &results[0],
        &[
            "new text is in UTF-8",
            "\n@@ -1,2 +1,2 @@\n-caf\u{fffd} au lait\n+caf\u{fffd} crème\n noir",
        ],
    );
    assert_has(&results[3], &["2 places", "\n-x\n-let total = x;\n+$0\n+let total = $0;"]);
    assert_eq!(world.read("code"), "$0\nlet total = $0;\n");
}

on_each_executor!(search_files_finds_text_and_names_as_ripgrep_would);
fn search_files_finds_text_and_names_as_ripgrep_would(on: On) {
    let world = world(
        on,
        "search_files",
        &[
            json!({ "pattern": "東京$" }),
            json!({ "pattern": "東京", "path": "src", "file_glob": "*.rs" }),
            json!({ "pattern": "*.log", "target": "files" }),
            json!({ "pattern": "東京", "limit": 1 }),
            json!({ "pattern": "(" }),
            json!({ "pattern": "nowhere" }),
            json!({ "pattern": "?".repeat(300_000), "target": "files" }),
        ],
    );
    for path in ["src/a.rs", "src/skip.log", "src/keep.log", "src/target/x.rs", ".git/x", "z.txt"] {
        world.write(path, "one\r\nto 東京\r\n");
    }
    world.write(".gitignore", "\u{feff}*.log\r\ntarget/\r\n");
    world.write("src/.gitignore", "!keep.log");
    world.write("binary", "東京\n\0");
    let results = world.results();
    assert_eq!(
        results[..3],
        [
            "src/a.rs:2:to 東京\nsrc/keep.log:2:to 東京\nz.txt:2:to 東京",
            "src/a.rs:2:to 東京",
            "src/keep.log"
        ]
    );
    assert_has(&results[3], &["Stopped at 1 result"]);
    assert_has(&results[4], &["not a valid regular expression"]);
    assert_eq!(results[5], "No matches.");
    assert_has(&results[6], &["the glob cannot be used"]);
}

on_each_executor!(a_file_name_is_only_ever_a_name);
fn a_file_name_is_only_ever_a_name(on: On) {
    let names = [
        "-rf",
        "a b",
        "it's \"x\"",
        "$(touch pwned)`touch pwned`",
        "語/é\\n%s",
        "new\nline\n",
        "*",
        ".hidden",
    ];
    let each = |tool, arguments: fn(&str) -> Value| {
        Reply::Call(names.map(|name| (tool, arguments(name))).into())
    };
    let world = on.scripted(vec![
        each("write_file", |name| json!({ "path": name, "content": format!("in {name}") })),
        each("patch", |name| json!({ "path": name, "old_string": "in ", "new_string": "found " })),
        each("read_file", |name| json!({ "path": name })),
        call("search_files", json!({ "pattern": "^found" })),
    ]);
    let results = world.results();
    for (name, read) in names.iter().zip(&results[2 * names.len()..]) {
        assert_eq!(world.read(name), format!("found {name}"));
        assert_has(read, &[&format!("1|found {}", name.lines().next().unwrap())]);
        assert_has(results.last().unwrap(), &[&format!("{name}:1:found")]);
    }
    assert_eq!(files_in(&world.workspace).len(), names.len());
}

on_each_executor!(a_large_file_and_a_large_tree_come_through_whole);
fn a_large_file_and_a_large_tree_come_through_whole(on: On) {
    let world = on.scripted(vec![
        call("patch", json!({ "path": "large", "old_string": "needle", "new_string": "thread" })),
        call("search_files", json!({ "pattern": "^[0-9]*77$", "path": "tree" })),
    ]);
    let hay = "語 hay\n".repeat(400_000);
    world.write("large", format!("{hay}needle{hay}"));
    let path = |number: u32| format!("tree/{}/{:02}/{number:03}", number / 250, number / 10);
    (0..600).for_each(|number| world.write(path(number), number.to_string()));
    let found: Vec<_> =
        (77..600).step_by(100).map(|number| format!("{}:1:{number}", path(number))).collect();
    assert_eq!(world.results()[1], found.join("\n"));
    assert!(world.read("large") == format!("{hay}thread{hay}"));
}

on_each_executor!(a_skills_script_runs_where_commands_do);
fn a_skills_script_runs_where_commands_do(on: On) {
    let world = on.host(World::new(Provider::new(|request| match &request.texts("tool")[..] {
        [] => call("skill_view", json!({ "name": "greet" })),
        [skill] => sh(skill.lines().find_map(|line| line.strip_prefix("Run: ")).unwrap()),
        _ => say("done"),
    })));
    let folder = world.home.join("skills/greet");
    world.write(
        folder.join("SKILL.md"),
        "---\ndescription: Greets.\n---\nRun: \"${SKILL_DIR}/scripts/it's me\"\n",
    );
    world.write(folder.join("assets/name"), "世界");
    let script = folder.join("scripts/it's me");
    world.write(&script, "#!/bin/sh\necho \"hello $(cat \"${0%/*}\"/../assets/name)\"\n");
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();

    world.kiroku(&["run", "go"]).exits(0);
    assert_has(&world.provider.results()[1], &["hello 世界"]);
}
