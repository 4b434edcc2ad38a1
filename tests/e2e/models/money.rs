//! Prices, caps, and `kiroku usage`.

use super::*;

/// Only output costs: 0.1 for each of the fake's replies, and at most 0.2.
const PRICED: &str =
    "models.lead.price = { input = 0, output = 10_000 }\nmodels.lead.params.max_tokens = 20\n";

fn endless() -> Provider {
    Provider::new(|request| call("read_file", json!({ "path": request.number.to_string() })))
}

#[test]
fn cached_tokens_cost_their_own_price_and_usage_sums_by_day_and_model() {
    let price =
        "models.lead.price = { input = 1000, output = 5000, cache_read = 100, cache_write = 1250 }";
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let mut world = speaking(Api::Anthropic, Provider::scripted(vec![sh("true")]), price);
        world.set("KIROKU_DATABASE_URL", url);
        assert_eq!(world.json(&["usage"]), json!([]));
        // Each call has 40 fresh, 40 read, 20 written and 10 out.
        assert_eq!(world.json(&["run", "go"])["usage"]["cost"], 0.238);
        world.kiroku(&["run", "go", "--model", "main"]).exits(0);
        let lines = world.json(&["usage"]);
        // The table `main` is for the model `fake`.
        assert_eq!(lines[0]["model"], "fake");
        assert_eq!(
            [&lines[1]["model"], &lines[1]["cost"], &lines[1]["cached_tokens"]],
            [&json!("lead"), &json!(0.238), &json!(80)]
        );
        assert_eq!([&lines[0]["cost"], &lines[0]["unpriced_calls"]], [&Value::Null, &json!(2)]);
        assert!(
            world.json(&["show", "last"])["created_at"]
                .as_str()
                .unwrap()
                .starts_with(lines[1]["day"].as_str().unwrap())
        );
        assert_eq!(world.json(&["usage", "--by", "schedule", "--days", "2"])[0]["calls"], 4);
        let table = world.kiroku(&["usage"]).exits(0);
        assert_has(&(table.stdout + &table.stderr), &["total", "0.2380", "leaves out 2 calls"]);
        assert_eq!(world.serve().get("/v1/usage").is(200), lines);

        url.is_empty().then(|| world.sql("DELETE FROM spending"));
        world.kiroku(&["rebuild"]).exits(0);
        assert_eq!(world.json(&["usage"]), lines);
    }
}

#[test]
fn a_cap_on_a_model_with_no_price_is_an_error() {
    for cap in ["budget.cost", "budget.daily_cost"] {
        let world = speaking(
            Api::Chat,
            endless(),
            &format!("{PRICED}models.lead.fallback = ['main']\n{cap} = 5"),
        );
        assert_has(
            &world.kiroku(&["run", "go"]).exits(2).stderr,
            &[cap, "`main` has no price", "price = {"],
        );
        assert_eq!(world.provider.count(), 0);
    }
}

#[test]
fn a_runs_cap_is_checked_before_each_call_and_holds_across_turns_and_crashes() {
    let behaviour = |request: &Request| match request.number {
        1 => Reply::Stall(vec![]),
        number => sh(&format!("echo {number}")),
    };
    let world =
        speaking(Api::Chat, Provider::new(behaviour), &format!("{PRICED}budget.cost = 0.65"));
    let run = world.spawn(&["run", "go"]);
    wait_until("the second call is under way", || world.provider.count() == 2);
    run.kill();
    // The call that broke off counts as 0.2, so two more fit.
    assert_has(&world.kiroku(&["resume"]).exits(4).stderr, &["out of money", "budget.cost"]);
    assert_eq!(
        world.kiroku(&["run", "--continue", "last", "more", "--json"]).exits(4).json()["stop_reason"],
        "out_of_money"
    );
    assert_eq!((world.provider.count(), &world.json(&["usage"])[0]["forfeited"]), (4, &json!(0.2)));
    world.audit();
}

#[test]
fn runs_that_race_never_pass_the_days_cap() {
    let world = speaking(Api::Chat, endless(), &format!("{PRICED}budget.daily_cost = 2"));
    let runs: Vec<_> = (0..4).map(|_| world.spawn(&["run", "go"])).collect();
    for run in runs {
        assert_has(&run.wait().exits(4).stderr, &["budget.daily_cost"]);
    }
    // What they have left over, a run on its own can use.
    world.kiroku(&["run", "go"]).exits(4);
    assert_eq!(
        (world.provider.count(), &world.json(&["usage", "--by", "model"])[0]["cost"]),
        (19, &json!(1.9))
    );
}

#[test]
fn under_a_cap_every_reply_has_a_limit() {
    let world = speaking(
        Api::Responses,
        Provider::scripted(vec![]),
        "models.lead.price = { input = 1, output = 1 }\nbudget.cost = 1",
    );
    world.kiroku(&["run", "go"]).exits(0);
    assert_eq!(world.provider.last().json["max_output_tokens"], 32_000);
}

#[test]
fn a_reply_that_fails_half_way_keeps_its_reservation() {
    let half = Reply::Events(vec![
        delta(json!({ "content": "Half a" })),
        json!({ "error": { "code": 529 } }).to_string(),
    ]);
    let world = speaking(
        Api::Chat,
        Provider::new(move |_| half.clone()),
        &format!("{PRICED}budget.cost = 0.5"),
    );
    assert_has(&world.kiroku(&["run", "go"]).exits(4).stderr, &["out of money"]);
    assert_eq!(world.provider.count(), 2);
    configure(&world, Api::Chat, &format!("{}budget.cost = 0.5", PRICED.replace("20", "-1")));
    assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &["have no limit"]);
}

#[test]
fn a_call_waits_for_money_that_is_only_reserved() {
    let behaviour =
        |request: &Request| if request.number == 0 { Reply::Stall(vec![]) } else { say("done") };
    let world = speaking(
        Api::Chat,
        Provider::new(behaviour),
        &format!("{PRICED}budget.daily_cost = 0.3\nretry.attempts = 1"),
    );
    let _first = world.spawn(&["run", "go"]);
    wait_until("the first call is under way", || world.provider.count() == 1);
    let second = world.spawn(&["run", "go"]);
    wait_until("the second has waited often", || {
        second.stderr().matches("trying again").count() > 7
    });
    assert_eq!(world.provider.count(), 1);
}
