//! Temp folders and private homes go by themselves, and nothing else does.

use serde_json::json;

use crate::gateway::obey;
use crate::support::*;

const FILL: &str = "$ echo result > kept; head -c 2000000 /dev/zero | tee $TMPDIR/junk > ~/junk";

fn junk(world: &World) -> usize {
    files_in(&world.home).iter().filter(|it| it.ends_with("junk")).count()
}

#[test]
fn a_server_removes_them_after_their_time_but_not_from_under_a_run() {
    let world = World::new(Provider::new(obey));
    world.configure("scratch.keep_seconds = 1");
    let server = world.serve();
    let working = server.submit_in(
        &world,
        &format!("{FILL}; {}; wc -c < ~/junk; wc -c < $TMPDIR/junk", gated("gate")),
    );
    world.wait_for("gate.reached");
    // One shares its home, and one has its own.
    let finished = [server.submit_in(&world, FILL), server.submit(json!({ "prompt": FILL }))];
    let workspaces =
        finished.each_ref().map(|run| server.wait(run)["workspace"].as_str().unwrap().to_owned());
    wait_until("only those of the run at work are left", || {
        let listed = |name| world.home.join(name).read_dir().unwrap().count();
        (listed("runs"), listed("homes")) == (1, 1)
    });
    world.write("gate", "");
    assert_has(server.wait(&working)["answer"].as_str().unwrap(), &["2000000\n2000000"]);

    assert!(workspaces.iter().all(|it| std::path::Path::new(it).join("kept").exists()));
    server.post(
        &format!("{}/messages", finished[1]),
        json!({ "prompt": "$ cat kept; touch $TMPDIR/new ~/new" }),
    );
    assert_has(server.wait(&finished[1])["answer"].as_str().unwrap(), &["result\n[exit status 0]"]);
}

#[test]
fn gc_shows_what_is_over_the_quota_and_removes_the_oldest() {
    let world = World::new(Provider::new(obey));
    let runs = [(); 3].map(|()| world.json(&["run", FILL])["id"].as_str().unwrap().to_owned());
    assert_eq!((world.json(&["gc"])["removed"].clone(), junk(&world)), (json!([]), 4));

    world.configure("scratch.quota_mib = 7");
    assert_has(
        &world.kiroku(&["gc", "--dry-run"]).exits(0).stdout,
        &[&runs[0], "would remove 1 folder"],
    );
    assert_eq!(junk(&world), 4);
    assert_has(&world.kiroku(&["gc"]).exits(0).stdout, &[&runs[0], "removed 1 folder"]);
    assert_eq!(junk(&world), 3);
    world.audit();
}

on_each_executor!(a_command_in_the_background_keeps_its_folder_and_a_later_turn_gets_a_new_one);
fn a_command_in_the_background_keeps_its_folder_and_a_later_turn_gets_a_new_one(on: On) {
    let background = call("terminal", json!({ "command": "sleep 600", "background": true }));
    let world =
        on.scripted(vec![background, say("done"), sh("touch \"${TMPDIR:-/tmp}/new\" ~/new")]);
    let settings = world.home.join("config.toml");
    std::fs::write(
        &settings,
        format!("scratch.keep_seconds = 0\n{}", std::fs::read_to_string(&settings).unwrap()),
    )
    .unwrap();
    world.kiroku(&["run", "go"]).exits(0);
    assert_eq!(world.json(&["gc"])["removed"], json!([]));
    world.kiroku(&["cancel", "last"]).exits(0);
    world.kiroku(&["gc"]).exits(0);
    assert_eq!(world.home.join("runs").read_dir().into_iter().flatten().count(), 0);
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_has(world.provider.results().last().unwrap(), &["[exit status 0]"]);
}

#[test]
fn a_host_is_cleared_once_the_workspace_has_been_brought_here() {
    let mut world = On::Ssh.host(World::new(Provider::new(obey)));
    world.reconfigure("workdir", "");
    let id = world.json(&["run", "$ echo result > kept; echo junk > $TMPDIR/junk"])["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let (far, near) =
        (world.sshd().home.join("kiroku-workspaces"), world.home.join("workspaces").join(&id));
    let strangers = far.join("0194a000-0000-7000-8000-000000000000/file");
    world.write(&strangers, "of another log");
    world.write(far.join(&id).join("later"), "by hand");
    assert_eq!(world.json(&["gc"])["removed"], json!([]));

    world.configure("scratch.keep_seconds = 0");
    assert_has(
        &world.kiroku(&["gc", "--dry-run"]).stdout,
        &[&format!("far:kiroku-workspaces/{id}")],
    );
    assert!(!near.exists());
    world.kiroku(&["gc"]).exits(0);
    assert_eq!(
        [world.read(near.join("kept")), world.read(near.join("later"))],
        ["result\n", "by hand"]
    );
    let left = files_in(&world.sshd().home).into_iter().filter(|it| !it.ends_with("swept"));
    assert_eq!(left.collect::<Vec<_>>(), [strangers]);

    world.configure("");
    let answer = world.json(&["run", "--continue", &id, "$ cat kept"])["answer"].clone();
    assert_has(answer.as_str().unwrap(), &["result\n[exit status 0]"]);
    world.kiroku(&["forget", &id, "--yes"]).exits(0);
    assert!(!near.exists() && !far.join(&id).exists());
}

#[test]
fn a_workspace_that_cannot_be_copied_whole_stays_on_its_host() {
    let mut world = On::Ssh.host(World::new(Provider::new(obey)));
    world.reconfigure("workdir", "");
    let run = world.json(&["run", "$ head -c 3000000 /dev/urandom > large"]);
    world.configure("scratch.keep_seconds = 0\nsnapshots.max_workspace_mib = 1");
    assert_has(&world.kiroku(&["gc"]).exits(1).stderr, &["kiroku-workspaces", "stays"]);
    assert!(std::path::Path::new(run["workspace"].as_str().unwrap()).join("large").exists());
}
