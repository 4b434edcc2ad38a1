//! What is known of a model with no settings: from the catalogue, and from its server.

use std::sync::atomic::{AtomicBool, Ordering};

use kiroku_schemas::{Day, Timestamp};

use super::*;

const SONNET: &str = "anthropic/claude-sonnet-5-5";
const ROUTED: &str = "openrouter/anthropic/claude-next";
const KEY: &str = "sk-the-key-of-this-test";

fn answering() -> World {
    World::scripted(vec![])
}

/// The lead, as the newest run has last recorded it.
fn recorded(world: &World) -> Value {
    let selected = world.events("last").into_iter().rfind(|it| it["kind"] == "model.selected");
    selected.unwrap()["content"].clone()
}

fn at_anthropic(url: &str, world: &mut World) {
    world.set("ANTHROPIC_BASE_URL", url);
    world.set("KIROKU_MODEL", SONNET);
}

fn at_openrouter(world: &mut World, more: &str) -> Front {
    let model = json!({
        "id": "anthropic/claude-next",
        "context_length": 300_000,
        "architecture": { "input_modalities": ["text", "image"] },
        "top_provider": { "is_moderated": false, "max_completion_tokens": 20_000 },
        "pricing": { "prompt": "0.000003", "completion": "0.000015" },
    });
    let front = Front::openrouter(&world.provider, KEY, json!([model]));
    world.set("OPENROUTER_API_KEY", KEY);
    world.configure(&format!(
        "model = '{ROUTED}'\nmodels.'{ROUTED}'.base_url = '{}'\n{more}",
        front.url()
    ));
    front
}

#[test]
fn a_current_claude_has_its_window_its_prices_and_room_to_think() {
    let mut world = answering();
    at_anthropic(&world.provider.url(), &mut world);
    let run = world.kiroku(&["run", "go"]).exits(0);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(world.provider.last().json["max_tokens"], 32_000);
    assert_eq!(recorded(&world)["context_window"], 1_000_000);
    // 40 fresh at 2, 40 read at 0.1, 20 written at 2.5, and 10 out at 10.
    let line = &world.json(&["usage"])[0];
    assert_eq!(
        json!([line["model"], line["cost"], line["currency"]]),
        json!(["claude-sonnet-5-5", 0.000234, "USD"])
    );
}

#[test]
fn the_server_wins_over_the_catalogue_and_the_settings_over_both() {
    let mut world = answering();
    let wanted =
        json!({ "id": "claude-sonnet-5-5", "max_input_tokens": 500_000, "max_tokens": 9000 });
    // As at Anthropic, the first page is not the whole list.
    let front = Front::new(&world.provider, move |query| match query.route.as_str() {
        "GET /v1/models" => {
            Said::Json(200, json!({ "data": [{ "id": "other" }], "has_more": true }))
        }
        "GET /v1/models?limit=1000" => {
            Said::Json(200, json!({ "data": [wanted], "has_more": false }))
        }
        _ => Said::Json(404, json!({})),
    });
    at_anthropic(&front.root, &mut world);
    let facts = |world: &World| {
        world.kiroku(&["run", "go"]).exits(0);
        let model = recorded(world);
        json!([
            model["context_window"],
            world.provider.last().json["max_tokens"],
            model["price"]["input"],
            model["vision"]
        ])
    };
    assert_eq!(facts(&world), json!([500_000, 9000, 2.0, true]));
    world.configure(&format!(
        "[models.'{SONNET}']\ncontext_window = 64000\nvision = false\nparams.max_tokens = 77\nprice = {{ input = 5, output = 5 }}"
    ));
    assert_eq!(facts(&world), json!([64_000, 77, 5.0, null]));
}

#[test]
fn a_server_that_falls_silent_holds_up_nothing_and_what_it_has_said_stands() {
    let (mut world, has_answered) = (answering(), AtomicBool::new(false));
    let front = Front::new(&world.provider, move |query| {
        if query.route != "GET /v1/models" || has_answered.swap(true, Ordering::SeqCst) {
            return Said::Nothing;
        }
        Said::Json(200, json!({ "data": [{ "id": "mine", "max_model_len": 40_000 }] }))
    });
    world.set("OPENAI_BASE_URL", &front.url());
    world.kiroku(&["run", "go", "--model", "openai/mine"]).exits(0);
    world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
    assert_eq!(recorded(&world)["context_window"], 40_000);
    world.audit();
    assert_eq!(front.count("GET /v1/models"), 2);
}

#[test]
fn ollama_is_asked_for_the_window_that_it_really_gives() {
    let mut world = answering();
    let front = Front::ollama(&world.provider, 4096);
    world.set("OLLAMA_HOST", front.root.trim_start_matches("http://"));
    let table = format!(
        "models.mine = {{ base_url = '{}', id = 'small', timeouts.total = 99 }}",
        front.url()
    );
    world.configure(&format!("model = 'mine'\nbudget.daily_cost = 1\n{table}"));
    for (name, total) in [("ollama/small", 1800), ("mine", 99)] {
        let run = world.kiroku(&["run", "go", "--model", name]).exits(0);
        assert_has(&run.stderr, &["a window of 4,096 tokens", "OLLAMA_CONTEXT_LENGTH"]);
        let model = recorded(&world);
        assert_eq!(json!([model["context_window"], model["vision"]]), json!([4096, true]));
        assert_eq!(model["timeouts"], json!({ "first_token": 900, "idle": 900, "total": total }));
    }
    assert_has(&world.kiroku(&["doctor"]).exits(0).stdout, &["too small for most tasks"]);

    // A server asks once for all its runs.
    let (server, before) = (world.serve(), front.count("POST /api/show"));
    let runs: Vec<_> = (0..5).map(|_| server.submit_in(&world, "go")).collect();
    runs.iter().for_each(|run| assert_eq!(server.wait(run)["status"], "completed"));
    assert!(front.count("POST /api/show") <= before + 1);

    world.configure("model = 'ollama/small'\nmodels.'ollama/small'.context_window = 64000");
    assert_has(
        &world.kiroku(&["doctor"]).exits(0).stdout,
        &["less than its `context_window` of 64,000"],
    );
    world.configure("model = 'ollama/absent'");
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &["`ollama pull absent`"]);
}

#[test]
fn ollama_is_asked_for_the_window_of_a_fallback_and_of_a_side_model_too() {
    for (setting, list) in [
        ("models.main.fallback = ['mine']", "fallback"),
        ("side_models.summary = 'mine'", "summarisers"),
    ] {
        let world = answering();
        let front = Front::ollama(&world.provider, 4096);
        let table = format!("models.mine = {{ base_url = '{}', id = 'small' }}", front.url());
        world.configure(&format!("model = 'main'\n{setting}\n{table}"));
        for _ in 0..2 {
            world.kiroku(&["run", "go"]).exits(0);
            assert_eq!(recorded(&world)[list][0]["context_window"], 4096);
        }
        assert_eq!(front.count("POST /api/generate"), 1);
    }
}

#[test]
fn openrouter_says_what_a_call_has_cost_and_claude_is_cached_there() {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 10, "cost": 0.75 });
    let events = vec![
        delta(json!({ "content": "done" })),
        finish("stop"),
        json!({ "choices": [], "usage": usage }).to_string(),
        "[DONE]".to_owned(),
    ];
    let mut world = World::new(Provider::new(move |_| Reply::Events(events.clone())));
    let _front = at_openrouter(&mut world, "budget.cost = 1.5");
    assert_eq!(world.json(&["run", "go"])["usage"]["cost"], 0.75);
    assert_eq!(world.json(&["run", "--continue", "last", "more"])["usage"]["cost"], 1.5);
    world.kiroku(&["run", "--continue", "last", "more"]).exits(4);
    let [first, second] = [0, 1].map(|number| world.provider.requests()[number].json.clone());
    assert_eq!(
        json!([first["cache_control"], first["max_tokens"]]),
        json!([{ "type": "ephemeral" }, 20_000])
    );
    assert!(first["session_id"].is_string() && first["session_id"] == second["session_id"]);
    assert_eq!(recorded(&world)["vision"], true);
    world.audit();

    for (settings, cost) in [
        (format!("models.'{ROUTED}'.price = {{ input = 0, output = 1000 }}"), json!(0.01)),
        ("budget.currency = 'EUR'".to_owned(), Value::Null),
    ] {
        let _front = at_openrouter(&mut world, &settings);
        assert_eq!(world.json(&["run", "go"])["usage"]["cost"], cost);
    }
}

#[test]
fn the_catalogues_dollars_stand_only_beside_prices_that_are_dollars_or_zero() {
    let mut world = answering();
    at_anthropic(&world.provider.url(), &mut world);
    let typed = "models.main.price = { input = 1, output = 1 }\n";
    for (settings, is_priced) in [
        ("models.main.price = { input = 0, output = 0 }".to_owned(), true),
        (typed.to_owned(), false),
        (format!("{typed}budget.currency = 'usd'"), true),
        (format!("{typed}budget.currency = 'EUR'"), false),
    ] {
        world.configure(&settings);
        assert_eq!(
            world.json(&["run", "go"])["usage"]["cost"].is_number(),
            is_priced,
            "{settings}"
        );
    }
    for (cap, status) in [("", 0), ("budget.cost = 1", 2)] {
        world.configure(&format!("{typed}{cap}"));
        let stderr = world.kiroku(&["run", "go"]).exits(status).stderr;
        assert_has(&stderr, &["has no price", "currency = \"USD\"", "cache_read"]);
    }
}

#[test]
fn a_model_that_is_past_or_near_its_end_is_named_by_a_run_and_by_doctor() {
    let today = Day::from(Timestamp::from(jiff::Timestamp::now()));
    let day = |days: i64| Day(today.0 + days).to_string();
    let mut world = answering();
    let models = json!([
        { "id": "claude-sonnet-4-5" },
        { "id": "soon", "shutdown_date": day(14) },
        { "id": "fading", "lifecycle": "deprecated", "retires_at": null },
        { "id": "lasting", "shutdown_date": day(400) },
    ]);
    world.set("ANTHROPIC_BASE_URL", &Front::listing(&world.provider, None, models).url());
    for (id, words) in [
        ("claude-sonnet-4-5", Some("is past its end date, 2026-11-30".to_owned())),
        ("soon", Some(format!("ends on {}", day(14)))),
        ("fading", Some("is deprecated".to_owned())),
        ("lasting", None),
    ] {
        world.configure(&format!("model = 'anthropic/{id}'"));
        for said in [
            world.kiroku(&["run", "go"]).exits(0).stderr,
            world.kiroku(&["doctor"]).exits(0).stdout,
        ] {
            assert_eq!(said.contains("chooses another"), words.is_some(), "{said}");
            assert_has(&said, &[words.as_deref().unwrap_or_default()]);
        }
    }
}

#[test]
fn doctor_looks_for_the_id_in_the_list_and_tries_openrouters_key() {
    let mut world = answering();
    let health = |world: &World| world.kiroku(&["doctor", "--json"]).json()[2]["health"].clone();
    let front = Front::listing(&world.provider, None, json!([{ "id": "qwen3-8b" }]));
    world.set("OPENAI_BASE_URL", &front.url());
    world.configure("model = 'openai/qwen3'");
    assert_eq!(health(&world), "warning");
    assert_has(&world.kiroku(&["doctor"]).stdout, &["not among the models", "`qwen3-8b`"]);

    let _front = at_openrouter(&mut world, "");
    assert_eq!(health(&world), "ok");
    world.set("OPENROUTER_API_KEY", "sk-some-other-key");
    assert_eq!(health(&world), "failed");
}
