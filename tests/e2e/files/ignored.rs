//! What calls do with ignored files, which no snapshot has.

use crate::secrets::KEY;
use crate::support::*;

fn with_a_key(replies: Vec<Reply>) -> World {
    let world = World::scripted(replies);
    world.write(".gitignore", ".env\ndata/\n");
    world.write(".env", format!("API_KEY={KEY}\n"));
    world.write("data/only", "copy");
    world
}

#[test]
fn a_secret_stays_masked_when_the_file_that_named_it_is_gone() {
    let world = with_a_key(vec![sh("cat .e* > copy; rm .e*")]);
    world.results();
    let patch = world.kiroku(&["changes", "last", "--patch"]).exits(0);
    assert_has(&patch.stdout, &["+API_KEY=[masked-secret:API_KEY]"]);
    assert_has(&patch.stderr, &["copy is masked"]);
}

#[test]
fn an_undo_leaves_what_was_moved_out_of_an_ignored_path() {
    let world = with_a_key(vec![sh("mv .env saved; mv data kept; touch new")]);
    assert!(!world.kiroku(&["run", "go"]).exits(0).stderr.contains("Deleted"));
    assert_has(&world.kiroku(&["undo", "last"]).exits(1).stderr, &["left saved", "only copy"]);
    assert_eq!(["saved", "kept/only", "new"].map(|it| world.has(it)), [true, true, false]);
}

#[test]
fn the_user_hears_of_a_write_to_an_ignored_env_file() {
    let output = with_a_key(vec![sh("echo oops > .env")]).kiroku(&["run", "go"]).exits(0);
    assert_has(&output.stderr, &["Changed, and in no snapshot, so no undo brings them back: .env"]);
}
