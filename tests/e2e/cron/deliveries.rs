//! The outbox.

use serde_json::json;

use super::*;
use crate::workflows::HOSTILE;

fn signing(provider: Provider) -> World {
    let world = World::new(provider);
    world.write(world.home.join(".env"), format!("KIROKU_WEBHOOK_SECRET={WEBHOOK_SECRET}"));
    world
}

fn delivery(world: &World) -> Value {
    history(world).last().map(|it| it["deliveries"][0].clone()).unwrap_or_default()
}

#[test]
fn a_webhook_passes_the_standard_librarys_check_of_its_signature() {
    let (world, receiver) =
        (signing(Provider::new(|_| say(HOSTILE))), Receiver::new(|_| Some(200)));
    add(&world, FAR_OFF, &["--prompt", "Hello", "--deliver", &receiver.url]);
    let run = world.json(&["cron", "run", "job"]);
    let hook = receiver.wait_for(1).remove(0);
    assert_eq!(
        (&hook.json()["type"], &hook.json()["data"]["text"], &hook.json()["data"]["run"]),
        (&json!("run.completed"), &json!(HOSTILE), &run["id"])
    );
    let verifies = |body: &str| {
        let script = "import json, sys, standardwebhooks as s; s.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))";
        Process::start(world.command(&python()).args([
            "-c",
            script,
            WEBHOOK_SECRET,
            body,
            &json!(hook.headers).to_string(),
        ]))
        .wait()
    };
    verifies(&hook.body).exits(0);
    assert_has(
        &verifies(&hook.body.replace("job", "bob")).exits(1).stderr,
        &["No matching signature"],
    );
}

#[test]
fn a_model_that_is_down_is_reported_without_one() {
    let (world, receiver) =
        (signing(Provider::new(|_| error(503, "overloaded"))), Receiver::new(|_| Some(200)));
    world.configure("retry.outage_seconds = 1");
    let _server = world.serve();
    add(&world, "in 1s", &["--prompt", "Hello", "--deliver", &receiver.url]);
    wait_until("it is sent", || delivery(&world)["status"] == "sent");
    assert_eq!(
        (&history(&world)[0]["status"], &receiver.hooks()[0].json()["type"]),
        (&json!("failed"), &json!("run.failed"))
    );
    assert_has(&receiver.hooks()[0].body, &["overloaded"]);
    assert_has(&world.kiroku(&["doctor"]).stdout, &["has failed; see `kiroku cron history job`"]);
}

#[test]
fn a_good_run_whose_delivery_fails_shows_both_and_one_bad_destination_holds_up_no_other() {
    let (world, down, gone) = (
        signing(Provider::scripted(vec![])),
        Receiver::new(|_| Some(502)),
        Receiver::new(|_| Some(410)),
    );
    let _server = world.serve();
    add(
        &world,
        "in 1s",
        &[
            "--prompt",
            "Hello",
            "--deliver",
            &down.url,
            "--deliver",
            &gone.url,
            "--deliver",
            "out.md",
        ],
    );
    let hooks = down.wait_for(2);
    assert_eq!(hooks[0].headers["webhook-id"], hooks[1].headers["webhook-id"]);
    wait_until("each has its status", || {
        history(&world)[0]["deliveries"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["status"].clone())
            .eq(["retrying", "failed", "sent"])
    });
    assert_has(&world.kiroku(&["cron", "history", "job"]).stdout, &["completed  failed", "502"]);
    assert_eq!((gone.hooks().len(), world.provider.count()), (1, 1));
}

#[test]
fn a_send_that_a_crash_cuts_off_is_made_again_under_its_id_and_a_sent_one_never() {
    let (world, receiver) = (
        signing(Provider::scripted(vec![])),
        Receiver::new(|number| Some(200).filter(|_| number > 0)),
    );
    let server = world.serve();
    add(&world, "in 1s", &["--prompt", "Hello", "--deliver", &receiver.url]);
    receiver.wait_for(1);
    server.process.kill();
    world.sql("DELETE FROM timers");
    world.json(&["rebuild"]);
    let server = world.serve();
    wait_until("it is sent", || delivery(&world)["status"] == "sent");
    server.process.kill();

    world.json(&["rebuild"]);
    let _server = world.serve();
    world.json(&["cron", "run", "job"]);
    let ids: Vec<_> =
        receiver.wait_for(3).iter().map(|it| it.headers["webhook-id"].clone()).collect();
    assert!(ids.len() == 3 && ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn a_file_gets_a_notice_once_though_the_record_of_that_is_lost() {
    let world = World::scripted(vec![]);
    add(&world, FAR_OFF, &["--prompt", "Hello", "--deliver", "out.md"]);
    world.json(&["cron", "run", "job"]);
    // As if the process had died between the write and its record.
    world.sql(
        "DELETE FROM events WHERE kind = 'delivery.sent';
         UPDATE streams SET version = 2, hash = (SELECT hash FROM events WHERE kind = 'delivery.attempted') WHERE stream LIKE 'delivery:%'",
    );
    world.json(&["rebuild"]);
    let _server = world.serve();
    wait_until("it is sent", || delivery(&world)["status"] == "sent");
    assert_eq!(
        (&delivery(&world)["attempts"], world.read("out.md").matches("done").count()),
        (&json!(2), 1)
    );
}

#[test]
fn a_link_that_a_job_puts_in_the_files_place_is_not_followed() {
    let world = World::scripted(vec![]);
    let outside = world.user.join(".profile");
    add_command(
        &world,
        FAR_OFF,
        &format!("ln -s '{}' out.md; echo text", outside.display()),
        &["--deliver", "out.md"],
    );
    assert_has(
        &world.kiroku(&["cron", "run", "job"]).exits(0).stderr,
        &["a link has taken its place"],
    );
    assert!(!outside.exists());
}

#[test]
fn a_job_that_waits_for_a_person_says_so_and_a_retry_delivers_too() {
    let world = World::scripted(vec![]);
    world.configure("approvals.ask = ['test -e*']");
    let _server = world.serve();
    add_command(&world, "in 1s", "test -e mended && echo fine", &["--deliver", "out.md"]);
    let answer = |verb: &str, notices: usize| {
        wait_until("it says that it waits", || {
            world.read("out.md").matches("`kiroku approve ").count() == notices
        });
        world.json(&[
            verb,
            world
                .read("out.md")
                .rsplit("`kiroku approve ")
                .next()
                .unwrap()
                .split('`')
                .next()
                .unwrap(),
        ]);
    };
    answer("deny", 1);
    wait_until("it says that it has failed", || {
        world.read("out.md").contains("step only was denied")
    });
    world.write("mended", "");
    world.kiroku(&["workflow", "retry", "last"]).exits(3);
    answer("approve", 2);
    wait_until("it has the result", || world.read("out.md").contains("\n\nfine\n\n"));
}

#[test]
fn a_failure_has_the_end_of_the_output_and_a_link() {
    let world = World::scripted(vec![]);
    add_command(&world, FAR_OFF, "seq 5000; echo broken >&2; false", &["--deliver", "out.md"]);
    world.kiroku(&["cron", "run", "job"]).exits(1);
    assert_has(
        &world.read("out.md"),
        &["exit status 1: broken", "4999\n5000\n```", "See `kiroku show"],
    );
    assert!(!world.read("out.md").contains("\n4000\n"));

    for (settings, url) in [
        ("", None),
        ("server.url = 'https://kiroku.example.com'", Some("https://kiroku.example.com")),
    ] {
        world.configure(settings);
        let server = world.serve();
        let run = server.post("/v1/schedules/job/run", serde_json::json!({})).is(200)["id"].clone();
        let link = format!("See {}/#/runs/{}\n", url.unwrap_or(&server.url), run.as_str().unwrap());
        wait_until("it has the link", || world.read("out.md").contains(&link));
    }
}

#[test]
fn any_run_can_have_its_result_delivered() {
    let world = World::scripted(vec![say("From a prompt.")]);
    world.write(
        "flow.yaml",
        "steps: { gate: { approve: Well }, a: { needs: gate, shell: echo From a workflow. } }",
    );
    world.json(&["run", "Hello", "--deliver", "out.md"]);
    world.kiroku(&["workflow", "run", "flow.yaml", "--deliver", "out.md"]).exits(3);
    world.json(&["approve", "last"]);
    world.json(&["resume", "last"]);
    assert_has(&world.read("out.md"), &["From a prompt.", "It waits for you", "From a workflow."]);
    world.json(&["submit", "Hello", "--deliver", "out.md"]);
    let token = world.json(&["tokens", "create", "ci", "--role", "submit"]);
    let server = world.serve();
    wait_until("it has come", || world.read("out.md").matches("From a prompt.").count() == 2);
    let request = server
        .request(reqwest::Method::POST, "/v1/runs")
        .bearer_auth(token["token"].as_str().unwrap());
    send(request.body(r#"{"prompt": "Hello", "deliver": ["https://example.invalid"]}"#)).is(403);
}
