//! A real Chromium in the sandbox, against `tests/fakes/shop.py`.

use serde_json::{Value, json};

use crate::support::*;

struct Shop {
    host: String,
    process: Process,
    /// Its pages try to reach this.
    other: std::net::TcpListener,
}

impl Shop {
    fn start() -> Self {
        let other = std::net::TcpListener::bind("127.0.0.3:0").unwrap();
        other.set_nonblocking(true).unwrap();
        let arguments =
            [format!("{FAKES}/shop.py"), format!("{FAKES}/../fixtures/documents/report.pdf")];
        let mut command = std::process::Command::new(python());
        let process =
            Process::start(command.args(arguments).arg(other.local_addr().unwrap().to_string()));
        wait_until("the shop listens", || process.stdout().ends_with('\n'));
        Self { host: process.stdout().trim().to_owned(), process, other }
    }

    fn open(&self, path: &str) -> (&'static str, Value) {
        ("browser_navigate", json!({ "url": format!("http://{}{path}", self.host) }))
    }

    fn log_in(&self) -> Vec<(&'static str, Value)> {
        let enter = ("browser_press", json!({ "key": "Enter" }));
        vec![self.open("/"), fill("Name", "ana"), fill("Password", "open sesame"), enter]
    }
}

fn fill(name: &str, text: &str) -> (&'static str, Value) {
    ("browser_type", json!({ "ref": name, "text": text }))
}

fn click(name: &str) -> (&'static str, Value) {
    ("browser_click", json!({ "ref": name }))
}

/// A model that takes these steps, and looks each `ref` up by its name. `say` ends a turn.
fn visitor(steps: Vec<(&'static str, Value)>) -> World {
    World::new(Provider::new(move |request| {
        let seen = request.texts("tool").concat();
        match steps.get(request.step()).cloned() {
            None | Some(("say", _)) => say("done"),
            Some((tool, mut arguments)) => {
                if let Some(name) = arguments["ref"].as_str() {
                    let found = seen
                        .rsplit_once(&format!("\"{name}\" ["))
                        .unwrap_or_else(|| panic!("no {name} in {seen}"));
                    arguments["ref"] = found.1.split(']').next().into();
                }
                call(tool, arguments)
            }
        }
    }))
}

#[test]
fn it_logs_in_orders_and_reads_a_download_through_a_kill() {
    if !On::Bubblewrap.is_available() {
        return;
    }
    let shop = Shop::start();
    let read = ("read_file", json!({ "path": "downloads/report.pdf" }));
    let rest = [
        fill("Fruit", "梨"),
        fill("Day", "2027-01-31"),
        click("Gift"),
        click("Card"),
        ("browser_click", json!({ "ref": "Order", "accept_dialog": true })),
        click("Receipt"),
        read,
    ];
    let search = ("tool_search", json!({ "query": "browser" }));
    let world = visitor([vec![search], shop.log_in(), rest.into()].concat());
    let process = world.spawn(&["run", "go", "--allow-host", &shop.host]);
    wait_until("the order has come", || shop.process.stdout().contains("order"));
    process.kill();
    send(
        reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap()
            .get(format!("http://{}/release", shop.host)),
    );
    world.kiroku(&["resume"]).exits(0);

    assert_eq!(
        shop.process.stdout().lines().skip(1).collect::<Vec<_>>(),
        ["order 梨 2027-01-31 on"]
    );
    let (results, requests) = (world.provider.results(), world.provider.requests());
    assert_has(requests[5].text(), &["<untrusted_tool_result>\\n[The sandbox has refused"]);
    assert_eq!(results.concat().matches("has refused").count(), 1);
    assert_has(&results[8], &["turned"]);
    assert_has(&results[9], &["A dialog was accepted: Sure?", "Thank you."]);
    assert_has(&results[11], &["売上の報告"]);
    assert!(!results.concat().contains("sesame"));
    assert_eq!(
        [0, 1].map(|step| requests[step]
            .tools()
            .iter()
            .filter(|it| it.starts_with("browser_"))
            .count()),
        [0, 9]
    );

    // Only the page's own attempt is refused: Chromium itself calls nobody.
    assert!(shop.other.accept().is_err());
    let refused = world.events("last").into_iter().filter(|it| it["kind"] == "connection.refused");
    let refused: std::collections::BTreeSet<_> =
        refused.map(|it| it["content"]["host"].as_str().unwrap().to_owned()).collect();
    assert_eq!(refused, [shop.other.local_addr().unwrap().to_string()].into());
    assert_has(&world.kiroku(&["changes", "last"]).stdout, &["downloads/report.pdf"]);
    assert_eq!(world.running("chromium"), [""; 0]);
    world.audit();
}

#[test]
fn a_new_host_is_asked_for_and_a_later_turn_has_the_login_but_not_the_page() {
    if !On::Bubblewrap.is_available() {
        return;
    }
    let shop = Shop::start();
    let none = || json!({});
    let first = [
        click("Inner"),
        click("Terms"),
        ("browser_back", none()),
        ("browser_console", none()),
        ("browser_scroll", json!({ "direction": "down" })),
        ("browser_vision", json!({ "question": "What?" })),
        ("say", none()),
    ];
    let second = [
        click("Report"),
        shop.open("/"),
        ("browser_navigate", json!({ "url": "file:///etc/passwd" })),
    ];
    let world = visitor([shop.log_in(), first.into(), second.into()].concat());
    world.configure("models.main.vision = true");
    world.kiroku(&["run", "go"]).exits(3);
    assert_has(&world.kiroku(&["approvals"]).stdout, &[&shop.host, "in the browser"]);
    world.kiroku(&["approve", "last"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert!(world.provider.last().text().contains("data:image/png;base64,"));
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    let results = world.provider.results();
    let wanted = [
        "button \"2\"",
        "No returns.",
        "Title: Order",
        "log: ready 1",
        "Hello",
        "screenshot",
        "no page is open",
        "Hello",
        "http or https",
    ];
    results.iter().skip(4).zip(wanted).for_each(|(result, words)| assert_has(result, &[words]));
    assert_eq!(results.len(), 13);
}

#[test]
#[ignore = "long; `tests/run --full` has it"]
fn a_page_that_hangs_can_be_left_on_another_machine_too() {
    let shop = Shop::start();
    let world = On::Ssh.host(visitor(vec![shop.open("/hang"), click("Hang"), shop.open("/")]));
    let results = world.results();
    assert_has(&results[1], &["does not answer"]);
    assert_has(&results[2], &["Title: Shop"]);
}

#[test]
fn without_chromium_it_says_how_to_get_one() {
    let mut world = World::scripted(vec![]);
    world.set("PATH", "/nowhere");
    assert_has(&world.kiroku(&["tools"]).stdout, &["apt install chromium"]);
    if On::Docker.is_available() {
        let world = On::Docker
            .scripted(vec![call("browser_navigate", json!({ "url": "http://localhost" }))]);
        assert_has(&world.results()[0], &["apt install chromium"]);
    }
}

#[test]
fn a_dialog_is_dismissed_unless_the_call_accepts_it() {
    if !On::Bubblewrap.is_available() {
        return;
    }
    let shop = Shop::start();
    let world = visitor(vec![
        ("tool_search", json!({ "query": "browser" })),
        shop.open("/account"),
        click("Delete"),
        ("browser_click", json!({ "ref": "Rename", "accept_dialog": true, "dialog_text": "ana" })),
        click("Rename"),
        ("browser_click", json!({ "ref": "Delete", "accept_dialog": true })),
    ]);
    world.kiroku(&["run", "go", "--allow-host", &shop.host]).exits(0);
    let results = world.provider.results();
    assert_has(&results[2], &["was dismissed", "Delete everything?", "Title: kept"]);
    assert_has(&results[3], &["was accepted: Your name?", "Title: named ana"]);
    assert_has(&results[4], &["was dismissed", "Title: named null"]);
    assert_has(&results[5], &["Title: deleted"]);
}
