//! Random workflows, whose children end at random, with cancels and retries between.

use std::collections::BTreeMap;

use fastrand::Rng;
use kiroku_schemas::Period;
use kiroku_schemas::workflow::{
    Launch, Step, StepOutcome, StepState, StepStatus, Texts, When, Whens,
};

use super::*;

struct Trial {
    random: Rng,
    run: Run,
    now: Timestamp,
    /// How often each has completed with a child, or an answer.
    completions: BTreeMap<StepRef, u32>,
    children: u32,
}

fn random_launch(random: &mut Rng) -> Launch {
    let mut launch = Launch::default();
    for number in 0..random.u8(1..8) {
        let mut step = Step {
            needs: (0..number)
                .filter(|_| random.u8(..3) == 0)
                .map(|earlier| earlier.to_string())
                .collect(),
            when: Whens::One(match random.bool() {
                true => When::Success,
                false => random
                    .choice([
                        When::Success,
                        When::NoFailure,
                        When::Failure,
                        When::Denied,
                        When::Always,
                    ])
                    .unwrap(),
            }),
            for_each: (random.u8(..4) == 0).then(|| Texts::List(vec![])),
            width: Some(random.u32(1..3)),
            retries: random.u32(..3),
            timeout: random.bool().then_some(Period::seconds(5)),
            may_fail: random.u8(..6) == 0,
            until: (random.u8(..4) == 0).then(String::new),
            max: Some(3),
            ..Step::default()
        };
        match random.u8(..5) {
            0 => step.approve = Some(String::new()),
            1 => step.sleep = Some(Period::seconds(3)),
            _ => step.agent = Some(String::new()),
        }
        launch.definition.workflow.steps.insert(number.to_string(), step);
    }
    launch
}

impl Trial {
    fn give(&mut self, input: Input) {
        for event in decide(&self.run, input, Moment { now: self.now, jitter: 0.5 }).unwrap() {
            let ending = match &event {
                RunEvent::StepFinished { facts, .. } if !facts.is_round => {
                    Some((&facts.at, facts.outcome))
                }
                RunEvent::StepJudged { facts, .. } if facts.repeat_at.is_none() => {
                    Some((&facts.at, facts.outcome))
                }
                _ => None,
            };
            if let Some((at, StepOutcome::Completed)) = ending {
                *self.completions.entry(at.clone()).or_default() += 1;
            }
            let version = self.run.version.next();
            apply(&mut self.run, version, self.now, event);
        }
    }

    fn flow(&self) -> &Flow {
        self.run.flow.as_ref().unwrap()
    }

    fn open(&mut self, at: StepRef) {
        let (flow, step) = (self.flow(), self.flow().step(&at.step).unwrap().clone());
        for need in &step.needs {
            let status = flow.state_of(need).status;
            let is_met = status == StepStatus::Ended(StepOutcome::Completed)
                || step.when != Whens::default()
                || flow.step(need).unwrap().may_fail;
            assert!(
                matches!(status, StepStatus::Ended(_)) && is_met,
                "{at} began though {need} is {status}"
            );
        }
        let StepState { attempts, repeats, .. } = flow.state(&at);
        assert!(repeats < 3 && attempts < (step.retries + 1) * (repeats + 1));
        self.children += 1;
        let opening = match () {
            () if at.item.is_none() && self.random.u8(..10) == 0 => Opening::Skip,
            () if at.item.is_none() && step.for_each.is_some() => {
                Opening::Items(vec![Default::default(); self.random.usize(..4)])
            }
            () if step.approve.is_some() => Opening::Ask(String::new(), Duration::from_secs(60)),
            () if let Some(length) = step.sleep => Opening::Sleep(length.0),
            () => Opening::Child(
                format!("00000000-0000-7000-8000-{:012}", self.children).parse().unwrap(),
            ),
        };
        self.give(Input::Opened(at, opening));
    }

    fn perform(&mut self, effects: Vec<Effect>, may_fail: bool) {
        // What the queue is told must bring a server back for each of these.
        let due_at = self.run.due_at().unwrap();
        for effect in &effects {
            match *effect {
                Effect::Sleep(time) | Effect::Alarm(time) => assert!(due_at <= time),
                Effect::Follow { child, stop } => assert!(if stop {
                    due_at <= self.now
                } else {
                    self.run.awaited().contains(&child)
                }),
                _ => unreachable!(),
            }
        }
        let is_wanted = |it: &Effect| may_fail || !matches!(it, Effect::Alarm(_));
        match self.random.choice(effects.into_iter().filter(is_wanted).collect::<Vec<_>>()).unwrap()
        {
            Effect::Follow { child, stop } => {
                let outcome = match self.random.u8(..3) {
                    0 if stop => StepOutcome::Cancelled,
                    1 if may_fail => StepOutcome::Failed,
                    _ => StepOutcome::Completed,
                };
                let child = ChildSummary {
                    verified: None,
                    run: child,
                    exit_status: None,
                    untrusted: false,
                    charged: Share::default(),
                    usage: Usage::default(),
                };
                self.give(Input::StepEnded(StepReport {
                    outcome,
                    child,
                    result: StepResult::default(),
                    signals: vec![],
                }));
            }
            Effect::Sleep(time) | Effect::Alarm(time) => {
                self.now = self.now.max(time);
                self.give(Input::TimerFired);
            }
            _ => unreachable!(),
        }
    }

    fn work_a_turn(&mut self, may_fail: bool) {
        self.give(Input::Message(MessageQueued::default(), Prompt::default()));
        self.give(Input::Begin(TurnStarted {
            limits: LIMITS,
            executor: String::new(),
            host: None,
            network: false,
            unattended: false,
            sandbox: None,
            hooks: Default::default(),
        }));
        for _ in 0..2000 {
            for step in self.flow().describe().steps {
                let active = step.items.iter().filter(|it| {
                    !matches!(it.state.status, StepStatus::Pending | StepStatus::Ended(_))
                });
                assert!(
                    active.count() <= self.flow().step(&step.name).unwrap().width.unwrap() as usize
                );
            }
            let asked = self.run.asks().next().map(|ask| ask.facts.call);
            match (pending(&self.run), asked) {
                (Pending::Idle, None) => return assert!(self.run.status().is_finished()),
                _ if may_fail && self.random.u8(..60) == 0 => {
                    let cancel = if self.random.bool() { Input::Cancel } else { Input::Abort };
                    self.give(cancel)
                }
                (pending, Some(call))
                    if pending == Pending::Idle || !may_fail || self.random.bool() =>
                {
                    let decision = if may_fail && self.random.bool() {
                        Decision::Deny
                    } else {
                        Decision::Approve
                    };
                    self.give(Input::Answer(call, Answer { decision, text: String::new() }, None));
                }
                (Pending::Prepare(Preparation::Advance), _) => self.give(Input::Advance),
                (Pending::Prepare(Preparation::Conclude), _) => self.give(Input::Concluded(None)),
                (Pending::Prepare(Preparation::Open(at)), _) => self.open(at),
                (Pending::Prepare(Preparation::Judge(at)), _) => {
                    let is_last =
                        self.random.bool() || (!may_fail && self.flow().state(&at).repeats > 0);
                    self.give(Input::Judged(at, Ok(is_last)))
                }
                (Pending::Perform(effects), _) => self.perform(effects, may_fail),
                (other, _) => panic!("{other:?}"),
            }
        }
        panic!("it does not end");
    }
}

#[test]
fn any_workflow_ends_in_order_and_a_retry_repeats_no_ordinary_step_that_has_completed() {
    let mut endings = vec![];
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let launch = random_launch(&mut random);
        let mut trial = Trial {
            random,
            run: Run::default(),
            now: NOW,
            completions: BTreeMap::new(),
            children: 0,
        };
        trial.give(Input::Create(RunCreated::default()));
        trial.give(Input::Define(launch.clone().into(), None));
        trial.work_a_turn(true);
        assert!(
            trial
                .flow()
                .describe()
                .steps
                .iter()
                .all(|it| matches!(it.state.status, StepStatus::Ended(_))),
            "seed {seed}"
        );
        endings.push(trial.run.status());
        if trial.run.status() != RunStatus::Completed {
            trial.work_a_turn(false);
        }
        assert_eq!(trial.run.status(), RunStatus::Completed, "seed {seed}");

        // Only what has run in spite of a failure runs again after it.
        let workflow = &launch.definition.workflow;
        let is_ordinary = |name: &str| {
            workflow
                .before(name)
                .into_iter()
                .chain([name])
                .all(|it| workflow.steps[it].when.is_ordinary())
        };
        assert!(
            trial.completions.iter().all(|(at, times)| *times == 1 || !is_ordinary(&at.step)),
            "seed {seed}"
        );
    }
    for status in [RunStatus::Completed, RunStatus::Failed, RunStatus::Cancelled] {
        assert!(endings.iter().filter(|it| **it == status).count() > 30, "{status}");
    }
}
