//! The web console in headless Chromium.

use reqwest::Method;
use serde_json::{Value, json};

use super::{client, world};
use crate::gateway::order;
use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)><script>alert(2)</script>";

struct Browser(Dialogue);

impl Browser {
    fn signed_in(world: &World, server: &Server) -> Self {
        let mut browser = Self(client(world, "browser.py", &server.url));
        browser.will(json!(["go", "board"]));
        for (token, next) in [("wrong", "text=That token is unknown"), (TOKEN, "h1:text('Board')")]
        {
            browser.will(json!(["fill", "#token", token]));
            browser.will(json!(["press", "#token", "Enter"]));
            browser.see(next);
        }
        browser
    }

    #[track_caller]
    fn will(&mut self, order: Value) -> Value {
        self.0.say(&order);
        let mut answer = self.0.hear();
        assert!(answer["error"].is_null(), "{order}: {}", answer["error"].as_str().unwrap());
        answer["result"].take()
    }

    #[track_caller]
    fn see(&mut self, selector: &str) -> String {
        self.will(json!(["see", selector])).as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn click(&mut self, selector: &str) {
        self.will(json!(["click", selector]));
    }

    #[track_caller]
    fn send(&mut self, label: &str, text: &str) {
        let field = format!("textarea[aria-label^='{label}']");
        self.will(json!(["fill", field, text]));
        self.will(json!(["press", field, "Control+Enter"]));
    }

    #[track_caller]
    fn assert_sound(&mut self) {
        let script = "[document.querySelectorAll('main img, main script').length, document.documentElement.scrollWidth <= innerWidth]";
        assert_eq!(
            (self.will(json!(["evaluate", script])), self.will(json!(["faults"]))),
            (json!([0, true]), json!([]))
        );
    }
}

#[test]
fn a_run_is_started_approved_watched_wound_back_and_forked() {
    let world = world();
    world.configure("approvals.ask = ['echo*']");
    let server = world.serve();
    let mut browser = Browser::signed_in(&world, &server);
    browser.send(
        "What should",
        &format!("$ echo '{MARKUP}'; until [ -e gate ]; do sleep 0.2; echo tick; done"),
    );
    assert_has(&browser.see(".asks pre"), &[MARKUP]);
    browser.click("button:text-is('Approve')");
    browser.see(".call > .output:has-text('tick')");
    let run = world.json(&["show", "last"]);
    world.write(format!("{}/gate", run["workspace"].as_str().unwrap()), "");
    assert_has(&browser.see("li.reply"), &[MARKUP]);
    browser.see("header .badge.plain:text('completed')");
    browser.see("header .badge:text('unchecked')");
    browser.send("Send a message", "second");
    browser.see("li.reply:has-text('heard second.')");

    let events = world.events(run["id"].as_str().unwrap());
    let end = &events.iter().find(|it| it["kind"] == "turn.ended").unwrap()["version"];
    browser.will(json!(["fill", "input[type=range]", end.to_string()]));
    browser.will(json!(["lose", "li.reply:has-text('heard second.')"]));
    let seen = browser.see(".messages");
    assert!(
        seen.contains("You are Kiroku") && seen.contains(MARKUP) && !seen.contains("heard second"),
        "{seen}"
    );
    browser.assert_sound();
    browser.send("Another prompt", "other");
    browser.see("li.reply:has-text('heard other.')");
    assert_eq!(
        (&world.json(&["show", "last"])["forked_at"], &world.provider.last().texts("user")[1..]),
        (end, &["other".to_owned()][..])
    );

    browser.click("nav >> text=Board");
    browser.see("[aria-label=Finished] .card:has-text('onerror')");
    browser.assert_sound();
    browser.click("text=Sign out");
    browser.see("#token");
}

#[test]
fn every_page_fits_a_phone_and_the_graph_leads_to_the_run_that_has_taught() {
    let world = world();
    let skill = |step| format!("---\nname: deploy\ndescription: Deploys {MARKUP}\n---\n{step}\n");
    let teach = |action, step| {
        let call = order(
            "skill_manage",
            json!({ "action": action, "name": "deploy", "content": skill(step) }),
        );
        world.json(&["run", &call])["id"].as_str().unwrap().to_owned()
    };
    let teacher = teach("create", "Push.");
    world.kiroku(&["skills", "pin", "deploy"]).exits(0);
    teach("edit", "Test, then push.");
    world.kiroku(&["memory", "add", &format!("To deploy, {MARKUP}")]).exits(0);
    world.write(world.home.join("skills/<img src=x onerror=alert(3)>/SKILL.md"), "no front matter");
    world.write(
        "flow.yaml",
        format!(
            "steps:\n  first: {{ shell: 'true' }}\n  second: {{ needs: first, shell: '{}' }}",
            gated("gate").replace('\'', "''")
        ),
    );
    world.kiroku(&["cron", "add", "0 0 1 1 *", "--name", "yearly", "--prompt", MARKUP]).exits(0);
    world.kiroku(&["workflow", "submit", "flow.yaml", "--workspace", "."]).exits(0);
    let server = world.serve();
    let mut browser = Browser::signed_in(&world, &server);

    browser.click("nav >> text=Graph");
    browser.will(json!(["press", "g.node.skill", "Enter"]));
    browser.click(".evidence a[href^='#/runs/']");
    browser.see(&format!(
        "header .mono:text('{}')",
        teacher.rsplit('-').next().unwrap().get(4..).unwrap()
    ));
    browser.click("nav >> text=Workflows");
    browser.see(".step.live:has-text('second')");
    world.write("gate", "");
    browser.see(".step.good:has-text('second')");

    browser.will(json!(["resize", 360]));
    for (page, part) in [
        ("board", ".card"),
        ("runs", "td:has-text('deploy')"),
        (&format!("runs/{teacher}/9"), ".messages"),
        ("skills", ".card:has-text('onerror')"),
        ("graph", "g.node.memory"),
        ("schedules/yearly", "pre:has-text('onerror')"),
        ("usage", ".bar span"),
        ("approvals", ".added:has-text('Test, then push.')"),
    ] {
        browser.will(json!(["go", page]));
        browser.see(part);
        browser.assert_sound();
    }
    browser.click("button:text-is('Accept')");
    browser.see("text=Nothing waits for you");
    browser.will(json!(["go", "skills/deploy"]));
    browser.click("summary");
    browser.see(".removed:has-text('Push.')");
    browser.will(json!(["go", "schedules"]));
    browser.click("button:text-is('Pause')");
    browser.see(".badge:text('paused')");
    browser.assert_sound();
}

#[test]
fn the_page_is_strict_and_nothing_that_another_site_can_send_is_a_token() {
    let world = world();
    let server = world.serve();
    let page = server.request(Method::GET, "/").send().unwrap();
    assert_has(
        page.headers()["content-security-policy"].to_str().unwrap(),
        &["default-src 'none'", "frame-ancestors 'none'"],
    );
    assert!(!page.headers().contains_key("set-cookie"));
    let preflight = server
        .request(Method::OPTIONS, "/v1/runs")
        .header("origin", "https://other.example")
        .send()
        .unwrap();
    assert!(
        !preflight.status().is_success()
            && !preflight.headers().contains_key("access-control-allow-origin")
    );
    send(
        server
            .request(Method::POST, "/v1/runs")
            .header("cookie", format!("kiroku-token={TOKEN}"))
            .body(r#"{"prompt":"x"}"#),
    )
    .is(401);
}

#[test]
fn a_runs_files_are_shown_at_each_version_downloaded_and_undone() {
    let world = world();
    let server = world.serve();
    world.write("notes", "first\n");
    let path = server.submit_in(&world, &format!("$ echo '{MARKUP}' | tee notes > '<b>new'"));
    let (run, mut browser) = (server.wait(&path), Browser::signed_in(&world, &server));
    browser.will(json!(["go", format!("runs/{}", run["id"].as_str().unwrap())]));
    browser.click(".changes summary:text('Changed 2 files')");
    assert_has(&browser.see(".changes .diff:has(.removed)"), &["-first", MARKUP]);
    assert_has(
        browser.will(json!(["download", ".files button:text('Download')"])).as_str().unwrap(),
        &["<b>new", MARKUP],
    );
    browser.will(json!(["press", "input[type=range]", "Home"]));
    browser.see(".files h2:text('Files at version 1')");
    browser.click(".files summary:text('All files')");
    browser.click(".files summary:has-text('notes')");
    assert_eq!(browser.see(".files details details pre"), "first\n");
    browser.click("button:text-is('Now')");
    browser.click(".files button:text-is('Undo')");
    browser.see(".files :text('No file has been changed')");
    assert_eq!([world.read("notes"), world.read("<b>new")], ["first\n", ""]);
    browser.assert_sound();
}

#[test]
fn what_is_wrong_is_shown_beside_every_page() {
    let world = World::scripted(vec![]);
    let server = world.serve();
    world.kiroku(&["pause"]).exits(0);
    Browser::signed_in(&world, &server).see(".troubles p:has-text('all work is paused')");
}

#[test]
fn a_stored_workflow_is_started_from_its_form_and_its_steps_are_read() {
    let world = world();
    let yaml = "name: release
inputs: { note: , stage: { options: [test, live], default: test }, count: { type: integer, default: 2 } }
steps:
  each: { for_each: 'range(inputs.count) | list', shell: 'echo $NOTE; test $I = 0', env: { NOTE: '{{ inputs.note }}', I: '{{ item }}' }, may_fail: true }
  gate: { needs: each, approve: 'To {{ inputs.stage }}?' }";
    world.write("flow.yaml", yaml);
    world.json(&["workflow", "add", "flow.yaml"]);
    world.json(&[
        "cron",
        "add",
        "every 1s",
        "--name",
        "often",
        "--workflow",
        "release",
        "--input",
        "note=x",
    ]);
    let server = world.serve();
    let mut browser = Browser::signed_in(&world, &server);
    browser.will(json!(["go", "workflows"]));
    browser.click("summary:has-text('release')");
    browser.will(json!(["fill", "textarea[name=note]", MARKUP]));
    browser.click("button:text-is('Start')");
    assert_has(
        &browser.see(".asks"),
        &["The workflow release needs approval", "for owner", "To test?"],
    );
    assert!(browser.see(".step:has-text('each') .duration").ends_with('s'));
    browser.click(".step:has-text('each')");
    assert_has(&browser.see(".chosen tbody tr:has-text('failed')"), &[MARKUP, "exit status 1"]);
    browser.assert_sound();
    browser.will(json!(["go", "schedules/often"]));
    browser.see("td:has-text('had not finished')");
}

#[test]
fn markdown_is_drawn_and_its_html_stays_text() {
    let world = world();
    let deep = "> ".repeat(500);
    let text = format!(
        "# Plan\n\n3. one\n   - *inner*\n\n| a | n |\n|---|--:|\n| `x` | 12 |\n\n[pay](https://evil.example) {MARKUP}\n\n{deep}bottom"
    );
    let run = world.json(&["run", &format!("say {text}")]);
    let server = world.serve();
    let mut browser = Browser::signed_in(&world, &server);
    browser.will(json!(["go", format!("runs/{}", run["id"].as_str().unwrap())]));
    let parts = [
        ".prose h3",
        ".prose ol[start='3'] ul em",
        ".prose tr:not(.head) td.right",
        ".prose td code",
        ".prose blockquote",
    ];
    assert_eq!(parts.map(|it| browser.see(it)), ["Plan", "inner", "12", "x", "bottom"]);
    assert_has(&browser.see(".prose"), &["pay (https://evil.example)", MARKUP]);
    let count = "document.querySelectorAll('.prose :is(a, img, script)').length";
    assert_eq!(
        [browser.will(json!(["evaluate", count])), browser.will(json!(["faults"]))],
        [json!(0), json!([])]
    );
}
