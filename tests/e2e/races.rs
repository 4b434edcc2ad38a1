//! Many callers at one run, all at once.

use std::sync::Barrier;

use serde_json::json;

use crate::support::*;

/// The status that each caller gets.
fn at_once(callers: usize, request: impl Fn(usize) -> u16 + Sync) -> Vec<u16> {
    let barrier = Barrier::new(callers);
    std::thread::scope(|scope| {
        let (barrier, request) = (&barrier, &request);
        let call = |number| {
            scope.spawn(move || {
                barrier.wait();
                request(number)
            })
        };
        let threads: Vec<_> = (0..callers).map(call).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn of_several_answers_to_one_question_only_the_one_that_holds_is_acknowledged() {
    let world = World::scripted(vec![call("clarify", json!({ "question": "Which?" }))]);
    let server = world.serve();
    for round in 0..10 {
        let run = server.wait(&server.submit(json!({ "prompt": "go" })));
        let path = format!("/v1/approvals/{}", run["approvals"][0]["id"].as_str().unwrap());
        // In every other round they all say the same.
        let text = |number| format!("answer {}", number * (round % 2));
        let statuses = at_once(4, |number| {
            server.post(&path, json!({ "decision": (number % 2 == 0).then_some("approve"), "text": text(number) })).status
        });
        let winner = statuses.iter().position(|it| *it == 200).unwrap();
        assert_eq!(statuses.iter().filter(|it| **it == 409).count(), 3, "{statuses:?}");
        server.wait(&format!("/v1/runs/{}", run["id"].as_str().unwrap()));
        assert_eq!(world.provider.results(), [text(winner)]);
    }
}

#[test]
fn every_message_that_is_acknowledged_is_kept() {
    let world = World::scripted(vec![sh(&format!("touch busy; {}", gated("never")))]);
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    world.wait_for("busy");
    let send = |number| {
        server
            .post(&format!("{run}/messages"), json!({ "prompt": format!("message {number}") }))
            .status
    };
    let statuses = at_once(150, send);
    let refused = statuses.iter().filter(|it| **it == 429).count();
    let acknowledged = statuses.iter().filter(|it| (200..300).contains(*it)).count();
    assert_eq!(
        (world.count_events("message.queued") - 1, acknowledged + refused),
        (acknowledged, 150)
    );
    assert!(acknowledged >= 50, "{acknowledged}");
    server.post(&format!("{run}/cancel"), json!({}));
}
