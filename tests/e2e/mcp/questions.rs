//! Elicitation: a server's questions to the user.

use super::*;

#[test]
fn on_the_stateless_revision_a_form_outlasts_every_process() {
    let world = World::scripted(vec![bare("mcp__sdk__book")]);
    world.configure(&(Sdk::New.server() + "tools.wait_seconds = 90"));
    assert_has(
        &world.kiroku(&["run", "go"]).exits(3).stderr,
        &["sdk asks: For how many?", "Guests (integer)"],
    );
    let answer = |text| {
        world.kiroku(&["answer", "last", text]).exits(0);
        world.kiroku(&["resume"])
    };
    assert_has(&answer("12").exits(3).stderr, &["does not fit"]);
    assert_has(&answer("4").exits(3).stderr, &["Room", "2. garden"]);
    answer("garden").exits(0);
    assert_eq!(world.provider.results(), ["a table for 4 in the garden"]);
    world.audit();
}

#[test]
fn on_an_old_revision_the_call_stays_open_for_its_answer() {
    let world = World::scripted(vec![bare("mcp__sdk__erase"), bare("mcp__sdk__erase")]);
    world.configure(&(Sdk::Old.server() + "tools.wait_seconds = 90"));
    let server = world.serve();
    let run = server.submit(json!({ "prompt": "go" }));
    assert_has(server.wait(&run)["approvals"][0]["text"].as_str().unwrap(), &["Erase it all?"]);
    world.kiroku(&["answer", "last", "yes"]).exits(0);
    assert_eq!(server.wait(&run)["status"], "waiting");
    world.kiroku(&["deny", "last"]).exits(0);
    assert_eq!(server.wait(&run)["status"], "completed");
    assert_eq!(world.provider.results(), ["sure: True", "decline"]);
    world.audit();
}

#[test]
fn on_an_old_revision_a_lost_connection_leaves_the_outcome_unknown() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__ask")], &[], "");
    assert_has(&world.kiroku(&["run", "go"]).exits(3).stderr, &["Which?"]);
    world.kiroku(&["answer", "last", "red"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["Outcome unknown"]);
    assert_eq!(mock.calls(), ["ask"]);
}

#[test]
fn a_call_that_is_held_open_is_cancelled_with_its_run() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__ask")], &[], "");
    let server = world.serve();
    assert_eq!(server.wait(&server.submit(json!({ "prompt": "go" })))["status"], "waiting");
    world.kiroku(&["cancel", "last"]).exits(0);
    mock.wait_to_hear("notifications/cancelled");
}
