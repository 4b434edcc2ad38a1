//! Workspaces that are too large, a store that is full, and snapshots that are old.

use super::{changes, noise};
use crate::queue::obedient;
use crate::support::*;

fn stored_bytes(world: &World) -> i64 {
    let blobs = rusqlite::Connection::open(world.home.join("kiroku.db-files")).unwrap();
    blobs.query_row("SELECT sum(length(body)) FROM blobs", [], |row| row.get(0)).unwrap()
}

#[test]
fn what_a_limit_leaves_out_is_told_once_and_never_fails_the_run() {
    for (setting, gap) in [
        ("max_files = 20", "many/ (the workspace is over `snapshots.max_files`"),
        ("max_files = 2", "all files (the workspace is over `snapshots.max_files`"),
        ("max_file_mib = 1", "large (over `snapshots.max_file_mib`)"),
        ("max_workspace_mib = 1", "large (the workspace is over"),
        ("quota_mib = 1", "large (the snapshots have filled `snapshots.quota_mib`)"),
    ] {
        let world = World::scripted(vec![sh("echo second > small"), sh("true")]);
        world.configure(&format!("snapshots.{setting}"));
        (0..30).for_each(|it| world.write(format!("many/{it}"), ""));
        world.write("large", noise(0, 2 << 20));
        world.write("small", "first");
        assert_has(&world.kiroku(&["run", "go"]).exits(0).stderr, &[gap]);
        let results = world.provider.results();
        assert!(results[0].contains(gap) && !results[1].contains(gap), "{results:?}");
        world.kiroku(&["undo", "last"]).exits(0);
        assert_eq!(world.read("small"), if gap.starts_with("all") { "second\n" } else { "first" });
        assert!(world.has("large") && world.has("many/29"));
    }
}

#[test]
fn a_store_that_cannot_be_opened_fails_no_run() {
    let world = obedient();
    world.write(
        world.home.join("kiroku.db-files"),
        "no database, and long enough for SQLite to say so. ".repeat(20),
    );
    assert_has(&world.kiroku(&["run", "touch f"]).exits(0).stderr, &["Not captured", "all files"]);
    assert!(world.has("f"));
}

#[test]
fn runs_on_the_same_files_share_their_blobs_and_old_ones_make_room() {
    let world = obedient();
    (0..200).for_each(|it| world.write(format!("d/{it}"), noise(it, 5000)));
    world.write("old", noise(999, 1 << 20));
    let old = world.json(&["run", "rm old"])["id"].as_str().unwrap().to_owned();
    let before = stored_bytes(&world);
    (0..3).for_each(|_| drop(world.kiroku(&["run", "true"]).exits(0)));
    assert_eq!(stored_bytes(&world), before);

    let blobs = rusqlite::Connection::open(world.home.join("kiroku.db-files")).unwrap();
    blobs.execute_batch(&format!("UPDATE blob_roots SET time = 0 WHERE owner = '{old}'; UPDATE blob_totals SET swept_at = 0")).unwrap();
    world.kiroku(&["run", "rm d/7"]).exits(0);
    assert!(stored_bytes(&world) < before - 1_000_000);
    assert_eq!(changes(&world.json(&["changes", &old])), ["deleted old"]);
    assert_has(
        &world.kiroku(&["undo", &old]).exits(2).stderr,
        &["no longer kept", "snapshots.keep_days"],
    );
    world.kiroku(&["undo", "last"]).exits(0);

    world.configure("snapshots.quota_mib = 1");
    blobs.execute_batch("UPDATE blob_roots SET time = time - 7200000; UPDATE blob_totals SET swept_at = swept_at - 120000").unwrap();
    std::fs::remove_dir_all(world.workspace.join("d")).unwrap();
    world.kiroku(&["run", "true"]).exits(0);
    assert!(stored_bytes(&world) < 1000);
}

#[test]
fn a_backup_has_the_snapshots() {
    let mut world = obedient();
    world.write("f", "first");
    world.kiroku(&["run", "rm f"]).exits(0);
    let restored = world.root.path().join("restored");
    world.write(restored.join("config.toml"), "");
    world.kiroku(&["backup", restored.join("kiroku.db").to_str().unwrap()]).exits(0);
    std::fs::remove_dir_all(&world.home).unwrap();
    world.home = restored;
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!(world.read("f"), "first");
    assert!(!world.has_row("SELECT 1 FROM sqlite_schema WHERE name = 'blobs'"));
}
