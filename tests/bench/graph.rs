//! How long `kiroku graph` takes to print 2,000 skills and 20,000 runs.
//!
//! The events are written straight to a log, and `kiroku rebuild` makes the projections from them.

use kiroku_schemas::envelope::{Actor, NewEvent, Payload};
use kiroku_schemas::events::{
    Author, Change, LessonEvent, LessonRevised, RunEvent, SkillFile, Source, Subject,
};
use kiroku_schemas::{LessonId, RunId, StreamId, Timestamp, Version};
use kiroku_store::{Append, Head, Location, Store};
use serde_json::{from_value, json};

use crate::gauges::{median_ms, scratch};
use crate::kiroku::Home;
use crate::model::Model;

const SKILLS: usize = 2000;
const MEMORIES: usize = 1000;
const RUNS: usize = 20_000;
const TRIALS: usize = 5;

fn run_id(number: usize) -> RunId {
    format!("01900000-0000-7000-8000-{number:012x}").parse().unwrap()
}

fn name(number: usize) -> String {
    format!("skill-{number}")
}

fn stream(id: StreamId, payloads: impl IntoIterator<Item = Payload>) -> Append {
    let time = Timestamp::from(jiff::Timestamp::now());
    Append::new(
        id,
        Head::default(),
        payloads
            .into_iter()
            .map(|payload| NewEvent { time, actor: Actor::Engine, cause: None, payload })
            .collect(),
    )
}

fn lesson(id: LessonId, number: usize, change: Change) -> Append {
    let source = Some(Source { run: run_id(number * 7 % RUNS), event: Version(1), review: None });
    let facts = LessonRevised {
        author: Author::Agent,
        source,
        subject: (!id.is_skill()).then(Subject::default),
        ..LessonRevised::default()
    };
    stream(id.stream(), [LessonEvent::Revised { facts, content: Some(change) }.encode().unwrap()])
}

fn skill(number: usize) -> Append {
    let front = format!(
        "name: {}\ndescription: Does one thing well.\nmetadata:\n  related_skills: {}",
        name(number),
        name(number / 2)
    );
    let file =
        SkillFile::of(format!("---\n{front}\n---\n{}", "Do the next step.\n".repeat(100)), false);
    let change = Change {
        category: Some(format!("category-{}", number % 20)),
        files: [("SKILL.md".to_owned(), Some(file))].into(),
        ..Change::default()
    };
    lesson(LessonId::skill(&name(number)), number, change)
}

fn memory(number: usize) -> Append {
    let text = Some(format!("Use {} before a release.", name(number)));
    lesson(LessonId::memory(&format!("{number:08x}")), number, Change { text, ..Change::default() })
}

/// It uses two skills.
fn run(number: usize, random: &mut fastrand::Rng) -> Append {
    let used = [(); 2].map(|()| json!({ "lesson": LessonId::skill(&name(random.usize(..SKILLS))), "revision": 1, "how": "used" }));
    let limits =
        json!({ "steps": 90, "tokens": 1000, "repeats": 0, "attempts": 1, "first_delay_ms": 1 });
    let usage = json!({ "input_tokens": 100, "output_tokens": 10, "cached_tokens": 0 });
    macro_rules! of {
        ($($json:tt)+) => { from_value(json!($($json)+)).unwrap() };
    }
    let events = [
        RunEvent::RunCreated { facts: of!({}) },
        RunEvent::MessageQueued {
            facts: of!({}),
            content: of!({ "text": format!("Cut release {number}, and write its notes") }),
        },
        RunEvent::TurnStarted {
            facts: of!({ "limits": limits, "executor": "local", "network": false }),
        },
        RunEvent::ModelReplied {
            facts: of!({ "finish": "complete", "usage": usage, "first_call": 1, "calls": 1 }),
            content: of!({}),
        },
        RunEvent::ToolFinished {
            facts: of!({ "call": 1, "outcome": "ok", "lessons": used }),
            content: of!({ "text": "" }),
        },
        RunEvent::TurnEnded { facts: of!({ "reason": "answered" }), content: of!({}) },
    ];
    stream(run_id(number).into(), events.iter().map(|event| event.encode().unwrap()))
}

pub(crate) async fn measure(model: &Model) {
    let (state, mut random) = (scratch(), fastrand::Rng::with_seed(1));
    let home = Home::new(state.path(), model, "");
    let store = Store::open(&Location::Sqlite(home.path.join("kiroku.db"))).await.unwrap();
    let streams: Vec<_> = (0..SKILLS)
        .map(skill)
        .chain((0..MEMORIES).map(memory))
        .chain((0..RUNS).map(|it| run(it, &mut random)))
        .collect();
    for some in streams.chunks(500) {
        store.commit(some.to_vec()).await.unwrap();
    }
    store.close().await;
    home.kiroku(&["rebuild"]).await;
    print!("{}", home.kiroku(&["graph", "stats"]).await);
    for format in ["text", "json", "dot", "mermaid"] {
        let ms =
            median_ms(TRIALS, async || drop(home.kiroku(&["graph", "--format", format]).await))
                .await;
        println!("{format}: {ms:.0} ms");
    }
}
