//! Traces and metrics, read by their makers' own parsers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn receive_spans(world: &mut World) -> Process {
    let receiver = world.client(&["otlp", "spans"]);
    wait_until("the receiver listens", || receiver.stdout().ends_with('\n'));
    world.set(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        &format!("http://127.0.0.1:{}", receiver.stdout().trim()),
    );
    receiver
}

fn spans(world: &World) -> Vec<Value> {
    world.read("spans").lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn a_turn_is_one_trace_across_a_crash_and_holds_no_content() {
    let mut world = World::scripted(vec![
        sh(&format!("echo confidential; {}", gated("gate"))),
        say("confidential"),
    ]);
    let _receiver = receive_spans(&mut world);
    let server = world.serve();
    let run = server.submit_in(&world, "confidential");
    wait_until("the first span has arrived", || {
        world.has("gate.reached") && spans(&world).len() == 1
    });
    server.process.kill();
    world.write("gate", "");
    let server = world.serve();
    server.wait(&run);
    server.post(&format!("{run}/messages?wait=true"), json!({ "prompt": "again" })).is(200);
    server.process.signal(Signal::TERM);
    server.process.wait().exits(0);

    let spans = spans(&world);
    let names: Vec<_> = spans.iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        [
            "chat fake",
            "execute_tool terminal",
            "chat fake",
            "invoke_agent kiroku",
            "chat fake",
            "invoke_agent kiroku"
        ]
    );
    for (root, children) in [(&spans[3], &spans[..3]), (&spans[5], &spans[4..5])] {
        assert_eq!((&root["parent"], &root["service.name"]), (&json!(""), &json!("kiroku")));
        for child in children {
            assert_eq!((&child["trace"], &child["parent"]), (&root["trace"], &root["id"]));
            assert!(
                child["start"].as_u64() >= root["start"].as_u64()
                    && child["end"].as_u64() <= root["end"].as_u64()
            );
        }
    }
    assert_ne!(spans[3]["trace"], spans[5]["trace"]);
    assert_eq!(
        (&spans[0]["gen_ai.usage.input_tokens"], &spans[1]["gen_ai.operation.name"]),
        (&json!(100), &json!("execute_tool"))
    );
    assert!(!world.read("spans").contains("confidential"));
}

#[test]
fn content_is_sent_only_when_the_settings_say_so() {
    let mut world = World::scripted(vec![sh("echo result; exit 1")]);
    world.configure("telemetry.content = true");
    let _receiver = receive_spans(&mut world);
    world.kiroku(&["run", "the prompt"]).exits(0);
    let spans = spans(&world);
    assert_eq!(
        (&spans[1]["gen_ai.tool.call.result"], &spans[1]["error.type"]),
        (&json!("result\n[exit status 1]"), &json!("error"))
    );
    assert_has(spans[3]["gen_ai.input.messages"].as_str().unwrap(), &["the prompt"]);
}

#[test]
fn spans_follow_the_conventions_and_can_be_compressed() {
    let calls = Reply::Call(vec![("todo", json!({})), ("terminal", json!({ "command": "true" }))]);
    let mut world = World::scripted(vec![sh("true"), calls]);
    world.configure("telemetry.content = true");
    world.set("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    let _receiver = receive_spans(&mut world);
    world.kiroku(&["run", "go"]).exits(0);
    let spans = spans(&world);
    let output = |span: &Value| {
        serde_json::from_str::<Value>(span["gen_ai.output.messages"].as_str().unwrap()).unwrap()[0]
            .take()
    };
    let [_, _, calling, todo, terminal, answering, turn] = &spans[..] else { panic!("{spans:#?}") };
    for (span, finish) in [(calling, "tool_call"), (answering, "stop")] {
        assert_eq!(span["gen_ai.response.finish_reasons"], json!([finish]));
        assert_eq!(output(span)["finish_reason"], finish);
    }
    assert_eq!(output(turn)["finish_reason"], "stop");
    for (place, span) in [todo, terminal].into_iter().enumerate() {
        assert_eq!(output(calling)["parts"][place]["id"], span["gen_ai.tool.call.id"]);
    }
    for (name, value) in [
        ("encoding", json!("gzip")),
        ("server.address", json!("127.0.0.1")),
        ("server.port", json!(world.provider.port())),
        ("gen_ai.usage.cache_write.input_tokens", json!(0)),
    ] {
        assert_eq!(calling[name], value, "{name}");
    }
}

#[test]
fn no_value_of_a_variable_stops_the_agent() {
    let cases = [
        ("EXPORTER_OTLP_PROTOCOL", "grpc", false),
        ("EXPORTER_OTLP_TRACES_PROTOCOL", "pigeon", false),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "me:hunter2@nowhere", false),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "http://me:hunter2@ [", false),
        ("EXPORTER_OTLP_COMPRESSION", "brotli", true),
        ("EXPORTER_OTLP_TIMEOUT", "10s", true),
        ("TRACES_EXPORTER", "zipkin", true),
        ("SDK_DISABLED", "perhaps", true),
        ("BSP_MAX_QUEUE_SIZE", "18446744073709551615", true),
        ("BSP_MAX_EXPORT_BATCH_SIZE", "0", true),
        ("BSP_SCHEDULE_DELAY", "-1", true),
    ];
    let mut world = World::scripted(vec![]);
    let _receiver = receive_spans(&mut world);
    let run = |variables: &[(String, &OsStr)]| {
        world.write("spans", "");
        let mut command = world.command(BINARY);
        command.args(["run", "go"]).envs(variables.iter().cloned());
        (Process::start(&mut command).wait().exits(0).stderr, spans(&world).len())
    };
    for (name, value, is_sent) in cases {
        let (stderr, sent) = run(&[(format!("OTEL_{name}"), OsStr::new(value))]);
        assert_has(&stderr, &[&format!("warning: OTEL_{name} is not")]);
        assert!(
            !stderr.contains("hunter2") && sent == if is_sent { 2 } else { 0 },
            "{name}: {sent}"
        );
    }
    let others = ["EXPORTER_OTLP_HEADERS", "RESOURCE_ATTRIBUTES", "SERVICE_NAME", "TRACES_SAMPLER"];
    for junk in ["=,%,a=%語,語=%f\n".as_bytes(), b"\xff"] {
        assert_eq!(run(&others.map(|name| (format!("OTEL_{name}"), OsStr::from_bytes(junk)))).1, 2);
    }
}

#[test]
fn metrics_count_what_happened() {
    let world = World::scripted(vec![sh("true")]);
    let server = world.serve();
    server.wait(&server.submit(json!({ "prompt": "go" })));
    server.submit(json!({ "prompt": "go", "start_at": "2999-01-01T00:00:00Z" }));
    world.write("metrics", server.get("/metrics").text);
    let samples = world.client(&["metrics", "metrics"]).wait().exits(0).json();
    let expected = [
        ("kiroku_runs queued", 1),
        ("kiroku_turns_total answered", 1),
        ("kiroku_model_calls_total ok", 2),
        ("kiroku_model_call_seconds_count", 2),
        ("kiroku_tokens_total input", 200),
        ("kiroku_tool_calls_total terminal ok", 1),
        ("kiroku_http_requests_total /v1/runs 201", 2),
    ];
    for (name, value) in expected {
        assert_eq!(samples[name].as_f64(), Some(value.into()), "{name} in {samples}");
    }
}

#[test]
fn metrics_of_the_log_go_by_schedule_workflow_and_model_on_both_databases() {
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let mut world = World::new(Provider::new(crate::gateway::obey));
        world.set("KIROKU_DATABASE_URL", url);
        // Ten tokens of output.
        world.configure(
            "models.main.price = { input = 0, output = 10_000 }\nbudget.currency = 'USD'",
        );
        let name = "a \"quoted\"\nname \\";
        world.write(
            "job.yaml",
            json!({ "name": name, "steps": { "only": { "agent": "hello" } } }).to_string(),
        );
        world.json(&["cron", "add", "@yearly", "--name", "job", "--workflow", "job.yaml"]);
        let before = jiff::Timestamp::now().as_second() as f64;
        world.kiroku(&["cron", "run", "job"]).exits(0);
        world.kiroku(&["run", "$ rm -r data"]).exits(3);
        world.kiroku(&["pause"]).exits(0);
        let server = world.serve();
        server.submit(json!({ "prompt": "hello" }));

        let text = server.get("/metrics").text;
        world.write("metrics", &text);
        let samples = world.client(&["metrics", "metrics"]).wait().exits(0).json();
        let value = |words: &[&str]| {
            samples[words.join(" ")].as_f64().unwrap_or_else(|| panic!("{words:?} in {samples}"))
        };
        assert_eq!(value(&["kiroku_cost_total", "fake", "job", "", "USD"]), 0.1);
        assert_eq!(value(&["kiroku_workflow_cost_today", name, "", "USD"]), 0.1);
        assert_eq!(value(&["kiroku_recent_runs", "job", name, "", "completed"]), 1.0);
        assert!(value(&["kiroku_schedule_last_success_timestamp_seconds", "job", ""]) >= before);
        assert!(value(&["kiroku_workflow_last_success_timestamp_seconds", name, ""]) >= before);
        assert!(
            value(&["kiroku_oldest_approval_seconds"])
                > value(&["kiroku_oldest_queued_run_seconds"])
        );
        wait_until("the queued run ages", || {
            !server.get("/metrics").text.contains("queued_run_seconds 0.0")
        });
        assert_eq!(value(&["kiroku_trouble", "paused", ""]), 1.0);

        let rules = include_str!("../../deploy/prometheus-rules.yaml");
        let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        words
            .filter(|it| it.starts_with("kiroku_"))
            .for_each(|metric| assert_has(&text, &[&format!("\n{metric}")]));
    }
}

#[test]
#[ignore = "needs tests/run --full"]
fn promtool_accepts_the_rules_and_each_fires() {
    let root = env!("CARGO_MANIFEST_DIR");
    for (verb, file) in
        [("check", "deploy/prometheus-rules.yaml"), ("test", "tests/clients/prometheus-rules.yaml")]
    {
        let mut promtool = std::process::Command::new(tools().join("prometheus/usr/bin/promtool"));
        Process::start(promtool.args([verb, "rules", file]).current_dir(root)).wait().exits(0);
    }
}
