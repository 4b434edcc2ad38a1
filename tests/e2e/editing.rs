//! The file tools, on files and arguments as they really come.

use serde_json::{Value, json};

use crate::support::*;

fn patch(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("patch", json!({ "path": path, "old_string": old, "new_string": new }))
}

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({ "path": path, "content": content }))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "path": path }))
}

fn calling(calls: impl IntoIterator<Item = (&'static str, Value)>) -> World {
    World::scripted(vec![Reply::Call(calls.into_iter().collect())])
}

#[test]
fn a_patch_converts_line_ends_or_says_that_nothing_changes() {
    let all = |old, new| {
        (
            "patch",
            json!({ "path": "dos", "old_string": old, "new_string": new, "replace_all": true }),
        )
    };
    let world = calling([all("\r\n", "\n"), all("\r\n", "\n"), all("a", "a")]);
    world.write("dos", "a\r\nb\r\n");
    let results = world.results();
    assert_eq!(world.read("dos"), "a\nb\n");
    results[1..].iter().for_each(|it| assert_has(it, &["would change nothing"]));
}

#[test]
fn overlapping_places_are_ambiguous_and_a_folders_path_is_no_file() {
    let world = calling([patch("ends", "end\nend\n", ""), write("newdir/", "x")]);
    world.write("ends", "end\nend\nend\n");
    let results = world.results();
    assert_has(&results[0], &["2 times (lines 1, 2)"]);
    assert_has(&results[1], &["a folder's"]);
    assert_eq!((world.read("ends").len(), world.has("newdir")), (12, false));
}

#[test]
fn what_only_looks_the_same_is_named() {
    let world =
        calling([read("shot at 9 AM.txt"), read("café/menu"), patch("price", "costs 5 EUR", "")]);
    world.write("shot at 9\u{202f}AM.txt", "");
    world.write("cafe\u{301}/menu", "");
    world.write("price", "costs 5\u{a0}EUR\n");
    let results = world.results();
    assert_has(&results[0], &["9\u{202f}AM.txt", "U+202F"]);
    assert_has(&results[1], &["U+0301"]);
    assert_has(&results[2], &["line 1", "It has U+00A0"]);
}

#[test]
fn write_file_overwrites_no_edit_that_the_model_has_not_seen() {
    let run = |command: &str| ("terminal", json!({ "command": command }));
    let looks = [
        read("notes"),
        read("link"),
        run("cat notes"),
        run("cat no*"),
        run("mkdir a; cd a; cat ../notes; cd .."),
        write("notes", "a\nb\n"),
    ];
    for look in looks {
        let world = World::new(Provider::new(|request| {
            let calls: Vec<(String, Value)> =
                serde_json::from_str(&request.texts("user").pop().unwrap()).unwrap();
            match request.chat["messages"].as_array().unwrap().last().unwrap()["role"] == "tool" {
                true => say("done"),
                false => {
                    Reply::Call(calls.into_iter().map(|(tool, it)| (&*tool.leak(), it)).collect())
                }
            }
        }));
        let go_on = |calls: Value| {
            world.kiroku(&["run", "--continue", "last", &calls.to_string()]).exits(0)
        };
        world.write("notes", "a\nb\n");
        std::os::unix::fs::symlink("notes", world.workspace.join("link")).unwrap();
        world.kiroku(&["run", &json!([look]).to_string()]).exits(0);
        world.write("notes", "a\nb\nthe user's\n");
        let first_line = ("read_file", json!({ "path": "notes", "limit": 1 }));
        go_on(json!([
            patch("notes", "b", "c"),
            run("head -1 notes"),
            run("cat notes | wc -l"),
            first_line
        ]));
        go_on(json!([write("notes", "new\n")]));
        assert_has(
            world.provider.results().last().unwrap(),
            &["has changed since", "Read it again"],
        );
        assert_eq!(world.read("notes"), "a\nc\nthe user's\n");
        go_on(json!([read("notes"), write("notes", "new\n"), write("notes", "newer\n")]));
        assert_eq!(world.read("notes"), "newer\n");
    }
}

#[test]
fn globs_are_taken_as_models_write_them() {
    let world = World::new(Provider::new(|request| match request.step() {
        0 => {
            let absolute = format!("{}/docs/*.md", request.texts("user")[0]);
            let names =
                ["./docs/*.md", &absolute, "./docs/a.md", "app/[id]/page.tsx", "**/[id]/*.tsx"]
                    .map(|it| json!({ "pattern": it, "target": "files" }));
            let within = json!({ "pattern": "x", "path": "docs", "file_glob": "./docs/*.md", "output_mode": "files_only" });
            let lists = ["!*.md", "*.tsx, b.md"]
                .map(|it| json!({ "pattern": "x", "file_glob": it, "output_mode": "files_only" }));
            Reply::Call(
                names
                    .into_iter()
                    .chain([within])
                    .chain(lists)
                    .map(|it| ("search_files", it))
                    .collect(),
            )
        }
        _ => say("done"),
    }));
    ["docs/a.md", "docs/deep/c.md", "b.md", "app/[id]/page.tsx"]
        .into_iter()
        .for_each(|path| world.write(path, "x"));
    world.kiroku(&["run", world.workspace.to_str().unwrap()]).exits(0);
    let (note, page) = ("docs/a.md", "app/[id]/page.tsx");
    assert_eq!(
        world.provider.results(),
        [note, note, note, page, page, note, page, "app/[id]/page.tsx\nb.md"]
    );
}

#[test]
fn a_search_shows_the_match_in_long_lines_and_in_damaged_logs() {
    let search =
        |pattern: &str, path: &str| ("search_files", json!({ "pattern": pattern, "path": path }));
    let world = calling([
        search("needle", "."),
        search("東京", "."),
        search("panic", "nul.log"),
        search("panic", "."),
    ]);
    world.write("long", format!("{0} needle {0}", "語".repeat(600)));
    world.write("cut.log", ["東京\n".as_bytes(), b"\xe8\xaa"].concat());
    world.write("nul.log", "\0\0\npanic here\n");
    let results = world.results();
    assert_has(&results[0], &["long:1:…語", "語 needle 語"]);
    assert_eq!(results[1..3], ["cut.log:1:東京", "nul.log:2:panic here"]);
    assert_has(&results[3], &["nul.log matches", "binary"]);
}

#[test]
fn an_argument_of_the_wrong_type_is_taken_where_it_has_one_meaning() {
    let world = calling([
        ("read_file", json!({ "path": "lines", "offset": "2", "limit": "1" })),
        (
            "patch",
            json!({ "path": "lines", "old_string": "x", "new_string": 7, "replace_all": "true" }),
        ),
        ("read_file", json!({ "path": "lines", "offset": "two" })),
        ("write_file", json!({ "path": "version", "content": 1.10 })),
    ]);
    world.write("lines", "x\nx y\nz\n");
    let results = world.results();
    assert_has(&results[0], &["2|x y\n["]);
    assert_eq!(world.read("lines"), "7\n7 y\nz\n");
    results[2..].iter().for_each(|it| assert_has(it, &["was not run"]));
}

#[test]
fn an_edit_keeps_a_files_acl_and_attributes() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    // The owner and user 1234 may read and write, and nobody else anything.
    let entries = [
        (1_u16, 6_u16, u32::MAX),
        (2, 6, 1234),
        (4, 0, u32::MAX),
        (16, 6, u32::MAX),
        (32, 0, u32::MAX),
    ];
    let entries = entries.map(|(tag, rights, id)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    let acl = [2_u32.to_le_bytes().to_vec(), entries.concat()].concat();
    let attributes = [("system.posix_acl_access", acl), ("user.origin", b"here".to_vec())];

    let world = calling([patch("shared", "old", "new")]);
    world.write("shared", "old");
    let path = world.workspace.join("shared");
    if attributes
        .iter()
        .any(|(name, value)| setxattr(&path, *name, value, XattrFlags::empty()).is_err())
    {
        return skip("ACLs, which this file system does not have");
    }
    world.results();
    assert_eq!(world.read("shared"), "new");
    for (name, value) in attributes {
        let mut kept = vec![0; value.len()];
        assert_eq!((getxattr(&path, name, kept.as_mut_slice()), kept), (Ok(value.len()), value));
    }
}

#[test]
fn progress_bars_crowd_out_no_warning() {
    let bar = r"seq 20000 | tr '\n' '\r'; echo";
    let world = World::scripted(vec![sh(&format!("{bar}; echo careful >&2; {bar}"))]);
    assert_eq!(world.results(), ["20000\ncareful\n20000\n[exit status 0]"]);
}

#[test]
fn a_whole_number_may_have_a_point() {
    let world = calling(
        [json!(1.0), json!("1.0")]
            .map(|it| ("read_file", json!({ "path": "a", "offset": 2.0, "limit": it }))),
    );
    world.write("a", "one\ntwo\n");
    assert_eq!(world.results(), ["2|two\n"; 2]);
}
