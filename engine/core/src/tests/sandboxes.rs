//! Sandboxes on the far side, as the rules see them.

use kiroku_schemas::{Marker, SandboxName};

use super::*;

pub(super) fn opened(marker: &str) -> Input {
    let [handle, state, workspace, temp, home] = ["h", "/s", "/w", "/t", "/h"].map(str::to_owned);
    let address = SandboxAddress { handle, state, workspace, temp, home };
    Input::SandboxOpened(Sandbox { marker: Marker(marker.into()), address }, Loss::Workspace)
}

impl Bench {
    fn after_a_local_turn() -> Self {
        let mut bench = Self::start(LIMITS);
        bench.play(|_| says("hello"));
        bench
    }

    fn begin_far(&mut self) {
        self.feed(message("go", MessageMode::Queue));
        let sandbox = Some(SandboxName("name".into()));
        self.feed(Input::Begin(TurnStarted { executor: "box".into(), sandbox, ..turn(LIMITS) }));
        assert!(matches!(self.effects()[..], [Effect::OpenSandbox(_)]));
    }

    /// Works one call and an answer, and returns the call's result.
    fn call_and_answer(&mut self) -> String {
        self.answer(calls(&["command"]));
        self.step(&mut |_| unreachable!());
        let text = self.run.last_step().unwrap().results[0].clone().unwrap().text;
        self.answer(says("done"));
        assert_eq!(self.effects(), []);
        text
    }
}

#[test]
fn the_model_hears_once_of_a_move_or_a_loss_and_not_of_a_sandbox_that_held_nothing() {
    let mut bench = Bench::after_a_local_turn();
    let mut result_in = |marker, closed_before| {
        if closed_before {
            bench.feed(Input::SandboxClosed);
        }
        bench.begin_far();
        bench.feed(opened(marker));
        bench.call_and_answer()
    };
    assert!(result_in("first", false).contains("another executor"));
    assert_eq!(result_in("first", false), "done");
    assert!(result_in("second", false).contains("the workspace's too"));
    assert_eq!(result_in("second", false), "done");
    assert_eq!(result_in("third", true), "done");
}

#[test]
fn a_call_that_finds_its_sandbox_gone_stays_open_until_that_keeps_happening() {
    let mut bench = Bench::after_a_local_turn();
    bench.begin_far();
    bench.feed(opened("first"));
    bench.answer(calls(&["command"]));
    let reopenings = (0..100).take_while(|number| {
        let is_open = bench.running() == [1];
        is_open.then(|| bench.feed(opened(&number.to_string()))).is_some()
    });
    assert_eq!(reopenings.count(), 11);
    assert!(bench.turn().parked);

    bench.feed(Input::Cancel);
    bench.feed(Input::Abandon);
    assert_eq!(bench.play(|_| unreachable!()), StopReason::Cancelled);
    assert_eq!(bench.results(), [Some(ToolOutcome::Unknown)]);
}

#[test]
fn a_sandbox_that_cannot_be_opened_ends_the_turn_before_the_model_is_paid() {
    let mut bench = Bench::after_a_local_turn();
    bench.begin_far();
    bench.feed(recover());
    assert!(matches!(bench.effects()[..], [Effect::OpenSandbox(_)]));
    bench.feed(Input::SetupFailed("no engine".into()));
    assert_eq!(bench.play(|_| unreachable!()), StopReason::SetupFailed);
    assert_eq!(bench.run.error(), Some("no engine"));
}
