//! Blobs have raw bytes, and nothing else may.

use crate::queue::obedient;
use crate::support::*;

fn holds(folder: &std::path::Path, text: &str) -> bool {
    files_in(folder)
        .iter()
        .any(|it| memchr::memmem::find(&std::fs::read(it).unwrap(), text.as_bytes()).is_some())
}

#[test]
fn diffs_are_masked_and_an_undo_brings_the_secret_back() {
    let mut world = obedient();
    world.set("DEPLOY_KEY", "kirokus-own-secret");
    world.configure("secrets = ['DEPLOY_KEY']");
    let files = [
        (".gitignore", ".env"),
        (".env", "TOKEN=ignored-secret\n"),
        ("prod.env", "PASSWORD=tracked-secret\n"),
        ("config", "key kirokus-own-secret\n"),
    ];
    files.iter().for_each(|(path, text)| world.write(path, text));
    world.kiroku(&["run", "cat .env prod.env > copy; rm prod.env config"]).exits(0);
    let patch = world.kiroku(&["changes", "last", "--patch"]).exits(0).stdout;
    assert_has(&patch, &["+TOKEN=[", "-PASSWORD=[", "-key ["]);
    let bundle = world.kiroku(&["export", "last"]).exits(0).stdout;
    for shown in [
        patch,
        world.kiroku(&["events", "last", "--json"]).stdout,
        world.kiroku(&["show", "last", "--full"]).stdout,
    ] {
        assert!(!shown.replace("masked-secret", "").contains("-secret"), "{shown}");
    }
    assert!(!bundle.contains("\"blob\""));
    world.kiroku(&["undo", "last"]).exits(0);
    files.iter().for_each(|(path, text)| assert_eq!(world.read(path), *text));
}

#[test]
fn a_bundle_has_files_only_when_asked() {
    let world = obedient();
    world.kiroku(&["run", "echo content > f"]).exits(0);
    let bundle = world.user.join("bundle").display().to_string();
    world.kiroku(&["export", "last", "-o", &bundle]).exits(0);
    assert_has(&world.kiroku(&["changes", "--bundle", &bundle]).exits(0).stdout, &["added    f"]);
    assert_has(
        &world.kiroku(&["files", "last", "f", "--bundle", &bundle]).exits(2).stderr,
        &["export --files"],
    );
    world.kiroku(&["export", "last", "--files", "-o", &format!("{bundle}2")]).exits(0);
    std::fs::remove_file(world.home.join("kiroku.db-files")).unwrap();
    assert_eq!(
        world.kiroku(&["files", "last", "f", "--bundle", &format!("{bundle}2")]).exits(0).stdout,
        "content\n"
    );
}

#[test]
fn erasure_reaches_blobs_and_uploads_and_spares_what_others_share() {
    let world = obedient();
    [("shared", "common-marker"), ("name-marker", "content-marker")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    let erased = ["--attach", "--workspace"]
        .map(|flag| world.json(&["run", "rm n*", flag, "."])["id"].as_str().unwrap().to_owned());
    world.kiroku(&["run", "rm shared"]).exits(0);
    assert!(holds(&world.home, "content-marker"));
    erased.iter().for_each(|run| drop(world.kiroku(&["forget", run, "--yes"]).exits(0)));
    assert!(!holds(&world.home, "content-marker") && !holds(&world.home, "name-marker"));
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!(world.read("shared"), "common-marker");
    world.audit();
}

#[test]
fn a_home_folder_is_captured_and_attached_without_its_keys_or_kirokus_files() {
    let mut world = obedient();
    let home = world.workspace.join(".kiroku");
    std::fs::rename(&world.home, &home).unwrap();
    (world.home, world.user) = (home, world.workspace.clone());
    [(".ssh/id", "key-marker"), ("notes", "first")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    assert_has(
        &world.kiroku(&["run", "ls -A", "--attach", "."]).exits(0).stderr,
        &[".ssh is left out", "attached 1 file"],
    );
    world.kiroku(&["run", "echo second > notes"]).exits(0);
    assert_eq!(super::changes(&world.json(&["undo", "last"])), ["modified notes"]);
    assert!(!holds(&world.home, "key-marker"));
}

#[test]
fn a_file_of_secrets_in_an_attached_folder_is_named() {
    let world = obedient();
    ["api/.env", ".env.example"].iter().for_each(|path| world.write(path, "A=b\n"));
    let said = world.kiroku(&["run", "true", "--attach", "."]).exits(0).stderr;
    assert!(said.contains("api/.env is sent too") && !said.contains(".env.example"), "{said}");
}
