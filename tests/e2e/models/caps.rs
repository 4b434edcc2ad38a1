//! The daily cap, replies that are fitted to a cap, and currencies.

use kiroku_schemas::{Day, Timestamp};

use super::*;

/// Only output costs: 0.001 a token, and so 0.01 for each of the fake's replies.
const PRICED: &str = "models.lead.price = { input = 0, output = 1000 }\n";

const DOLLARS: &str = "budget.currency = 'USD'\n";

/// An answer for which the provider counts so many tokens of output.
fn counted(tokens: u64, reason: &str) -> Reply {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": tokens });
    Reply::Events(vec![
        delta(json!({ "content": "An answer" })),
        finish(reason),
        json!({ "choices": [], "usage": usage }).to_string(),
        "[DONE]".to_owned(),
    ])
}

fn spending(tokens: u64) -> Provider {
    Provider::new(move |_| counted(tokens, "stop"))
}

fn limits(world: &World) -> Vec<u64> {
    let limit = |request: &Request| {
        let names = ["max_tokens", "max_output_tokens"];
        names.iter().find_map(|name| request.json[name].as_u64()).unwrap_or_default()
    };
    world.provider.requests().iter().map(limit).collect()
}

#[test]
fn with_no_cap_set_a_day_ends_at_100_dollars_but_not_for_a_model_with_no_price() {
    let world = speaking(Api::Chat, spending(99_500), &format!("{PRICED}{DOLLARS}"));
    world.kiroku(&["run", "go"]).exits(0);
    assert_has(
        &world.kiroku(&["run", "go"]).exits(4).stderr,
        &["used 99.50 of the daily cap of 100.00 USD", "`budget.daily_cost`"],
    );
    world.kiroku(&["run", "go", "--model", "main"]).exits(0);
    configure(&world, Api::Chat, &format!("{PRICED}{DOLLARS}budget.daily_cost = 'none'"));
    world.kiroku(&["run", "go"]).exits(0);
    // Far from the default cap, requests are as they would be without it.
    assert_eq!(limits(&world), [0, 0, 0]);
}

#[test]
fn the_default_cap_is_as_generous_in_a_currency_of_small_units() {
    let yen = "models.lead.price = { input = 450, output = 2250 }";
    let world = speaking(Api::Chat, spending(5_000_000), yen);
    for status in [0, 0, 4] {
        world.kiroku(&["run", "go"]).exits(status);
    }
    assert_has(&world.kiroku(&["show", "last"]).stdout, &["the daily cap of 22500.00,"]);
}

#[test]
fn under_either_cap_a_reply_is_limited_to_what_fits_and_replays() {
    for (api, cap) in
        [(Api::Anthropic, "cost"), (Api::Chat, "daily_cost"), (Api::Responses, "cost")]
    {
        let world = speaking(
            api,
            Provider::scripted(vec![sh("true")]),
            &format!("{PRICED}budget.{cap} = 5"),
        );
        world.kiroku(&["run", "go"]).exits(0);
        assert_eq!(limits(&world), [5000, 4990]);
        world.provider.assert_all_valid();
        world.audit();
    }
}

#[test]
fn no_call_is_sent_whose_reply_would_be_too_short_for_its_thinking() {
    let thinking = "models.lead.params.thinking = { type = 'enabled', budget_tokens = 4000 }\n";
    let world = speaking(Api::Anthropic, Provider::scripted(vec![]), "");
    for (cap, status) in [(5.023, 4), (5.024, 0)] {
        configure(&world, Api::Anthropic, &format!("{PRICED}{thinking}budget.cost = {cap}"));
        world.kiroku(&["run", "go"]).exits(status);
    }
    assert_eq!(limits(&world), [5024]);
}

#[test]
fn an_answer_that_a_cap_has_cut_names_the_cap() {
    for cap in ["budget.cost", "budget.daily_cost"] {
        let provider = Provider::new(|_| counted(2000, "length"));
        let world = speaking(Api::Chat, provider, &format!("{PRICED}{cap} = 2"));
        let run = world.kiroku(&["run", "go", "--json"]).exits(4).json();
        assert_has(
            run["error"].as_str().unwrap(),
            &["cut off at 2,000 tokens", &format!("`{cap}`")],
        );
        assert_eq!(run["answer"], "An answer");
    }
}

#[test]
fn a_call_leaves_what_others_have_reserved_and_is_sent_beside_them() {
    let behaviour =
        |request: &Request| if request.number == 0 { Reply::Stall(vec![]) } else { say("done") };
    let settings = format!("{PRICED}models.lead.params.max_tokens = 32000\nbudget.daily_cost = 42");
    let world = speaking(Api::Chat, Provider::new(behaviour), &settings);
    let _first = world.spawn(&["run", "go"]);
    wait_until("the first call is under way", || world.provider.count() == 1);
    world.kiroku(&["run", "go"]).exits(0);
    assert_eq!(limits(&world), [32_000, 10_000]);
}

#[test]
fn at_the_daily_cap_a_servers_runs_wait_for_the_next_day_or_a_higher_cap() {
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let free = "models.main.price = { input = 0, output = 0 }\n";
        let settings =
            |cap: u32| format!("{PRICED}{free}server.concurrency = 1\nbudget.daily_cost = {cap}");
        let mut world = speaking(Api::Chat, spending(9500), &settings(10));
        world.set("KIROKU_DATABASE_URL", url);
        let server = world.serve();
        assert_eq!(server.wait(&server.submit_in(&world, "first"))["status"], "completed");
        let [held, cancelled] =
            ["held", "cancelled"].map(|prompt| server.submit_in(&world, prompt));
        for run in [&held, &cancelled] {
            wait_until("the run waits", || server.get(run).is(200)["status"] == "waiting");
        }
        let run = server.get(&held).is(200);
        let id = run["id"].as_str().unwrap();
        let since: Timestamp = serde_json::from_value(run["updated_at"].clone()).unwrap();
        let until = format!("{}T00:00:00.000Z", Day(Day::from(since).0 + 1));
        assert_eq!(run["activity"], json!({ "kind": "at_daily_cap", "until": until }));
        for command in [&["show", id][..], &["list"]] {
            assert_has(&world.kiroku(command).stdout, &["waiting", "`budget.daily_cost`"]);
        }
        let board = world.json(&["board"]);
        let card = board.as_array().unwrap().iter().find(|card| card["id"] == id).unwrap();
        assert_eq!(card["column"], "todo");
        assert_has(card["reason"].as_str().unwrap(), &["`budget.daily_cost`"]);
        assert_eq!(world.kiroku(&["resume", id, "--json"]).json()["status"], "waiting");

        // The one worker is free.
        let free = server.submit(json!({ "prompt": "go", "model": "main" }));
        assert_eq!(server.wait(&free)["status"], "completed");
        server.post(&format!("{cancelled}/cancel"), json!({}));
        assert_eq!(server.wait(&cancelled)["status"], "cancelled");

        server.process.kill();
        configure(&world, Api::Chat, &settings(20));
        assert_eq!(world.serve().wait(&held)["status"], "completed");
        world.kiroku(&["replay", id]).exits(0);
    }
}

#[test]
fn a_server_does_not_keep_a_run_whose_call_no_day_would_pay_for() {
    let world = speaking(Api::Chat, spending(1), &format!("{PRICED}budget.daily_cost = 1"));
    let server = world.serve();
    assert_eq!(server.wait(&server.submit_in(&world, "go"))["stop_reason"], "out_of_money");
}

#[test]
fn costs_in_two_currencies_are_never_added() {
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let caps = "budget.cost = 12\nbudget.daily_cost = 12\n";
        let mut world = speaking(Api::Chat, spending(11_500), &format!("{PRICED}{caps}"));
        world.set("KIROKU_DATABASE_URL", url);
        assert_eq!(world.json(&["run", "go"])["usage"]["currency"], Value::Null);
        world.kiroku(&["run", "--continue", "last", "more"]).exits(4);

        let price = "models.lead.price = { input = 0, output = 500 }\n";
        configure(&world, Api::Chat, &format!("{price}{caps}{DOLLARS}"));
        let usage = &world.json(&["run", "--continue", "last", "more"])["usage"];
        assert_eq!([&usage["cost"], &usage["currency"]], [&json!(5.75), &json!("USD")]);
        for _ in ["as written", "as rebuilt"] {
            let lines = world.json(&["usage", "--by", "day"]);
            let costs: Vec<_> = lines
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["cost"], it["currency"]]))
                .collect();
            assert_eq!(costs, [json!([11.5, null]), json!([5.75, "USD"])]);
            world.kiroku(&["rebuild"]).exits(0);
        }
        let table = world.kiroku(&["usage"]).exits(0).stdout;
        assert!(table.matches("total").count() == 2 && !table.contains("17.25"), "{table}");
    }
}

#[test]
fn a_long_request_has_its_tiers_prices() {
    let price = "models.lead.price = { input = 1, output = 1, tiers = [{ above = 99, input = 1000, output = 2000 }] }";
    let world = speaking(Api::Chat, spending(10), price);
    assert_eq!(world.json(&["run", "go"])["usage"]["cost"], 0.12);
}
