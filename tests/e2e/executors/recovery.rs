//! Commands outlive Kiroku, and start at most once whatever becomes of their sandbox.

use serde_json::json;

use crate::support::*;

on_each_executor!(a_command_runs_once_and_is_collected_through_kills);
fn a_command_runs_once_and_is_collected_through_kills(on: On) {
    let command = format!(
        "echo x >> lines; echo before; {}; echo after; cd ..; touch work/over; exit 4",
        gated("gate")
    );
    let world = on.scripted(vec![sh(&command), sh("[ -d work ] && echo kept")]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    // It is reattached while it runs, and then collected after it has ended with nobody watching.
    let second = world.spawn(&["resume"]);
    second.wait_to_say("│ before");
    second.kill();
    world.write("gate", "");
    world.wait_for("over");
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(
        world.provider.results(),
        ["before\nafter\n[exit status 4]", "kept\n[exit status 0]"]
    );
    assert_eq!(world.read("lines"), "x\n");
    world.audit();
}

on_each_executor!(no_command_is_doubled_or_lost_wherever_the_kill_lands);
fn no_command_is_doubled_or_lost_wherever_the_kill_lands(on: On) {
    let world = on.scripted((0..12).map(|step| sh(&format!("echo {step} >> lines"))).collect());
    let (mut run, mut random) = (world.spawn(&["run", "go"]), fastrand::Rng::with_seed(7));
    for step in [0, 2, 4, 6, 8] {
        wait_until("it has got further", || {
            world.provider.count() > 0 && world.provider.last().step() >= step
        });
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..40)));
        drop(run);
        run = world.spawn(&["resume", "last"]);
    }
    run.wait().exits(0);
    assert_eq!(world.provider.results(), ["[exit status 0]"; 12]);
    assert_eq!(world.read("lines"), (0..12).map(|step| format!("{step}\n")).collect::<String>());
}

on_each_executor!(the_deadline_holds_while_kiroku_is_dead);
fn the_deadline_holds_while_kiroku_is_dead(on: On) {
    let world = on.scripted(vec![call(
        "terminal",
        json!({ "command": "sleep 600; touch late", "timeout": 5 }),
    )]);
    let run = world.spawn(&["run", "go"]);
    wait_until("the command runs", || !world.running("sleep 600").is_empty());
    run.kill();
    wait_until("the command is gone", || world.running("sleep 600").is_empty());
    world.kiroku(&["resume"]).exits(0);
    assert!(world.provider.results()[0].contains("Timed out") && !world.has("late"));
}

on_each_executor!(cancel_reaches_the_command_of_a_dead_process);
fn cancel_reaches_the_command_of_a_dead_process(on: On) {
    let world = on.scripted(vec![sh("sleep 600")]);
    let run = world.spawn(&["run", "go"]);
    wait_until("the command runs", || !world.running("sleep 600").is_empty());
    run.kill();
    assert_eq!(world.json(&["cancel", "last"])["status"], "cancelled");
    assert_eq!(world.running("sleep 600"), [""; 0]);
}

mod a_sandbox_that_vanishes_is_made_again_and_the_model_is_told {
    crate::support::on_each_executor!(vanish: docker Docker, ssh Ssh, modal Modal, daytona Daytona,
        #[ignore = "needs tests/run --full"] apptainer Apptainer);
}

/// Between two calls, in the middle of a command, and in the middle of one while Kiroku is dead.
fn vanish(on: On) {
    let once = |name: &str| sh(&format!("echo x >> {name}; sleep 600"));
    let replies = [
        sh("export KEPT=yes"),
        sh("echo $KEPT"),
        once("a"),
        call("read_file", json!({ "path": "a" })),
        once("b"),
        sh("true"),
        sh("true"),
    ];
    let (gate, opened) = std::sync::mpsc::channel();
    let opened = std::sync::Mutex::new(opened);
    let world = on.host(World::new(Provider::new(move |request| {
        if request.step() == 1 {
            opened.lock().unwrap().recv().unwrap()
        }
        replies.get(request.step()).cloned().unwrap_or_else(|| say("done"))
    })));
    let run = world.spawn(&["run", "go"]);
    wait_until("the first call is over", || world.provider.count() == 2);
    world.destroy_sandbox();
    gate.send(()).unwrap();
    world.wait_for("a");
    world.destroy_sandbox();
    world.wait_for("b");
    run.kill();
    world.destroy_sandbox();
    world.kiroku(&["resume"]).exits(0);

    let (results, told) = (world.provider.results(), "The sandbox was gone, and was made again");
    assert_has(&results[1], &[told, "Lost: background processes", "yes\n[exit status 0]"]);
    assert_has(&results[2], &["Outcome unknown"]);
    assert_has(&results[3], &[told, "1|x"]);
    assert_has(&results[4], &["Outcome unknown"]);
    assert_has(&results[5], &[told, "[exit status 0]"]);
    assert_eq!(
        (&*results[6], world.read("a") + &world.read("b")),
        ("[exit status 0]", "x\nx\n".to_owned())
    );
    world.audit();
}
