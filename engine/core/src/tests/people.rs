//! Messages, approvals and questions.

use super::*;

fn prompts(bench: &Bench) -> Vec<&str> {
    bench
        .run
        .transcript
        .iter()
        .filter_map(
            |entry| if let Entry::User(text) = entry { Some(text.text.as_str()) } else { None },
        )
        .collect()
}

fn asked(bench: &Bench) -> Vec<u32> {
    bench.run.asks().map(|ask| ask.facts.call.0).collect()
}

fn refusal(bench: &Bench, input: Input, now: Timestamp) -> Refusal {
    decide(&bench.run, input, Moment { now, jitter: 0.0 }).unwrap_err()
}

#[test]
fn a_message_waits_steers_or_interrupts_as_its_sender_chose() {
    let busy = || {
        let mut bench = Bench::start(LIMITS);
        bench.answer(calls(&["command"]));
        bench.effects();
        bench.feed(message("later", MessageMode::Queue));
        bench
    };
    let mut steered = busy();
    steered.feed(message("steer", MessageMode::Steer));
    assert_eq!(steered.effects(), [Effect::RunTool { call: CallId(1), stop: false }]);
    steered.play(|_| says("done"));
    assert_eq!((prompts(&steered), steered.run.turns), (vec!["go", "steer", "later"], 2));

    let mut interrupted = busy();
    interrupted.feed(message("now", MessageMode::Interrupt));
    assert_eq!(interrupted.effects(), [Effect::RunTool { call: CallId(1), stop: true }]);
    assert_eq!(interrupted.play(|_| says("done")), StopReason::Answered);
    assert_eq!((prompts(&interrupted), interrupted.run.turns), (vec!["go", "now", "later"], 3));

    let mut cancelled = busy();
    cancelled.feed(Input::Cancel);
    assert_eq!((cancelled.play(|_| says("done")), cancelled.run.turns), (StopReason::Cancelled, 1));
}

#[test]
fn a_steer_that_meets_the_final_answer_keeps_the_turn_going() {
    let mut bench = Bench::start(LIMITS);
    bench.effects();
    bench.feed(message("and this", MessageMode::Steer));
    bench.feed(says("first"));
    bench.play(|_| says("second"));
    assert_eq!((bench.run.answer(), bench.run.turns), (Some("second"), 1));
}

#[test]
fn messages_are_bounded_and_one_key_is_one_message() {
    let mut bench = Bench::start(LIMITS);
    let keyed = Input::Message(
        MessageQueued { key: Some(kiroku_schemas::Digest::default()), ..MessageQueued::default() },
        Prompt::default(),
    );
    (0..3).for_each(|_| bench.feed(keyed.clone()));
    (1..99).for_each(|_| bench.feed(message("more", MessageMode::Queue)));
    assert_eq!([0, 1].map(|it| bench.run.require_room(it)), [Ok(()), Err(Refusal::QueueFull)]);
    (0..2).for_each(|_| bench.feed(message("acknowledged", MessageMode::Queue)));
    assert_eq!(bench.run.queue.len(), 101);
}

#[test]
fn requests_are_made_together_and_each_answer_reaches_its_own_call() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["danger", "read", "danger", "question"]));
    assert_eq!(
        (bench.effects(), asked(&bench), bench.run.status()),
        (vec![], vec![1, 3, 4], RunStatus::Waiting)
    );
    assert_eq!(refusal(&bench, decision(2, Decision::Approve, ""), NOW), Refusal::NotAsked);
    assert_eq!(refusal(&bench, decision(4, Decision::Approve, " "), NOW), Refusal::NoText);

    bench.feed(decision(3, Decision::Approve, ""));
    assert_eq!(bench.effects(), [], "a later call must not overtake");
    assert_eq!(refusal(&bench, decision(3, Decision::Deny, ""), NOW), Refusal::NotAsked);
    bench.feed(decision(1, Decision::Deny, ""));
    for call in [2, 3] {
        assert_eq!(bench.running(), [call]);
        bench.finish(CallId(call));
    }
    bench.feed(decision(4, Decision::Approve, "blue"));
    bench.answer(calls(&["danger"]));
    assert_eq!(
        bench.results()[..4],
        [ToolOutcome::Denied, ToolOutcome::Ok, ToolOutcome::Ok, ToolOutcome::Ok].map(Some)
    );

    assert_eq!((bench.effects(), asked(&bench)), (vec![], vec![5]), "an approval is for one call");
    bench.feed(decision(5, Decision::Always, ""));
    bench.effects();
    bench.finish(CallId(5));
    bench.answer(calls(&["danger"]));
    assert_eq!(bench.running(), [6]);
}

#[test]
fn a_request_outlasts_any_number_of_restarts_and_then_expires_as_such() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["danger"]));
    bench.effects();
    (0..20).for_each(|_| bench.feed(recover()));
    let now = bench.run.due_at().unwrap();
    assert_eq!((asked(&bench), now.since(NOW).as_secs()), (vec![1], 30 * 86_400));

    assert_eq!(refusal(&bench, decision(1, Decision::Approve, ""), now), Refusal::NotAsked);
    decide(&bench.run, recover(), Moment { now, jitter: 0.0 })
        .unwrap()
        .into_iter()
        .for_each(|event| bench.append(event));
    bench.effects();
    assert_eq!(bench.results(), [Some(ToolOutcome::Expired)]);
}

#[test]
fn handing_over_never_counts_as_a_crash() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["command"]));
    bench.effects();
    for _ in 0..20 {
        bench.feed(Input::HandOver);
        bench.feed(recover());
    }
    assert_eq!(bench.running(), [1]);
}
