//! Conversations that outgrow their window.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const INSTRUCTION: &str = "Read every part, and \"report\" 語.";

fn is_for_summary(request: &Request) -> bool {
    request.texts("system")[0].starts_with("You summarise")
}

/// A model that reads a file `steps` times, with a window that it keeps to at three bytes a token.
fn reader(
    steps: usize,
    window: usize,
    summary: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Provider {
    let taken = AtomicUsize::new(0);
    Provider::new(move |request| {
        if request.bytes.len() > window * 3 {
            return error(400, "prompt is too long");
        } else if is_for_summary(request) {
            return summary(request);
        }
        let read = |offset: usize| {
            ("read_file", json!({ "path": "book", "offset": offset + 1, "limit": 10 }))
        };
        match taken.fetch_add(1, Ordering::SeqCst) + 1 {
            step if step >= steps => say("all read"),
            step => Reply::Call((0..=step % 3).map(|more| read((step + more) % 200)).collect()),
        }
    })
}

fn library(api: Api, provider: Provider, more: &str) -> World {
    let world = speaking(api, provider, more);
    world.write(
        "book",
        (0..250).map(|line| format!("line {line} {}\n", "語 word ".repeat(8))).collect::<String>(),
    );
    world
}

fn a_long_run_finishes(api: Api, steps: usize) {
    let settings = "models.lead.context_window = 32_000\nbudget.steps = 1000\nbudget.tokens = 100_000_000\ncompression.percent = 70";
    let world =
        library(api, reader(steps, 32_000, |it| say(&format!("summary {}", it.number))), settings);
    let run = world.json(&["run", INSTRUCTION]);
    assert_eq!((&run["answer"], &run["steps"]), (&json!("all read"), &json!(steps)));
    world.provider.assert_all_valid();
    let (requests, compressions) =
        (world.provider.requests(), world.count_events("compression.finished"));
    assert!(
        compressions >= steps / 100 && requests.len() == steps + compressions,
        "{compressions}"
    );
    for pair in requests.windows(2).filter(|pair| !is_for_summary(&pair[1])) {
        let head = &pair[1].texts("user")[0];
        assert!(head.ends_with(INSTRUCTION));
        if is_for_summary(&pair[0]) {
            assert_has(head, &[&format!("summary {}", pair[0].number)]);
        } else {
            assert!(prefix(&pair[1]).starts_with(&prefix(&pair[0])), "request {}", pair[1].number);
        }
    }
    // The originals are all still there.
    assert_eq!(
        world.kiroku(&["replay", "last", "--request", "3"]).exits(0).stdout.trim_end(),
        requests[2].text()
    );
    world.audit();
}

#[test]
fn a_thousand_steps_fit_a_window_of_32_000_tokens_and_replay() {
    a_long_run_finishes(Api::Chat, 1000);
}

#[test]
fn so_do_long_runs_whose_reasoning_is_signed() {
    a_long_run_finishes(Api::Anthropic, 100);
    a_long_run_finishes(Api::Responses, 100);
}

#[test]
fn with_no_window_in_the_settings_an_overflow_teaches_it() {
    let world = library(Api::Chat, reader(80, 12_000, |_| say("a summary")), "");
    assert_has(
        &world.kiroku(&["run", INSTRUCTION]).exits(0).stderr,
        &["prompt is too long", "compressing"],
    );
    assert_eq!(world.count_events("model.failed"), 1);
    assert!(world.count_events("compression.finished") > 2);
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn an_overflow_may_come_as_a_stop_reason_or_in_words_that_the_user_has_named() {
    let stop = json!({ "type": "message_delta", "delta": { "stop_reason": "model_context_window_exceeded" } });
    for refusal in [Reply::Events(vec![stop.to_string()]), error(500, "Eingabe zu lang")] {
        let replies = [sh("seq 3000"), sh("seq 3001"), refusal, say("a summary"), say("done")];
        let world = speaking(
            Api::Anthropic,
            Provider::new(move |it| replies[it.number].clone()),
            "models.lead.overflow_phrases = ['Zu Lang']",
        );
        assert_eq!(world.json(&["run", "go"])["answer"], "done");
        let requests = world.provider.requests();
        assert!(is_for_summary(&requests[3]) && requests[4].bytes.len() < requests[2].bytes.len());
    }
}

#[test]
fn a_request_that_cannot_shrink_is_not_sent_again_and_a_lack_of_memory_is_no_overflow() {
    for (refusal, words, requests) in [
        ("prompt is too long", "too long", 1),
        ("out of memory at context size 8192", "out of memory", 1),
    ] {
        let world = speaking(Api::Chat, Provider::new(move |_| error(400, refusal)), "");
        assert_has(&world.kiroku(&["run", &"word ".repeat(4000)]).exits(1).stderr, &[words]);
        assert_eq!(
            (world.provider.count(), world.count_events("compression.started")),
            (requests, 0)
        );
    }
}

#[test]
fn while_no_summary_can_be_had_nothing_is_dropped() {
    let settings = "models.lead.context_window = 10_000\nretry.attempts = 2";
    let world = library(Api::Chat, reader(15, 100_000, |_| error(529, "Overloaded")), settings);
    assert_has(
        &world.kiroku(&["run", INSTRUCTION]).exits(0).stderr,
        &["the conversation stays whole"],
    );
    assert_eq!((world.provider.last().step(), world.count_events("compression.finished")), (14, 0));
    world.audit();
}

#[test]
fn a_summary_has_its_own_model_survives_a_crash_and_keeps_the_todo_list() {
    let behaviour = |request: &Request| match (request.model(), request.number) {
        (_, 0) => call(
            "todo",
            json!({ "todos": [{ "id": "a", "content": "old chore", "status": "completed" }, { "content": "water the plants" }] }),
        ),
        ("fake", _) if request.number < 7 => Reply::Stall(vec![]),
        ("fake", _) => say("a summary"),
        (_, 1..=5) => sh(&format!("seq {}", 1100 + request.number)),
        _ => say("done"),
    };
    let world = speaking(
        Api::Chat,
        Provider::new(behaviour),
        "models.lead.context_window = 9_000\nside_models.summary = 'main'",
    );
    let run = world.spawn(&["run", "go"]);
    wait_until("a summary is asked for", || world.provider.models().contains(&"fake".to_owned()));
    run.kill();
    world.kiroku(&["resume"]).exits(0);
    let head = &world.provider.last().texts("user")[0];
    assert!(
        head.contains("a summary")
            && head.contains("[pending] water the plants")
            && !head.contains("old chore"),
        "{head}"
    );
    world.audit();
}

#[test]
fn a_summary_that_is_cut_off_stands_for_nothing() {
    for reason in ["content_filter", "length"] {
        let fragment = move |_: &Request| {
            Reply::Events(vec![delta(json!({ "content": "## What the" })), finish(reason)])
        };
        let world = library(
            Api::Chat,
            reader(15, 100_000, fragment),
            "models.lead.context_window = 10_000",
        );
        assert_has(
            &world.kiroku(&["run", INSTRUCTION]).exits(0).stderr,
            &["the summary was cut off"],
        );
        assert_eq!(world.count_events("compression.finished"), 0);
    }
}

#[test]
fn a_summarisers_rate_limit_holds_up_no_other_model() {
    let summary = |request: &Request| {
        if request.model() == "fake" { throttle(8 * 3600) } else { say("a summary") }
    };
    let world = library(
        Api::Chat,
        reader(15, 100_000, summary),
        "models.lead.context_window = 10_000\nside_models.summary = 'main'",
    );
    assert_eq!(world.json(&["run", INSTRUCTION])["answer"], "all read");
    assert_eq!(world.provider.models().iter().filter(|model| *model == "fake").count(), 1);
}
