//! Firing on real clocks. A year of it is simulated beside the calendar's code.

use serde_json::json;

use super::*;
use crate::cluster::{node, on_postgres};
use crate::workflows::HOSTILE;

#[test]
fn three_nodes_fire_each_instant_once_though_one_is_killed() {
    let (world, _postgres) = on_postgres();
    let [killed, _second, _third] =
        ["a", "b", "c"].map(|name| node(&world, name, "")).map(Server::once_listening);
    let schedule = add_command(
        &world,
        "every 1s",
        "echo ran >> ran",
        &["--overlap", "allow", "--missed", "all", "--times", "10"],
    );
    wait_until("some have run", || count(&world, "status", "completed") >= 3);
    killed.process.kill();
    wait_until("all have run", || count(&world, "status", "completed") == 10);
    assert_each_second_once(&schedule, &history(&world));
    assert_eq!((count(&world, "fate", "started"), world.read("ran").lines().count()), (10, 10));
    assert_eq!(world.json(&["list", "--all"]).as_array().unwrap().len(), 20);
    assert_eq!(world.json(&["cron", "show", "job"])["status"], "done");
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn firings_that_fall_in_downtime_are_made_up_for_or_recorded_as_missed() {
    for policy in ["latest", "all"] {
        let world = World::scripted(vec![]);
        let schedule =
            add(&world, "every 1s", &["--prompt", "Hello", "--missed", policy, "--times", "3"]);
        outwait(&schedule, 4000);
        let _server = world.serve();
        wait_until("all have run", || count(&world, "status", "completed") == 3);
        let history = history(&world);
        assert_each_second_once(&schedule, &history);
        match policy {
            "latest" => assert!(
                history[0]["fate"] == "missed"
                    && history[0]["count"].as_u64() >= Some(3)
                    && history[1]["fate"] == "started"
            ),
            _ => assert!(history.iter().take(3).all(|it| it["fate"] == "started")),
        }
    }
}

#[test]
fn a_firing_that_is_too_late_starts_nothing_and_is_reported() {
    let world = World::scripted(vec![]);
    outwait(
        &add(&world, "in 1s", &["--prompt", "Hello", "--max-late", "1s", "--deliver", "out.md"]),
        2000,
    );
    let _server = world.serve();
    wait_until("it is reported", || {
        history(&world).first().is_some_and(|it| it["deliveries"][0]["status"] == "sent")
    });
    assert_has(&world.read("out.md"), &["## job missed", "1 firing could not start in time"]);
    assert_has(&world.kiroku(&["cron", "history"]).exits(0).stdout, &["missed", "sent"]);
    assert_eq!(world.json(&["list"]), json!([]));
}

#[test]
fn a_slow_job_is_not_started_again_by_either_of_two_servers_and_holds_up_no_other() {
    let world = World::scripted(vec![]);
    let _servers = [world.serve(), world.serve()];
    let schedule =
        add_command(&world, "every 1s", &format!("echo ran >> ran; {}", gated("gate")), &[]);
    world.wait_for("gate.reached");
    world.json(&["cron", "add", "in 1s", "--prompt", "Hello", "--name", "other"]);
    wait_until("the other has run", || {
        world.json(&["cron", "show", "other"])["last"]["status"] == "completed"
    });
    wait_until("some are skipped", || count(&world, "fate", "skipped") >= 2);
    assert_has(&world.kiroku(&["cron", "run", "job"]).exits(1).stderr, &["has not finished"]);
    world.json(&["cron", "pause", "job"]);
    assert_each_second_once(&schedule, &history(&world));
    assert_eq!((count(&world, "fate", "started"), world.read("ran").as_str()), (1, "ran\n"));
}

#[test]
fn firings_queue_behind_a_slow_job_and_go_on_in_order() {
    let world = World::scripted(vec![]);
    let _server = world.serve();
    add_command(
        &world,
        "every 1s",
        &format!("mkdir alone || exit; {}; rmdir alone", gated("gate")),
        &["--overlap", "queue", "--times", "3"],
    );
    wait_until("some wait", || count(&world, "fate", "queued") >= 2);
    let times = |fate: &str| {
        history(&world)
            .into_iter()
            .filter(|it| it["fate"] == fate)
            .map(|it| it["due_at"].clone())
            .collect::<Vec<_>>()
    };
    let waiting = times("queued");
    world.write("gate", "");
    wait_until("all have run", || count(&world, "status", "completed") == 3);
    assert_eq!(times("started")[1..], waiting[..2]);
}

#[test]
fn a_firing_replaces_a_run_only_once_that_has_stopped() {
    let world = World::scripted(vec![]);
    let _server = world.serve();
    add_command(
        &world,
        "every 2s",
        "flock -n -E 9 lock sh -c 'echo ran >> ran; sleep 600'; [ $? != 9 ] || touch overlapped",
        &["--overlap", "replace"],
    );
    wait_until("two have been replaced in their work", || world.read("ran").lines().count() >= 3);
    world.json(&["cron", "rm", "job"]);
    assert!(count(&world, "status", "cancelled") >= 2 && !world.has("overlapped"));
}

#[test]
fn a_check_skips_the_model_or_briefs_it_and_a_job_sees_its_last_result() {
    let world = World::new(Provider::new(|request| {
        say(["first result", "[SILENT]", "third"][request.number])
    }));
    add(
        &world,
        FAR_OFF,
        &[
            "--prompt",
            "Look at {{ this }}",
            "--check",
            "test -e news && cat news",
            "--with-previous",
            "--deliver",
            "out.md",
        ],
    );
    let run = || world.json(&["cron", "run", "job"]);
    assert_eq!(
        (&run()["status"], world.provider.count(), world.has("out.md")),
        (&json!("completed"), 0, false)
    );

    world.write("news", HOSTILE);
    (0..3).for_each(|_| drop(run()));
    let prompts: Vec<_> =
        world.provider.requests().iter().map(|it| it.texts("user").remove(0)).collect();
    assert_eq!(
        prompts[0],
        format!("Look at {{{{ this }}}}\n\nThe check before this run printed:\n{HOSTILE}")
    );
    assert_has(&prompts[2], &["The last result of this job was:\nfirst result"]);
    assert_eq!(
        history(&world).iter().map(|it| it["silent"].clone()).collect::<Vec<_>>(),
        [true, false, true, false]
    );
    assert_eq!(world.read("out.md").matches("## job completed").count(), 2);

    std::fs::remove_file(world.workspace.join("news")).unwrap();
    std::fs::create_dir(world.workspace.join("news")).unwrap();
    world.kiroku(&["cron", "run", "job"]).exits(1);
    assert_has(&world.read("out.md"), &["## job failed", "step check failed", "Is a directory"]);
}

#[test]
fn a_workflow_has_its_inputs_and_last_result_behind_a_check_too() {
    let world = World::scripted(vec![]);
    world.write("job.yaml", "inputs: { by: }\nsteps: { add: { shell: 'echo $((N + BY))', env: { N: '{{ previous or 0 }}', BY: '{{ inputs.by }}' } } }");
    add(&world, FAR_OFF, &["--workflow", "job.yaml", "--input", "by=5", "--check", "true"]);
    world.write("job.yaml", "");
    assert_eq!(
        [(); 2].map(|()| world.json(&["cron", "run", "job"])["answer"].clone()),
        ["5", "10"]
    );
}

#[test]
fn a_job_has_its_own_model_and_budget() {
    let world = World::scripted(vec![sh("echo 1")]);
    world.configure(&format!(
        "model = 'main'\n{}models.cheap.price = {{ input = 1, output = 1 }}",
        world.provider.model("cheap", Api::Chat)
    ));
    add(
        &world,
        FAR_OFF,
        &["--prompt", "Count", "--model", "cheap", "--max-steps", "1", "--max-cost", "5"],
    );
    assert_eq!(
        world.kiroku(&["cron", "run", "job", "--json"]).exits(4).json()["stop_reason"],
        "out_of_steps"
    );
    assert_eq!(world.provider.models(), ["cheap"; 2]);
    add(
        &world,
        FAR_OFF,
        &["--prompt", "Count", "--model", "cheap", "--max-cost", "0.0001", "--replace"],
    );
    assert_eq!(
        world.kiroku(&["cron", "run", "job", "--json"]).exits(4).json()["stop_reason"],
        "out_of_money"
    );
}
