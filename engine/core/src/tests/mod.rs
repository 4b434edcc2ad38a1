//! The rules, driven against a world of plain functions.

use std::time::Duration;

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::events::*;
use kiroku_schemas::model::ModelSet;
use kiroku_schemas::requests::Answer;
use kiroku_schemas::transcript::{Entry, Reply, ToolCall};
use kiroku_schemas::{CallId, NodeId, RunId, Timestamp, Version};

use crate::*;

mod flows;
mod hooks;
mod models;
mod people;
mod sandboxes;

const NOW: Timestamp = Timestamp(1_000_000);
const LIMITS: Limits = Limits {
    steps: 90,
    tokens: 1_000_000,
    repeats: 10,
    attempts: 3,
    first_delay_ms: 1000,
    outage_seconds: 0,
    cost: None,
    window_percent: 75,
    children: 4,
};

/// Tools are named after their effect class, and any other name is invalid.
fn verdict(call: &ToolCall) -> Verdict {
    let valid = |effect| Verdict::Valid { effect, command: None };
    match call.name.as_str() {
        "read" => valid(EffectClass::ReadOnly),
        "write" => valid(EffectClass::Idempotent),
        "command" => valid(EffectClass::Command),
        "once" => valid(EffectClass::Once),
        "danger" => {
            Verdict::Valid { effect: EffectClass::Command, command: Some("rm -r work".to_owned()) }
        }
        "pair" => Verdict::Children(vec![RunId(Default::default()); 2]),
        "question" => Verdict::Question(Request::default()),
        _ => Verdict::Invalid("no such tool".to_owned()),
    }
}

fn reply(text: &str, names: &[&str], arguments: &str, finish: Finish) -> Input {
    let call = |name: &&str| ToolCall {
        name: (*name).into(),
        arguments: arguments.into(),
        ..ToolCall::default()
    };
    let reply =
        Reply { text: text.into(), calls: names.iter().map(call).collect(), ..Reply::default() };
    Input::ModelReplied(
        Purpose::Work,
        Completion { reply, finish, usage: Usage { input_tokens: 100, ..Usage::default() } },
    )
}

fn calls(names: &[&str]) -> Input {
    reply("", names, "{}", Finish::Complete)
}

fn says(text: &str) -> Input {
    reply(text, &[], "", Finish::Complete)
}

fn fails(class: FailureClass, retry_after: Option<u64>) -> Input {
    let (retryable, retry_after) = (
        !matches!(class, FailureClass::Auth | FailureClass::Overflow),
        retry_after.map(Duration::from_secs),
    );
    Input::ModelFailed(
        Purpose::Work,
        Failure {
            class,
            message: "no luck".to_owned(),
            retryable,
            had_begun: false,
            retry_after,
            usage: None,
        },
    )
}

fn done() -> Report {
    let output = ToolOutput { text: "done".to_owned(), ..ToolOutput::default() };
    Report {
        outcome: ToolOutcome::Ok,
        exit_status: None,
        untrusted: false,
        lessons: vec![],
        quotes: vec![],
        output,
    }
}

fn recover() -> Input {
    Input::Recover(Successor { node: NodeId(Default::default()), is_server: false })
}

fn message(text: &str, mode: MessageMode) -> Input {
    Input::Message(
        MessageQueued { mode, ..MessageQueued::default() },
        Prompt { text: text.into(), ..Prompt::default() },
    )
}

fn turn(limits: Limits) -> TurnStarted {
    TurnStarted {
        limits,
        executor: "local".into(),
        host: None,
        network: false,
        unattended: false,
        sandbox: None,
        hooks: Default::default(),
    }
}

fn decision(call: u32, decision: Decision, text: &str) -> Input {
    Input::Answer(CallId(call), Answer { decision, text: text.into() }, None)
}

#[derive(Clone, Default)]
struct Bench {
    run: Run,
    log: Vec<RunEvent>,
}

impl Bench {
    fn start(limits: Limits) -> Self {
        Self::with_cast(limits, ModelSet::default())
    }

    fn with_cast(limits: Limits, model_set: ModelSet) -> Self {
        let mut bench = Self::default();
        bench.feed(Input::Create(RunCreated::default()));
        bench.feed(Input::Equip(Selection { model_set, renderer: 1 }));
        bench.prompt(limits);
        bench
    }

    fn fold(events: &[RunEvent]) -> Self {
        let mut bench = Self::default();
        events.iter().for_each(|event| bench.append(event.clone()));
        bench
    }

    fn append(&mut self, event: RunEvent) {
        let stored = RunEvent::decode(&event.encode().unwrap()).unwrap();
        self.log.push(event);
        apply(&mut self.run, Version(self.log.len().try_into().unwrap()), NOW, stored);
    }

    fn prompt(&mut self, limits: Limits) {
        self.feed(message("go", MessageMode::Queue));
        self.feed(Input::Begin(turn(limits)));
    }

    fn feed(&mut self, input: Input) {
        decide(&self.run, input, Moment { now: NOW, jitter: 1.0 })
            .unwrap()
            .into_iter()
            .for_each(|event| self.append(event));
    }

    /// Does all that touches nothing outside, and returns the effects then pending.
    fn effects(&mut self) -> Vec<Effect> {
        loop {
            let input = match pending(&self.run) {
                Pending::Idle => return vec![],
                Pending::Begin => Input::Begin(turn(LIMITS)),
                Pending::Perform(effects) => return effects,
                Pending::Hooks(occasion) => Input::HooksRan(occasion, vec![]),
                Pending::Prepare(
                    Preparation::Validate
                    | Preparation::Open(_)
                    | Preparation::Judge(_)
                    | Preparation::Conclude,
                ) => panic!("these are a workflow's"),
                Pending::Prepare(Preparation::Advance) => Input::Advance,
                Pending::Prepare(Preparation::Render(purpose)) => {
                    assert!(
                        self.results().iter().all(Option::is_some),
                        "a request would hold an open call"
                    );
                    Input::Rendered(Draft {
                        purpose,
                        tokens: self.tokens(),
                        room: self.run.room_for(purpose),
                        ..Draft::default()
                    })
                }
                Pending::Prepare(Preparation::Check(calls)) => Input::Checked(
                    calls
                        .into_iter()
                        .map(|call| (call, verdict(self.run.call(call).unwrap())))
                        .collect(),
                    Default::default(),
                ),
            };
            let before = self.log.len();
            self.feed(input);
            assert!(self.log.len() > before, "the loop would spin");
        }
    }

    /// Of the next request: only what the model has said has any size.
    fn tokens(&self) -> u64 {
        let size = |(_, entry): (_, &Entry)| {
            if let Entry::Step(step) = entry { step.reply.text.len() / 4 } else { 0 }
        };
        80 + self
            .run
            .view
            .shown(&self.run.transcript)
            .map(size)
            .filter(|size| *size > 10)
            .sum::<usize>() as u64
    }

    fn answer(&mut self, input: Input) {
        assert!(matches!(self.effects()[..], [Effect::CallModel(..)]));
        self.feed(input);
    }

    fn finish(&mut self, call: CallId) {
        self.feed(Input::ToolFinished(call, done()));
    }

    /// Performs one effect. Returns whether there was any.
    fn step(&mut self, model: &mut impl FnMut(&Run) -> Input) -> bool {
        match self.effects().last() {
            None => match self.run.asks().map(|ask| ask.facts.call.0).min() {
                Some(call) => self.feed(decision(
                    call,
                    [Decision::Approve, Decision::Deny][call as usize % 2],
                    "words",
                )),
                None => return false,
            },
            Some(Effect::CallModel(purpose, _)) => self.feed(match model(&self.run) {
                Input::ModelReplied(_, completion) => Input::ModelReplied(*purpose, completion),
                Input::ModelFailed(_, failure) => Input::ModelFailed(*purpose, failure),
                other => other,
            }),
            Some(Effect::Gather { call, .. }) => {
                let charged = Share { steps: 1, tokens: 50, cost: None };
                self.feed(Input::ChildrenFinished(
                    ChildrenFinished { call: *call, charged, usage: Usage::default() },
                    done(),
                ));
            }
            Some(Effect::Follow { .. } | Effect::Alarm(_)) => panic!("these are a workflow's"),
            Some(Effect::RunTool { call, .. } | Effect::Edit(call)) => self.finish(*call),
            Some(Effect::OpenSandbox(_)) => self.feed(sandboxes::opened("first")),
            Some(Effect::Sleep(_)) => self.feed(Input::TimerFired),
        }
        true
    }

    fn play(&mut self, mut model: impl FnMut(&Run) -> Input) -> StopReason {
        while self.step(&mut model) {}
        self.turn().stop_reason().unwrap()
    }

    fn turn(&self) -> &Turn {
        self.run.turn.as_ref().unwrap()
    }

    fn running(&mut self) -> Vec<u32> {
        self.effects()
            .iter()
            .map(|effect| if let Effect::RunTool { call, .. } = effect { call.0 } else { 0 })
            .collect()
    }

    fn results(&self) -> Vec<Option<ToolOutcome>> {
        let steps = self
            .run
            .transcript
            .iter()
            .filter_map(|entry| if let Entry::Step(step) = entry { Some(step) } else { None });
        steps
            .flat_map(|step| &step.results)
            .map(|result| result.as_ref().map(|it| it.outcome))
            .collect()
    }

    fn purposes(&self) -> Vec<Purpose> {
        let purpose = |event: &RunEvent| {
            if let RunEvent::ModelRequested { facts, .. } = event {
                Some(facts.purpose)
            } else {
                None
            }
        };
        self.log.iter().filter_map(purpose).collect()
    }
}

#[test]
fn reads_run_together_and_anything_else_alone_and_in_order() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["read", "bogus", "read", "command", "write", "read"]));
    for wave in [&[1, 3][..], &[4], &[5], &[6]] {
        assert_eq!(bench.running(), wave);
        wave.iter().rev().for_each(|call| bench.finish(CallId(*call)));
    }
    assert_eq!(bench.results()[1], Some(ToolOutcome::Rejected));
    bench.answer(calls(&["read"; 10]));
    assert_eq!(bench.running(), (7..15).collect::<Vec<_>>());
}

#[test]
fn a_call_that_the_output_limit_cut_off_is_never_run() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(reply("", &["write", "write"], "", Finish::Length));
    assert_eq!(bench.play(|_| says("done")), StopReason::Answered);
    assert_eq!(bench.results(), [Some(ToolOutcome::Ok), Some(ToolOutcome::Rejected)]);
}

#[test]
fn when_steps_run_out_one_call_sums_up_and_its_own_calls_are_not_run() {
    let mut bench = Bench::start(Limits { steps: 2, ..LIMITS });
    assert_eq!(
        bench.play(|_| reply("so far", &["write"], "{}", Finish::Complete)),
        StopReason::OutOfSteps
    );
    assert_eq!(bench.purposes(), [Purpose::Work, Purpose::Work, Purpose::WrapUp]);
    assert_eq!(bench.results()[2], Some(ToolOutcome::Cancelled));
    assert_eq!(
        (bench.turn().answer.as_deref(), bench.run.status()),
        (Some("so far"), RunStatus::Failed)
    );

    bench.prompt(Limits { steps: 1, ..LIMITS });
    assert_eq!(bench.play(|_| says("on the last step")), StopReason::Answered);
}

#[test]
fn tokens_are_reserved_before_a_call_and_a_crash_does_not_refund_them() {
    let mut bench = Bench::start(Limits { tokens: 250, ..LIMITS });
    bench.answer(calls(&["bogus"]));
    bench.effects();
    bench.feed(recover());
    assert_eq!(bench.effects(), []);
    assert_eq!(bench.turn().stop_reason(), Some(StopReason::OutOfTokens));
}

#[test]
fn cycles_and_endless_mistakes_are_stopped_and_progress_is_not() {
    let steps_until_stuck = |limits, name, period: u32| {
        let mut bench = Bench::start(limits);
        let reason = bench
            .play(|run| reply("", &[name], &(run.steps % period).to_string(), Finish::Complete));
        (reason == StopReason::Stuck).then_some(bench.run.steps - 1)
    };
    assert_eq!(steps_until_stuck(LIMITS, "read", 1), Some(10));
    assert_eq!(steps_until_stuck(LIMITS, "read", 2), Some(20));
    assert_eq!(steps_until_stuck(LIMITS, "bogus", 100), Some(6));
    assert_eq!(steps_until_stuck(LIMITS, "read", 100), None);
    assert_eq!(steps_until_stuck(Limits { repeats: 0, ..LIMITS }, "read", 1), None);
}

#[test]
fn retries_back_off_honour_the_provider_and_end() {
    let wait_after = |bench: &mut Bench, failure| {
        bench.answer(failure);
        let wait = bench.run.retry_at()?.since(NOW).as_millis();
        assert_eq!(bench.run.status(), RunStatus::Waiting);
        bench.feed(Input::TimerFired);
        Some(wait)
    };
    let mut bench = Bench::start(LIMITS);
    assert_eq!(
        wait_after(&mut bench, fails(FailureClass::Throttled, Some(8 * 3600))),
        Some(8 * 3_600_000)
    );
    bench.answer(calls(&["bogus"]));
    let waits = [(); 3].map(|()| wait_after(&mut bench, fails(FailureClass::Server, None)));
    assert_eq!(waits, [Some(1500), Some(3000), None]);
    assert_eq!(bench.effects(), []);
    assert_eq!(bench.turn().error.as_deref(), Some("gave up after 3 attempts: no luck"));

    for hopeless in
        [fails(FailureClass::Auth, None), fails(FailureClass::Throttled, Some(25 * 3600))]
    {
        assert_eq!(wait_after(&mut Bench::start(LIMITS), hopeless), None);
    }
}

#[test]
fn after_a_crash_only_a_call_that_cannot_be_repeated_is_given_up() {
    for (name, given_up) in [("read", false), ("write", false), ("command", false), ("once", true)]
    {
        let mut bench = Bench::start(LIMITS);
        bench.answer(calls(&[name]));
        bench.effects();
        bench.feed(recover());
        assert_eq!(bench.results(), [given_up.then_some(ToolOutcome::Unknown)], "{name}");
    }
}

#[test]
fn a_run_that_keeps_losing_its_node_is_parked_until_a_person_acts() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["command", "command"]));
    for call in [1, 2] {
        assert_eq!(bench.running(), [call]);
        (0..5).for_each(|_| bench.feed(recover()));
        assert_eq!(bench.running(), [call], "progress starts the count again");
        if call == 1 {
            bench.finish(CallId(1));
        }
    }
    bench.feed(recover());
    assert_eq!((bench.effects(), bench.run.status()), (vec![], RunStatus::Waiting));

    let mut cancelled = bench.clone();
    cancelled.feed(Input::Cancel);
    cancelled.feed(recover());
    assert_eq!(cancelled.effects(), [Effect::RunTool { call: CallId(2), stop: true }]);
    bench.feed(Input::Unpark);
    assert_eq!(bench.effects(), [Effect::RunTool { call: CallId(2), stop: false }]);
}

/// A model that picks its replies by seed and by how far the run has come, as a real one would.
fn seeded_model(seed: u64) -> impl FnMut(&Run) -> Input {
    move |run| {
        let mut random = fastrand::Rng::with_seed(seed * 100 + u64::from(run.steps));
        let names: Vec<_> = (0..random.usize(1..5))
            .map(|_| {
                ["read", "read", "write", "command", "bogus", "danger", "question", "pair"]
                    [random.usize(..8)]
            })
            .collect();
        match random.u8(..8) {
            0 => says("done"),
            1 | 2
                if run
                    .turn
                    .as_ref()
                    .unwrap()
                    .model_call(Purpose::Work)
                    .failures_so_far
                    .attempts
                    == 0 =>
            {
                fails(FailureClass::Server, None)
            }
            _ => calls(&names),
        }
    }
}

fn reference(seed: u64) -> Bench {
    let mut bench = Bench::start(Limits { steps: 5, ..LIMITS });
    bench.play(seeded_model(seed));
    bench
}

/// Shorter prefixes have no prompt. They never exist, since a run's opening is one commit.
const OPENING: usize = 5;

/// The lengths short of the whole at which a log can end. A delegation's two events are one commit
/// too, at its start and at its end.
fn prefixes(log: &[RunEvent]) -> impl Iterator<Item = usize> {
    (OPENING..log.len()).filter(|length| {
        !matches!(
            log[length - 1..],
            [RunEvent::ChildrenFinished { .. }, ..] | [_, RunEvent::ChildrenStarted { .. }, ..]
        )
    })
}

#[test]
fn every_prefix_of_a_log_resumes_to_the_same_end() {
    for seed in 0..40 {
        let whole = reference(seed);
        for length in prefixes(&whole.log).chain([whole.log.len()]) {
            let mut resumed = Bench::fold(&whole.log[..length]);
            resumed.feed(recover());
            assert_eq!(Some(resumed.play(seeded_model(seed))), whole.turn().stop_reason());
            let end = |bench: &Bench| {
                (bench.run.transcript.clone(), bench.run.usage, bench.turn().answer.clone())
            };
            assert_eq!(end(&resumed), end(&whole), "seed {seed}, after {length} events");
        }
    }
}

#[test]
fn a_cancel_at_any_point_starts_nothing_closes_every_call_and_can_be_continued() {
    for seed in 0..40 {
        let whole = reference(seed);
        for length in prefixes(&whole.log) {
            let mut bench = Bench::fold(&whole.log[..length]);
            bench.feed(Input::Cancel);
            assert_eq!(bench.play(|_| panic!("the model was called")), StopReason::Cancelled);
            assert!(
                !bench.log[length..]
                    .iter()
                    .any(|event| matches!(event, RunEvent::ToolDispatched { .. }))
            );
            bench.prompt(LIMITS);
            assert_eq!(bench.play(|_| says("done")), StopReason::Answered);
        }
    }
}

#[test]
fn status_and_budgets_fold_from_facts_alone() {
    let erase = |event: &RunEvent| {
        let mut payload = event.encode().unwrap();
        payload.content = kiroku_schemas::envelope::Content::Erased;
        RunEvent::decode(&payload).unwrap()
    };
    let facts = |bench: Bench| {
        (
            bench.run.status(),
            bench.run.steps,
            bench.run.usage,
            bench.turn().tokens,
            bench.run.retry_at(),
        )
    };
    for seed in 0..20 {
        let log = reference(seed).log;
        let erased: Vec<_> = log.iter().map(erase).collect();
        for length in OPENING..=log.len() {
            let bench = Bench::fold(&erased[..length]);
            assert_eq!(pending(&bench.run), Pending::Idle);
            assert_eq!(
                decide(&bench.run, Input::Cancel, Moment { now: NOW, jitter: 0.0 }),
                Err(Refusal::Erased)
            );
            assert_eq!(facts(bench), facts(Bench::fold(&log[..length])));
        }
    }
}

#[test]
fn events_in_any_order_fold_without_a_panic() {
    for seed in 0..200 {
        let mut log = reference(seed).log;
        fastrand::Rng::with_seed(seed).shuffle(&mut log);
        let bench = Bench::fold(&log);
        pending(&bench.run);
        assert_eq!(bench.run.version.0 as usize, log.len());
    }
}

#[test]
fn a_result_is_taken_once_and_only_for_a_call_under_way() {
    let mut bench = Bench::start(LIMITS);
    bench.answer(calls(&["command", "command", "command"]));
    bench.effects();
    bench.finish(CallId(1));
    for call in [1, 3, 4] {
        let report = Report {
            outcome: ToolOutcome::Ok,
            untrusted: false,
            lessons: vec![],
            quotes: vec![],
            exit_status: None,
            output: ToolOutput::default(),
        };
        let decided = decide(
            &bench.run,
            Input::ToolFinished(CallId(call), report),
            Moment { now: NOW, jitter: 0.0 },
        );
        assert_eq!(decided, Err(Refusal::Unexpected));
    }
}
