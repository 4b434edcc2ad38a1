//! Reviews.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

fn is_review(request: &Request) -> bool {
    request.texts("system")[0].starts_with("You review")
}

/// The conversation has a command fail and then work. Its review makes these calls.
fn studious(calls: Vec<Value>, may_answer: Arc<AtomicBool>) -> World {
    let world =
        World::new(Provider::new(move |request| match (is_review(request), request.step()) {
            (false, 0) => sh("no-such-jq"),
            (false, 1) => sh("echo it works now"),
            (false, _) => say("the answer"),
            (true, step) => {
                wait_until("the review may answer", || may_answer.load(Ordering::SeqCst));
                calls.get(step).map_or(say("reviewed\n**Opinion:** it was done"), |it| {
                    call(it[0].as_str().unwrap().to_owned().leak(), it[1].clone())
                })
            }
        }));
    world.configure("learning.review_calls = 2");
    world
}

fn review_of(world: &World, run: &Value) -> Value {
    let review = || world.json(&["show", run["reviews"][0].as_str().unwrap()]);
    wait_until("the review has finished", || review()["stop_reason"].is_string());
    review()
}

#[test]
fn the_answer_does_not_wait_for_the_review_which_has_only_skills_and_memory() {
    let may_answer = Arc::new(AtomicBool::new(false));
    let world = studious(
        vec![json!(["terminal", { "command": "touch escaped" }]), create("json-files", "Use jq.")],
        may_answer.clone(),
    );
    let run = world.json(&["run", "count the rows"]);
    assert_eq!((&run["answer"], listed(&world, "json-files")), (&json!("the answer"), Value::Null));
    may_answer.store(true, Ordering::SeqCst);

    let review = review_of(&world, &run);
    assert_eq!(
        (&review["parent"], &review["status"], last_run(&world)),
        (&run["id"], &json!("completed"), run["id"].as_str().unwrap().to_owned())
    );
    let request = world.provider.last();
    assert_eq!(
        request.tools(),
        ["memory", "read_result", "skill_manage", "skill_view", "skills_list"]
    );
    assert_has(&request.texts("user")[0], &["count the rows", "it works now", "the answer"]);
    let revision = &world.json(&["skills", "log", "json-files"])[0];
    assert_eq!(
        [&revision["author"], &revision["run"], &revision["review"]],
        [&json!("review"), &run["id"], &review["id"]]
    );
    assert!(!world.has("escaped"));

    // A turn with little in it gets none.
    assert_eq!(world.json(&["run", "--continue", "last", "thanks"])["reviews"], run["reviews"]);
    world.kiroku(&["replay", review["id"].as_str().unwrap()]).exits(0);
    world.audit();
}

#[test]
fn a_server_reviews_too_within_a_small_budget() {
    let world = studious(
        (0..50).map(|step| remember(&format!("Fact {step}"))).collect(),
        Arc::new(true.into()),
    );
    let server = world.serve();
    let review = review_of(&world, &server.wait(&server.submit(json!({ "prompt": "go" }))));
    assert_eq!(
        (&review["stop_reason"], world.json(&["memory", "list"]).as_array().unwrap().len()),
        (&json!("out_of_steps"), 8)
    );
}

#[test]
fn a_review_replaces_no_skill_of_the_users_and_a_passing_failure_is_no_lasting_rule() {
    let world = studious(
        vec![
            create("deploy", "Theirs."),
            json!(["memory", { "action": "add", "target": "memory", "content": "jq is not installed.", "temporary": true }]),
        ],
        Arc::new(true.into()),
    );
    world.configure("");
    by_hand(&world, "deploy/SKILL.md", text_of("deploy", "Mine."));
    assert_eq!(world.json(&["run", "go"])["reviews"], json!([]));
    assert_has(
        &world.kiroku(&["learn", "last"]).exits(0).stderr,
        &["proposed a change to the skill deploy", "changed the memory"],
    );
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Mine."));
    assert_has(world.json(&["proposals"])[0]["diff"].as_str().unwrap(), &["+Theirs."]);
    let claim = &world.json(&["memory", "list"])[0];
    assert!(
        claim["expires_at"].as_str() > claim["updated_at"].as_str()
            && claim["run"] == last_run(&world),
        "{claim}"
    );
}

#[test]
fn a_review_that_is_killed_goes_on_and_makes_no_change_twice() {
    let calls = [remember("Once."), create("once", "Body")];
    let world =
        World::new(Provider::new(move |request| match (request.number, is_review(request)) {
            (2, _) => Reply::Stall(vec![]),
            (_, true) if request.step() < 2 => {
                call(["memory", "skill_manage"][request.step()], calls[request.step()][1].clone())
            }
            _ => say("done"),
        }));
    world.kiroku(&["run", "go"]).exits(0);
    let review = world.spawn(&["learn", "last"]);
    wait_until("the review is half way", || world.provider.count() == 3);
    review.kill();
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(
        (column(&world.json(&["memory", "list"]), "revision"), &listed(&world, "once")["revision"]),
        (vec![json!(1)], &json!(1))
    );
}

#[test]
fn a_review_is_told_the_outcome_and_people_hear_its_opinion_and_what_it_has_learned() {
    let world = studious(
        vec![create("json-files", "Use jq."), patch("mine", "Body", "Other")],
        Arc::new(true.into()),
    );
    by_hand(&world, "mine/SKILL.md", text_of("mine", "Body"));
    let run = world.json(&["run", "count the rows", "--verify", "true"]);
    review_of(&world, &run);
    assert_has(
        &world.provider.last().texts("user")[0],
        &["Its project: ", "Its verify command has passed"],
    );
    assert_eq!(world.json(&["show", "last"])["opinion"]["text"], "it was done");
    assert_has(
        &world.kiroku(&["show", "last"]).stdout,
        &["it was done (its review's, and no check)"],
    );

    world.configure("learning.review = false");
    for command in [&["approvals"][..], &["status"], &["run", "next"]] {
        let said = world.kiroku(command);
        let said = said.stdout + &said.stderr;
        assert_has(
            &said,
            &["learned the skill json-files", "kiroku rate", "`kiroku proposals` has 1 change"],
        );
        assert!(!said.contains("nothing waits"), "{said}");
    }
    assert!(!world.kiroku(&["run", "again"]).stderr.contains("learned"));
}

#[test]
fn a_chat_hears_what_its_review_has_learned() {
    let world = studious(vec![create("json-files", "Use jq.")], Arc::new(true.into()));
    let stage = Stage::new("telegram", world);
    stage.configure("learning.review_calls = 2");
    let _server = stage.serve();
    stage.say("ana", "count the rows");
    wait_until("it is told", || stage.posts().iter().any(|it| it.text.contains("json-files")));
}
