//! Hooks, and calls that stop for a question.

use super::*;

fn hooked(points: &[HookPoint]) -> Bench {
    let mut bench = Bench::start(LIMITS);
    bench.play(|_| says("done"));
    bench.feed(message("go", MessageMode::Queue));
    bench.feed(Input::Begin(TurnStarted {
        hooks: points.iter().copied().collect(),
        ..turn(LIMITS)
    }));
    bench
}

#[test]
fn a_hook_that_a_crash_has_cut_short_is_due_again_and_one_on_record_is_not() {
    let mut whole = hooked(&[HookPoint::RunStart, HookPoint::AfterTool, HookPoint::RunEnd]);
    let opening = whole.log.len();
    let model = |run: &Run| if run.steps == 1 { calls(&["write", "bogus"]) } else { says("done") };
    whole.play(model);
    let points = |bench: &Bench| {
        let point = |event: &RunEvent| {
            if let RunEvent::HooksRan { facts, .. } = event { Some(facts.point) } else { None }
        };
        bench.log.iter().filter_map(point).collect::<Vec<_>>()
    };
    for length in opening..=whole.log.len() {
        let mut resumed = Bench::fold(&whole.log[..length]);
        resumed.feed(recover());
        resumed.play(model);
        assert_eq!(
            points(&resumed),
            [HookPoint::RunStart, HookPoint::AfterTool, HookPoint::RunEnd]
        );
    }
}

#[test]
fn a_call_with_a_question_holds_nothing_and_goes_on_with_its_answer() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["once", "write"]));
    assert_eq!(bench.running(), [1]);
    bench.feed(Input::ToolAsked(
        CallId(1),
        Request::default(),
        "page 2".into(),
        Default::default(),
    ));
    bench.feed(recover());
    assert_eq!((bench.effects(), bench.results()), (vec![], vec![None, None]));

    let mut cancelled = bench.clone();
    cancelled.feed(Input::Cancel);
    assert_eq!(cancelled.play(|_| says("unheard")), StopReason::Cancelled);

    bench.feed(decision(1, Decision::Deny, "no"));
    assert_eq!(bench.running(), [1]);
    let answer = Answer { decision: Decision::Deny, text: "no".into() };
    assert_eq!(bench.run.resumption(CallId(1)), Some(("page 2".into(), answer)));
}
