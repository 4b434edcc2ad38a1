//! `kill -9` during a snapshot, a call or an undo.

use super::{changes, noise, picture};
use crate::queue::obedient;
use crate::support::*;

fn crowded() -> World {
    let world = obedient();
    (0..1500).for_each(|it| {
        world.write(format!("d{}/f{it}", it % 30), noise(it, if it < 40 { 1 << 20 } else { 50 }))
    });
    world
}

fn has_blobs_and_no_root(world: &World) -> bool {
    let path = world.home.join("kiroku.db-files");
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
    let select = "SELECT 1 FROM blob_writers";
    rusqlite::Connection::open_with_flags(path, flags)
        .is_ok_and(|it| it.query_row(select, [], |_| Ok(())).is_ok())
}

#[test]
fn a_kill_during_a_snapshot_and_during_an_undo_loses_nothing() {
    let world = crowded();
    let first = picture(&world.workspace);
    let run = world.spawn(&["run", "find . -type f -exec mv {} {}.moved \\;; echo ran >> count"]);
    wait_until("the first snapshot is under way", || has_blobs_and_no_root(&world));
    run.kill();
    world.kiroku(&["resume"]).exits(0);
    assert_eq!((world.read("count").as_str(), world.provider.count()), ("ran\n", 2));
    assert_eq!(changes(&world.json(&["changes", "last"])).len(), 3001);

    for reached in ["count", "d0/f0", "d2/f2"] {
        let undo = world.spawn(&["undo", "last"]);
        wait_until("the undo is under way", || world.has(reached) == (reached != "count"));
        undo.kill();
    }
    world.kiroku(&["undo", "last"]).exits(0);
    assert!(picture(&world.workspace) == first);
    assert_eq!(changes(&world.json(&["changes", "last"])), [""; 0]);
    world.audit();
}

#[test]
fn a_call_that_outlives_kiroku_keeps_the_snapshot_from_before_it() {
    let world = obedient();
    [(".gitignore", "gate*"), ("f", "first")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    let run = world.spawn(&["run", &format!("echo second > f; {}; echo new > g", gated("gate"))]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    world.wait_for("g");
    world.kiroku(&["resume"]).exits(0);
    assert_has(
        &world.kiroku(&["changes", "last"]).stdout,
        &["modified f  (uncertain: Kiroku was not running"],
    );
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!([world.read("f"), world.read("g")], ["first", ""]);
}
