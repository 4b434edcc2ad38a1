//! Chains of models, compression and subagents.

use std::sync::Arc;

use kiroku_schemas::model::ModelSpec;

use super::*;

fn model(name: &str) -> Arc<ModelSpec> {
    Arc::new(ModelSpec {
        name: name.to_owned(),
        context_window: Some(4000),
        ..ModelSpec::default()
    })
}

fn chain() -> ModelSet {
    ModelSet { lead: model("first"), fallback: vec![model("second")], ..ModelSet::default() }
}

fn asked(bench: &Bench) -> Vec<&str> {
    bench
        .log
        .iter()
        .filter_map(|it| {
            if let RunEvent::ModelRequested { facts, .. } = it { Some(&*facts.model) } else { None }
        })
        .collect()
}

#[test]
fn a_model_that_was_only_throttled_is_come_back_to_when_the_rest_have_failed() {
    let mut bench = Bench::with_cast(LIMITS, chain());
    bench.answer(fails(FailureClass::Throttled, Some(3600)));
    bench.answer(fails(FailureClass::Auth, None));
    assert_eq!(bench.effects(), [Effect::Sleep(NOW.plus(Duration::from_secs(3600)))]);
    assert_eq!(bench.play(|_| says("done")), StopReason::Answered);
    assert_eq!(asked(&bench), ["first", "second", "first"]);
}

#[test]
fn no_kind_of_failure_is_met_for_ever() {
    use FailureClass::*;
    let model_set = ModelSet { advisers: vec![model("adviser")], ..chain() };
    for (class, wait) in [
        (Throttled, Some(3600)),
        (Throttled, None),
        (Server, None),
        (Overflow, None),
        (Signature, None),
        (Auth, None),
    ] {
        let mut bench = Bench::with_cast(LIMITS, model_set.clone());
        let reason = bench.play(|run| {
            assert!(run.version < Version(500), "{class:?}");
            if run.steps < 2 {
                reply(&"x".repeat(3000), &["read"], &run.steps.to_string(), Finish::Complete)
            } else {
                fails(class, wait)
            }
        });
        assert_eq!((reason, &bench.run.view.compression), (StopReason::ModelFailed, &None));
    }
}

/// It talks at length, so that its window fills up several times.
fn talkative(seed: u64) -> impl FnMut(&Run) -> Input {
    move |run| {
        let mut random = fastrand::Rng::with_seed(seed * 100 + u64::from(run.steps));
        match run.steps {
            _ if run.next_cut().is_some() => says("a summary"),
            12 => says("done"),
            step => reply(
                &"x".repeat(random.usize(1000..5000)),
                &["read"; 3][..random.usize(1..4)],
                &step.to_string(),
                Finish::Complete,
            ),
        }
    }
}

#[test]
fn a_crash_or_a_cancel_at_any_point_of_a_compression_loses_nothing() {
    for seed in 0..10 {
        let mut whole = Bench::with_cast(
            LIMITS,
            ModelSet { advisers: vec![model("one"), model("two")], ..chain() },
        );
        assert_eq!(whole.play(talkative(seed)), StopReason::Answered);
        assert!(whole.purposes().contains(&Purpose::Compression));
        for length in OPENING..whole.log.len() {
            let (mut resumed, mut cancelled) =
                (Bench::fold(&whole.log[..length]), Bench::fold(&whole.log[..length]));
            resumed.feed(recover());
            assert_eq!(resumed.play(talkative(seed)), StopReason::Answered);
            assert_eq!(
                (&resumed.run.transcript, &resumed.run.view),
                (&whole.run.transcript, &whole.run.view),
                "seed {seed}, {length}"
            );

            cancelled.feed(Input::Cancel);
            assert_eq!(cancelled.play(|_| panic!("the model was called")), StopReason::Cancelled);
            cancelled.prompt(LIMITS);
            assert_eq!(cancelled.play(|_| says("done")), StopReason::Answered);
        }
    }
}

#[test]
fn children_start_as_many_at_once_as_may_and_share_what_is_left() {
    let mut bench = Bench::start(Limits { steps: 21, ..LIMITS });
    bench.answer(calls(&["pair", "pair", "pair"]));
    let gather = |call| Effect::Gather { call: CallId(call), stop: false };
    assert_eq!(bench.effects(), [gather(1), gather(2)]);
    assert_eq!(
        (bench.run.children_of(CallId(2)).unwrap().share.steps, bench.run.status()),
        (4, RunStatus::Waiting)
    );
    (0..2).for_each(|_| _ = bench.step(&mut |_| panic!("the model was called")));
    assert_eq!(bench.effects(), [gather(3)]);
    assert_eq!(bench.run.children_of(CallId(3)).unwrap().share.steps, 6);
}
