//! Distilling a schedule's runs into a workflow.

use serde_json::{Value, json};

use crate::support::*;

/// As a model would write them for that day.
fn commands(day: &str) -> [String; 5] {
    [
        "mkdir -p out".to_owned(),
        "tail -n +2 sales.csv | sort > out/sorted.csv".to_owned(),
        format!(
            "awk -F, '{{ sum += $2 }} END {{ print \"{day}\", sum }}' out/sorted.csv > out/total-{day}.txt"
        ),
        format!("echo {day} >> ledger"),
        "grep -c ERROR out/sorted.csv".to_owned(),
    ]
}

/// Its answer is the second of these for the second run, and so on.
fn nightly(answers: [&'static str; 3]) -> World {
    let world = World::new(Provider::new(move |request| {
        let prompt = request.texts("user").remove(0);
        let day = prompt.split("due at ").nth(1).and_then(|it| it.get(..10));
        match (day, request.step()) {
            (None, _) => say(&format!("the agent was told: {prompt}")),
            (Some(day), step @ ..5) => sh(&commands(day)[step]),
            (Some(day), _) => {
                say(&answers[day.get(9..).unwrap().parse::<usize>().unwrap() % 3]
                    .replace("DAY", day))
            }
        }
    }));
    world.write("sales.csv", "item,amount\npear,2\napple,1\n");
    world.json(&[
        "cron",
        "add",
        "0 3 * * *",
        "--tz",
        "UTC",
        "--name",
        "job",
        "--prompt",
        "Sum the sales",
    ]);
    world.json(&["cron", "pause", "job"]);
    world
}

#[track_caller]
fn backfill(world: &World, from: &str, to: &str) -> Value {
    let fired = world.json(&["cron", "backfill", "job", "--from", from, "--to", to]);
    let _server = world.serve();
    let runs = fired.as_array().unwrap().iter().map(|it| it["run"].as_str().unwrap());
    let is_over = |run| !world.json(&["show", run])["stop_reason"].is_null();
    wait_until("they have ended", || runs.clone().all(is_over));
    world.json(&["show", fired[0]["run"].as_str().unwrap()])
}

fn distil_and_accept(world: &World) -> Value {
    let calls = world.provider.count();
    let proposal = world.json(&["cron", "distill", "job"]);
    assert_eq!(
        (world.provider.count(), &world.json(&["cron", "show", "job"])["prompt"]),
        (calls, &json!("Sum the sales"))
    );
    assert_has(
        &world.kiroku(&["proposals"]).stdout,
        &["the schedule job", "${DATE}", "would have saved"],
    );
    world.json(&["proposals", "accept", proposal["id"].as_str().unwrap()]);
    proposal
}

#[test]
fn five_commands_make_the_same_files_with_no_model_until_their_input_changes_shape() {
    let world = nightly(["Summed {{ for }} DAY"; 3]);
    backfill(&world, "2026-03-01", "2026-03-02");
    assert_has(&world.kiroku(&["cron", "distill", "job"]).stderr, &["2 good runs", "3 are needed"]);
    backfill(&world, "2026-03-03", "2026-03-03");
    let proposal = distil_and_accept(&world);
    assert_eq!(
        (&proposal["agent_steps"], &proposal["saving"]["model_calls"]),
        (&json!(0), &json!(18))
    );

    world.write("sales.csv", "\u{feff}item,amount\r\nplum,30\r\nfig,12\r\n");
    let (calls, run) = (world.provider.count(), backfill(&world, "2026-03-04", "2026-03-04"));
    assert_eq!(
        (&run["answer"], world.provider.count()),
        (&json!("Summed {{ for }} 2026-03-04"), calls),
        "{run:#}"
    );
    assert_eq!(world.read("out/total-2026-03-04.txt"), "2026-03-04 42\n");

    let run_for =
        |day: &str| world.json(&["cron", "run", "job", "--input", &format!("date={day}")]);
    world.write("sales.csv", "amount;item\n7;kiwi\n");
    assert_has(
        run_for("2026-03-05")["answer"].as_str().unwrap(),
        &[
            "the agent was told: Sum the sales",
            "item,amount",
            ": failed",
            "`mkdir -p out`: skipped",
        ],
    );
    // The last command no longer finds nothing.
    world.write("sales.csv", "item,amount\nERROR,1\n");
    assert_has(
        run_for("2026-03-06")["answer"].as_str().unwrap(),
        &["`echo 2026-03-06 >> ledger`: completed", "out/sorted.csv`: failed"],
    );
    assert_eq!(
        world.read("ledger").lines().map(|it| it.get(8..).unwrap()).collect::<Vec<_>>(),
        ["01", "02", "03", "04", "06"]
    );

    assert_eq!(world.json(&["cron", "distill", "job", "--undo"])["prompt"], "Sum the sales");
    world.audit();
}

#[test]
fn an_answer_that_varies_is_left_to_a_model() {
    let world = nightly(["Up", "Down", "Flat"]);
    backfill(&world, "2026-03-01", "2026-03-03");
    assert_eq!(distil_and_accept(&world)["agent_steps"], 1);
    let calls = world.provider.count();
    assert_has(
        world.json(&["cron", "run", "job"])["answer"].as_str().unwrap(),
        &["give the job's answer"],
    );
    assert_eq!(world.provider.count(), calls + 1);
}

#[test]
fn runs_that_differ_are_refused() {
    let replies = ["ls", "ls", "pwd"].into_iter().flat_map(|it| [sh(it), say("done")]);
    let replies = std::sync::Mutex::new(replies.collect::<std::collections::VecDeque<_>>());
    let world = World::new(Provider::new(move |_| replies.lock().unwrap().pop_front().unwrap()));
    world.json(&["cron", "add", "@yearly", "--name", "job", "--prompt", "Look"]);
    (0..3).for_each(|_| drop(world.json(&["cron", "run", "job"])));
    assert_has(
        &world.kiroku(&["cron", "distill", "job"]).exits(1).stderr,
        &["differ too much", "2 of 3", "`pwd`", "`ls`"],
    );
    assert_eq!(world.json(&["proposals"]), json!([]));
}

#[test]
fn what_the_model_has_copied_or_worked_out_is_not_repeated_on_other_data() {
    let sum = || sh("awk -F, '{ s += $2 } END { print s }' in.csv");
    let plans = [
        vec![sum(), sh("echo 12 >> ledger"), say("Done")],
        vec![
            sum(),
            call("write_file", json!({ "path": "total", "content": "Total: 12" })),
            say("Done"),
        ],
        vec![sh("cat in.csv"), say("They come to 12")],
        vec![
            call("read_file", json!({ "path": "in.csv" })),
            sh("touch seen"),
            say("They come to 12"),
        ],
    ];
    for plan in plans {
        let world = World::scripted(plan);
        world.write("in.csv", "a,5\nb,7\n");
        world.json(&["cron", "add", "@yearly", "--name", "job", "--prompt", "Sum"]);
        (0..3).for_each(|_| drop(world.json(&["cron", "run", "job"])));
        world.json(&[
            "proposals",
            "accept",
            world.json(&["cron", "distill", "job"])["id"].as_str().unwrap(),
        ]);
        let fallback = || {
            world.json(&["cron", "run", "job"])["workflow"]["steps"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()["status"]
                .clone()
        };
        assert_eq!(fallback(), "skipped");
        world.write("in.csv", "a,50\nb,70\n");
        assert_eq!(fallback(), "completed");
    }
}

#[test]
fn a_command_runs_as_it_did_for_the_agent_and_a_heading_must_be_the_same() {
    let world = World::scripted(vec![
        sh("mkdir -p out; cd out"),
        sh("grep ERROR ../in.csv > errors; echo end >> log"),
        call("read_file", json!({ "path": "../in.csv" })),
        sh("cd ..; cp in.csv copy"),
        say("Done"),
    ]);
    world.write("in.csv", "name,amount\na,5\n");
    world.json(&["cron", "add", "@yearly", "--name", "job", "--prompt", "Copy"]);
    (0..3).for_each(|_| drop(world.json(&["cron", "run", "job"])));
    world.json(&[
        "proposals",
        "accept",
        world.json(&["cron", "distill", "job"])["id"].as_str().unwrap(),
    ]);
    let calls = world.provider.count();
    world.json(&["cron", "run", "job"]);
    assert_eq!((world.read("out/log").lines().count(), world.provider.count()), (4, calls));
    world.write("in.csv", "name,amount_in_cents\na,500\n");
    world.json(&["cron", "run", "job"]);
    assert!(world.provider.count() > calls);
}
