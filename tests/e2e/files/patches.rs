//! A run's changes on their way into another copy of its project.

use super::picture;
use crate::support::*;

fn shell(world: &World, script: &str) {
    Process::start(world.command("sh").args(["-ec", script])).wait().exits(0);
}

#[test]
fn git_applies_the_patch_of_a_run_in_a_subfolder_that_changes_what_paths_are() {
    let world = World::scripted(vec![sh(
        "echo b >> text; rm link file; echo c > link; mkdir file; echo d > file/inner",
    )]);
    shell(
        &world,
        "git init -q; mkdir src; echo a > src/text; echo a > src/file; ln -s text src/link; cp -a . ../before",
    );
    world.kiroku(&["run", "go", "--workspace", "src"]).exits(0);
    world.write("../patch", world.kiroku(&["changes", "last", "--patch"]).exits(0).stdout);
    shell(&world, "cd ../before/src; git apply ../../patch");
    assert_eq!(
        picture(&world.workspace.join("../before/src")),
        picture(&world.workspace.join("src"))
    );
}

#[test]
fn a_download_into_another_project_is_refused() {
    let world = World::scripted(vec![sh("echo new > new")]);
    shell(&world, "git init -q ../other; echo a > a; echo b > b");
    world.kiroku(&["run", "go", "--attach", "."]).exits(0);
    assert_has(
        &world.kiroku(&["download", "last", "-o", "../other"]).exits(1).stderr,
        &["is another project"],
    );
    assert!(!world.has("../other/a") && !world.has("../other/new"));
}
