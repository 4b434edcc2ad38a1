//! The screens, drawn without a terminal.

use crate::conversation::Change;

use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{Decision, MessageMode};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr as _;

use super::screen::{Input, Order, Screen};

const RUN: &str = "01890000-0000-7000-8000-0000aabbccdd";
const TIME: &str = "2027-01-01T00:00:00Z";

fn usage() -> Value {
    json!({ "input_tokens": 1200, "output_tokens": 34, "cached_tokens": 0, "cache_write_tokens": 0, "estimated": false })
}

fn run(prompt: &str, asks: Option<&str>) -> RunObject {
    let request = |text| {
        json!({
            "id": "", "run": RUN, "call": 2, "kind": "approval", "tool": "terminal", "text": text,
            "arguments": "", "rules": [], "choices": [], "requested_at": TIME, "expires_at": TIME,
        })
    };
    let run = json!({
        "id": RUN, "status": if asks.is_some() { "waiting" } else { "completed" }, "prompt": prompt, "model": "main", "workspace": "/srv/projects/clients/shop",
        "outcome": "unchecked", "activity": asks.map(|_| json!({ "kind": "asking" })), "approvals": Vec::from_iter(asks.map(request)),
        "labels": {}, "reviews": [], "lessons": [], "children": [], "after": [], "fresh_workspace": false, "priority": 0,
        "queued_messages": 0, "turns": 1, "steps": 1, "usage": usage(), "children_usage": usage(), "version": 9,
        "created_at": TIME, "updated_at": TIME,
    });
    serde_json::from_value(run).unwrap()
}

fn screen(happenings: &[Value]) -> Screen {
    let commands = ["status", "stop", "skills"].map(|it| (it.to_owned(), format!("about {it}")));
    let mut screen = Screen::new(commands.into(), vec!["older".to_owned(), "newer".to_owned()]);
    for what in happenings {
        let what = serde_json::from_value(what.clone()).unwrap();
        let beat = kiroku_schemas::timeline::TimelineEntry {
            version: Default::default(),
            time: Default::default(),
            inherited: false,
            what,
        };
        screen.take(Input::Change(Change::TimelineEntry(beat)));
    }
    screen
}

fn press(screen: &mut Screen, code: KeyCode, modifiers: KeyModifiers) -> Option<Order> {
    screen.take(Input::Terminal(Event::Key(KeyEvent::new(code, modifiers))))
}

fn key(screen: &mut Screen, code: KeyCode) -> Option<Order> {
    press(screen, code, KeyModifiers::NONE)
}

fn paste(screen: &mut Screen, text: &str) {
    screen.take(Input::Terminal(Event::Paste(text.to_owned())));
}

fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    let row = |cells: &[ratatui::buffer::Cell]| {
        let mut text = String::new();
        for (column, cell) in cells.iter().enumerate() {
            // A wide character covers the next cell.
            text.extend((text.width() <= column).then(|| cell.symbol()));
        }
        text.trim_end().to_owned()
    };
    terminal.backend().buffer().content.chunks(width.into()).map(row).collect::<Vec<_>>().join("\n")
}

fn conversation() -> Screen {
    screen(&[
        json!({ "kind": "prompt", "actor": "user", "mode": "queue", "text": "ログを調べて、原因を短く説明してください。" }),
        json!({ "kind": "call", "call": 1, "tool": "terminal", "subject": "cat log", "arguments": "" }),
        json!({ "kind": "result", "call": 1, "outcome": "ok", "text": "first\n1\n2\none\u{1b}[2J\ntwo\nthree\nfour\nfive" }),
        json!({ "kind": "reply", "reasoning": "", "usage": usage(),
            "text": "# Cause\n\nThe **disk** is full, so [the job](https://ci.example) could not write.\n\n1. 古いログを消します。それから再実行します。\n   - `rm old.log`\n\n```sh\ndf -h\n```" }),
    ])
}

#[test]
fn a_conversation_wraps_and_folds() {
    let mut screen = conversation();
    screen.take(Input::Change(Change::State(run("", None).into())));
    insta::assert_snapshot!(drawn(&mut screen, 36, 30));
    press(&mut screen, KeyCode::Char('o'), KeyModifiers::CONTROL);
    assert!(
        drawn(&mut screen, 36, 40).contains("first") && !drawn(&mut screen, 36, 8).contains("five")
    );
    (0..6).for_each(|_| _ = key(&mut screen, KeyCode::PageUp));
    assert!(drawn(&mut screen, 36, 8).contains("five"));
    for (width, height) in [(1, 1), (2, 30), (5, 4)] {
        assert_eq!(drawn(&mut screen, width, height).split('\n').count(), usize::from(height));
    }
}

#[test]
fn an_approval_takes_a_clear_answer_and_no_stray_enter() {
    let mut screen = screen(&[]);
    screen.take(Input::Change(Change::Text("I will remove **the bui".to_owned())));
    screen.take(Input::Change(Change::State(run("", Some("rm -rf build")).into())));
    insta::assert_snapshot!(drawn(&mut screen, 60, 13));
    assert_eq!(key(&mut screen, KeyCode::Enter), None);
    paste(&mut screen, "yes, but why?");
    assert_eq!(
        key(&mut screen, KeyCode::Enter),
        Some(Order::Say("yes, but why?".to_owned(), MessageMode::Steer))
    );
    paste(&mut screen, "a");
    assert!(
        matches!(key(&mut screen, KeyCode::Enter), Some(Order::Answer(_, it)) if it.decision == Decision::Always)
    );
    assert_eq!(key(&mut screen, KeyCode::Esc), Some(Order::Stop));
}

#[test]
fn an_approval_that_is_taller_than_the_screen_must_be_read_first() {
    let mut screen = screen(&[]);
    let mut run = run("", Some(&format!("rm -r d{}", "\necho".repeat(8))));
    run.approvals.iter_mut().for_each(|it| it.arguments = json!({ "workdir": "sub" }).to_string());
    screen.take(Input::Change(Change::State(run.into())));
    let shown = drawn(&mut screen, 60, 14);
    assert!(shown.contains("(in the folder sub)") && shown.contains("more above"), "{shown}");
    paste(&mut screen, "y");
    assert_eq!(key(&mut screen, KeyCode::Enter), None);
    key(&mut screen, KeyCode::PageUp);
    assert!(drawn(&mut screen, 60, 14).contains("rm -r d"));
    paste(&mut screen, "y");
    assert!(matches!(key(&mut screen, KeyCode::Enter), Some(Order::Answer(..))));
}

#[test]
fn commands_are_completed_and_history_keeps_what_was_typed() {
    let mut screen = screen(&[]);
    paste(&mut screen, "/st");
    insta::assert_snapshot!(drawn(&mut screen, 60, 21));
    let mut after = |code| {
        key(&mut screen, code);
        screen.typed()
    };
    let keys = [
        KeyCode::Tab,
        KeyCode::Char('a'),
        KeyCode::Tab,
        KeyCode::Up,
        KeyCode::Up,
        KeyCode::Up,
        KeyCode::Down,
        KeyCode::Down,
    ];
    assert_eq!(
        keys.map(&mut after),
        ["/st", "/sta", "/status ", "newer", "older", "older", "newer", "/status "]
    );
}

#[test]
fn a_paste_is_not_sent_and_a_refused_message_comes_back() {
    let mut screen = screen(&[]);
    paste(&mut screen, "one\r\ntwo\rthree");
    let sent = press(&mut screen, KeyCode::Char('x'), KeyModifiers::CONTROL);
    assert_eq!(
        (sent, screen.typed()),
        (Some(Order::Say("one\ntwo\nthree".to_owned(), MessageMode::Interrupt)), String::new())
    );
    screen.take(Input::Refused { why: "no".to_owned(), unsent: "one".to_owned() });
    assert_eq!(screen.typed(), "one");
}

#[test]
fn the_picker_filters_past_runs() {
    let mut screen = screen(&[]);
    screen.take(Input::Runs(vec![
        run("Fix the build", None),
        run("翻訳して\nfix", Some("")),
        run("Other", None),
    ]));
    [KeyCode::Char('f'), KeyCode::Down, KeyCode::Down]
        .into_iter()
        .for_each(|code| _ = key(&mut screen, code));
    insta::assert_snapshot!(drawn(&mut screen, 70, 5));
    assert_eq!(key(&mut screen, KeyCode::Enter), Some(Order::Open(RUN.parse().unwrap())));
}

#[test]
fn tables_and_todo_lists_are_laid_out() {
    let table = "| item | n | note |\n|---|--:|---|\n| りんご | 12 | **ripe**, and to be sold before the week is over |\n| pear | 3 |\n\n- [x] counted";
    let mut screen = screen(&[
        json!({ "kind": "call", "call": 1, "tool": "todo", "subject": "{}", "arguments": "" }),
        json!({ "kind": "result", "call": 1, "outcome": "ok", "text": "1 [completed] Count\n2 [in_progress] Sell [all] of it\n3 [pending] Rest" }),
        json!({ "kind": "reply", "reasoning": "", "usage": usage(), "text": table }),
    ]);
    screen.take(Input::Whereabouts(
        ["/srv/projects/clients/shop", "main", "bubblewrap"].map(str::to_owned).into(),
    ));
    insta::assert_snapshot!(drawn(&mut screen, 40, 18));
    assert_eq!(drawn(&mut screen, 2, 18).split('\n').count(), 18);
}
