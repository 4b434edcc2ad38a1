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
            server.post(&path, json!({ "decision": "approve", "text": text(number) })).status
        });
        let winner = statuses.iter().position(|it| *it == 200).unwrap();
        assert_eq!(statuses.iter().filter(|it| **it == 409).count(), 3, "{statuses:?}");
        server.wait(&format!("/v1/runs/{}", run["id"].as_str().unwrap()));
        assert_eq!(world.provider.results(), [text(winner)]);
    }
}
