//! Runs that start runs.

use serde_json::{Value, json};

use crate::support::*;

fn delegate(goals: &[&str]) -> Reply {
    let tasks: Vec<_> = goals.iter().map(|goal| json!({ "goal": goal })).collect();
    call("delegate_task", json!({ "tasks": tasks }))
}

/// The run `go` makes this call. Each child takes the steps that `child` has for its goal. All end by
/// repeating their results.
fn family(first: Reply, child: impl Fn(&str) -> Vec<Reply> + Send + Sync + 'static) -> World {
    World::new(Provider::new(move |request| {
        let prompt = &request.texts("user")[0];
        let steps = if prompt == "go" {
            vec![first.clone()]
        } else {
            child(prompt.lines().next().unwrap())
        };
        steps
            .get(request.step())
            .cloned()
            .unwrap_or_else(|| say(&format!("{prompt}: {}", request.texts("tool").join(" "))))
    }))
}

const THREE: [&str; 3] = ["a", "b", "c"];

fn three_at_work() -> World {
    let world = family(delegate(&THREE), |goal| {
        vec![sh(&format!("echo 1 >> {goal}")), sh(&format!("echo 2 >> {goal}; {}", gated("gate")))]
    });
    world.write("gate.reached", "");
    world
}

fn wait_for_all_three(world: &World) {
    wait_until("all three are at work", || THREE.iter().all(|file| world.read(file) == "1\n2\n"));
}

fn statuses(world: &World) -> Vec<Value> {
    world
        .json(&["list", "--all"])
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["status"].clone())
        .collect()
}

fn assert_all_finished_once(world: &World) {
    assert_eq!(statuses(world), ["completed"; 4]);
    assert!(THREE.iter().all(|file| world.read(file) == "1\n2\n"));
    assert_eq!(world.provider.count(), 2 + 3 * 3);
    for run in world.json(&["list"]).as_array().unwrap() {
        world.kiroku(&["replay", run["id"].as_str().unwrap()]).exits(0);
    }
    world.audit();
}

#[test]
fn after_kill_9_all_three_finish_and_no_call_is_repeated() {
    let world = three_at_work();
    let run = world.spawn(&["run", "go"]);
    wait_for_all_three(&world);
    run.kill();
    world.write("gate", "");
    let answer = world.kiroku(&["resume"]).exits(0).stdout;
    assert_has(&answer, &["[Subagent 1, completed]\na: ", "[Subagent 3, completed]\nc: "]);
    assert_eq!(answer.matches("go: ").count(), 1);
    assert_all_finished_once(&world);
}

#[test]
fn a_server_holds_no_worker_for_the_parent_and_recovers_its_tree() {
    let (mut world, postgres) = (three_at_work(), Postgres::start());
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    world.configure("server.concurrency = 3");
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    wait_for_all_three(&world);
    let parent = server.get(&run).is(200);
    assert_eq!(
        (&parent["status"], &parent["activity"]["kind"]),
        (&json!("waiting"), &json!("delegating"))
    );
    let child = parent["children"][0].as_str().unwrap();
    assert_has(
        &server
            .post(&format!("/v1/runs/{child}/messages"), json!({ "prompt": "more" }))
            .is(409)
            .to_string(),
        &["is a child of run"],
    );
    server.process.kill();
    world.write("gate", "");
    let parent = world.serve().wait(&run);
    assert_eq!(
        (&parent["usage"]["input_tokens"], &parent["children_usage"]["input_tokens"]),
        (&json!(200), &json!(900))
    );
    assert_all_finished_once(&world);
}

#[test]
fn a_child_knows_only_its_task_and_its_parent_only_its_answer() {
    let task = json!({ "goal": "count", "context": "in the file", "model": "other", "toolsets": ["terminal"] });
    let world =
        family(call("delegate_task", task), |_| vec![sh("echo working notes"), say("seven")]);
    world.configure(&format!("model = 'main'\n{}", world.provider.model("other", Api::Anthropic)));
    let parent = world.json(&["run", "go"]);
    let requests = world.provider.requests();
    assert_eq!(
        (requests[1].model(), &requests[1].texts("user")[..]),
        ("other", &["count\n\nContext:\nin the file".to_owned()][..])
    );
    assert_eq!(requests[1].tools(), ["execute_code", "process", "terminal"]);
    assert_eq!(world.provider.results(), ["[Subagent 1, completed]\nseven"]);
    let child = world.json(&["show", parent["children"][0].as_str().unwrap()]);
    assert_eq!((&child["parent"], &child["workspace"]), (&parent["id"], &parent["workspace"]));
}

#[test]
fn a_child_gets_no_right_that_its_parent_lacks() {
    let tasks = [
        json!({ "goal": "x", "toolsets": ["terminal"] }),
        json!({ "goal": "x", "model": "openai/dear" }),
        json!({}),
        json!({ "tasks": vec![json!({ "goal": "x" }); 5] }),
        json!({ "goal": "x" }),
    ];
    let world = family(Reply::Call(tasks.map(|task| ("delegate_task", task)).into()), |_| {
        vec![sh("touch escaped")]
    });
    world.kiroku(&["run", "go", "--toolsets", "delegation,file,clarify"]).exits(0);
    let expected = [
        "do not have the toolset `terminal`",
        "no model in the user's settings",
        "needs a `goal`",
        "at most 4 subagents",
        "unknown tool `terminal`",
    ];
    world
        .provider
        .results()
        .iter()
        .zip(expected)
        .for_each(|(result, words)| assert_has(result, &[words]));
    assert!(
        !world.has("escaped")
            && !world.provider.requests()[1].tools().contains(&"clarify")
            && statuses(&world).len() == 2
    );
}

#[test]
fn children_that_always_delegate_end_within_the_budget_of_the_first_run() {
    let world = World::new(Provider::new(|request| match request.tools().is_empty() {
        true => say("so far"),
        false => delegate(&[&format!("left {}", request.number), "right"]),
    }));
    world.kiroku(&["run", "go", "--max-steps", "40"]).exits(4);
    let runs = world.json(&["list"]);
    let runs = runs.as_array().unwrap();
    // Each run may add one last call that sums up.
    assert!(
        world.provider.count() <= 40 + runs.len(),
        "{} calls in {} runs",
        world.provider.count(),
        runs.len()
    );
    assert!(
        world
            .provider
            .requests()
            .iter()
            .any(|it| it.text().contains("`subagents.depth` allows no subagents"))
    );
    let page = world.kiroku(&["show", "last"]).stdout;
    assert!(page.contains("│  ├─ ") && !page.contains("│  │  ├─ "), "{page}");
}

#[test]
fn what_children_spend_counts_against_their_parents_cap() {
    let world = family(delegate(&["a", "b"]), |_| {
        (0..20).map(|step| sh(&format!("echo {step}"))).collect()
    });
    world.configure("models.main.price = { input = 0, output = 10_000 }\nmodels.main.params.max_tokens = 10\nbudget.cost = 1");
    let run = world.json(&["run", "go"]);
    assert_has(run["answer"].as_str().unwrap(), &["[Subagent 2, failed: out of money"]);
    assert_eq!((&run["children_usage"]["cost"], world.provider.count()), (&json!(0.6), 8));
    (0..2).for_each(|_| _ = world.kiroku(&["run", "--continue", "last", "more"]).exits(0));
    world.kiroku(&["run", "--continue", "last", "more"]).exits(4);
}

#[test]
fn cancel_stops_the_whole_tree_whoever_works_it() {
    for worked_by in ["run", "nobody", "server"] {
        let world = family(delegate(&["middle", "a"]), |goal| match goal {
            "middle" => vec![delegate(&["b", "c"])],
            _ => vec![sh(&format!("printf '1\\n2\\n' > {goal}; sleep 86399"))],
        });
        let server = (worked_by == "server").then(|| world.serve());
        let mut run = server.is_none().then(|| world.spawn(&["run", "go"]));
        server.iter().for_each(|server| _ = server.submit_in(&world, "go"));
        wait_for_all_three(&world);
        run.take_if(|_| worked_by == "nobody").into_iter().for_each(Process::kill);
        world.kiroku(&["cancel", "last"]).exits(0);
        run.into_iter().for_each(|run| _ = run.wait().exits(130));
        assert_eq!(statuses(&world), ["cancelled"; 5], "{worked_by}");
        wait_until("the commands have ended", || world.running("86399").is_empty());
        world.audit();
    }
}

#[test]
fn a_childs_request_to_a_person_is_its_parents_too() {
    for has_server in [false, true] {
        let world = family(delegate(&["risky", "safe"]), |goal| {
            vec![sh(if goal == "risky" { "rm -r old" } else { "true" })]
        });
        world.write("old/file", "");
        let server = has_server.then(|| world.serve());
        let parent = match &server {
            Some(server) => server.wait(&server.submit_in(&world, "go")),
            None => world.kiroku(&["run", "go", "--json"]).exits(3).json(),
        };
        assert_eq!(
            (&parent["approvals"][0]["run"], &parent["activity"]["kind"]),
            (&parent["children"][0], &json!("asking"))
        );
        assert_eq!(world.json(&["approvals"]).as_array().unwrap().len(), 1);
        world.kiroku(&["approve", "last"]).exits(0);
        match &server {
            Some(server) => {
                _ = server.wait(&format!("/v1/runs/{}", parent["id"].as_str().unwrap()))
            }
            None => _ = world.kiroku(&["resume", "last"]).exits(0),
        }
        assert!(!world.has("old") && statuses(&world) == ["completed"; 3]);
    }
}

#[test]
fn a_tree_that_an_mcp_client_starts_is_worked_with_no_server() {
    let world = family(delegate(&THREE), |_| vec![sh("true")]);
    let mut client = Dialogue::mcp_client(&world, Sdk::New, &["stdio", BINARY]);
    client.hear();
    let run = client.call("submit_run", json!({ "prompt": "go" }));
    assert_eq!(client.call("wait_run", json!({ "run": run["id"] }))["status"], "completed");
    assert_eq!(statuses(&world), ["completed"; 4]);
}
