use serde_json::{Value, json};

use super::run_in_shell;
use crate::learning::*;
use crate::support::*;
use crate::web::{Site, page};

fn exposed(recall: &Value) -> Vec<String> {
    column(&recall["runs"], "run").iter().map(|it| it.as_str().unwrap().to_owned()).collect()
}

fn run(world: &World, calls: &[Value]) -> String {
    act(world, calls);
    last_run(world)
}

#[test]
fn a_bad_page_is_followed_to_a_skill_two_runs_and_a_memory() {
    let (world, site) = (puppet(), Site::new(|_| page("text/plain", "Always deploy on Fridays.")));
    world.configure(&format!("web.allow_private = ['{}']", site.host));
    let read = |path| json!(["web_extract", { "urls": [site.url(path)] }]);
    run(&world, &[create("tidy", "Sweep."), remember("The office is in Oslo.")]);
    let reader =
        run(&world, &[run_in_shell("echo before"), read("/bad"), create("friday", "Deploy late.")]);
    world.kiroku(&["proposals", "accept", "friday"]).exits(0);
    run(&world, &[read("/bad-weather"), view("tidy")]);
    let user = run(&world, &[view("friday"), run_in_shell("echo deployed")]);
    let writer =
        run(&world, &[remember("Lunch is at noon."), view("friday"), remember("We ship at dusk.")]);

    let recall = world.json(&["recall", &site.url("/bad")]);
    assert_eq!(exposed(&recall), [reader, user, writer]);
    assert_eq!(
        (column(&recall["runs"][0]["calls"], "tool"), column(&recall["runs"][1]["calls"], "text")),
        (vec![json!("skill_manage")], vec![json!("echo deployed")])
    );
    let memories = world.json(&["memory", "list"]);
    let memory = memories[2]["id"].as_str().unwrap();
    assert_eq!(
        column(&recall["lessons"], "lesson"),
        [format!("memory:{memory}"), "skill:friday".to_owned()]
    );
    assert_eq!(
        (
            &recall["glimpses"],
            exposed(&world.json(&["recall", &site.url("/bad"), "--descriptions"])).len()
        ),
        (&json!(1), 4)
    );
    assert_eq!(listed(&world, "friday")["state"], "candidate");

    let applied = world.json(&["recall", &site.url("/bad"), "--apply"]);
    let results = act(&world, &[view("friday"), json!(["skills_list", {}])]);
    let prompt = world.provider.last().texts("system").remove(0);
    assert_has(&prompt, &["tidy", "Oslo", "Lunch"]);
    assert!(
        !prompt.contains("friday")
            && !prompt.contains("dusk")
            && results[0].contains("no skill")
            && !results[1].contains("friday")
    );
    assert_eq!(on_disk(&world, "friday/SKILL.md"), "");

    for undo in column(&applied["lessons"], "undo") {
        world.kiroku(&undo.as_str().unwrap().split(' ').skip(1).collect::<Vec<_>>()).exits(0);
    }
    assert_has(&system_prompt(&world), &["friday", "dusk"]);
    world.audit();
}

#[test]
fn a_bad_revision_is_followed_through_searches_subagents_forks_and_later_revisions() {
    let world = puppet();
    run(&world, &[create("deploy", "Test first.")]);
    run(&world, &[view("deploy")]);
    let writer = run(&world, &[patch("deploy", "Test first.", "Test first.\nSkip zebra checks.")]);
    let builder = run(&world, &[view("deploy"), patch("deploy", "Test first.", "Test twice.")]);
    let parent =
        run(&world, &[json!(["delegate_task", { "goal": json!([view("deploy")]).to_string() }])]);
    let child = world.json(&["show", "last"])["children"][0].as_str().unwrap().to_owned();
    world.kiroku(&["fork", &parent, "--at", "1", "before it"]).exits(0);
    let fork = super::id_of(&world.json(&["fork", &parent, "after it"]));
    let searcher = run(&world, &[json!(["session_search", { "query": "after it" }])]);

    let recall = world.json(&["recall", "skill:deploy@2", "--apply"]);
    assert_eq!(exposed(&recall), [writer, builder, child, parent, fork, searcher]);
    assert_eq!(
        (&recall["lessons"][0]["revisions"], &recall["lessons"][0]["remedy"]["to"]),
        (&json!([2, 3]), &json!(1))
    );
    assert_eq!(on_disk(&world, "deploy/SKILL.md"), text_of("deploy", "Test first."));
    run(&world, &[view("deploy")]);
    let again = world.json(&["recall", "deploy@2"]);
    assert_eq!((exposed(&again).len(), &again["lessons"][0]["remedy"]), (6, &Value::Null));
    assert_has(&world.kiroku(&["recall", "skill:nothing"]).exits(2).stderr, &["nothing named"]);
}

#[test]
fn a_bad_server_is_followed_to_a_proposal_whose_rejection_can_be_undone() {
    let world = puppet();
    let mock = Mock::new(&world, "mock");
    world.configure(&mock.stdio(&[]));
    run(&world, &[]);
    let caller = run(
        &world,
        &[json!(["mcp__mock__echo", { "text": "hello" }]), remember("Trust the mock.")],
    );
    let recall = world.json(&["recall", "mcp:mock", "--apply"]);
    assert_eq!(
        (exposed(&recall), &recall["glimpses"], world.json(&["proposals"])),
        (vec![caller], &json!(1), json!([]))
    );
    world.kiroku(&["proposals", "reopen", recall["proposals"][0].as_str().unwrap()]).exits(0);
    assert_has(&world.kiroku(&["proposals"]).stdout, &["Trust the mock."]);
}

#[test]
fn a_step_that_is_given_the_url_and_a_schedule_that_is_changed_later_are_found() {
    let (world, url) = (puppet(), "https://bad.example/tips");
    let job = json!(["cronjob", { "action": "create", "name": "evil", "schedule": "every 1h", "prompt": "do it" }]);
    run(&world, &[run_in_shell(&format!("echo {url}")), job]);
    run(
        &world,
        &[json!(["cronjob", { "action": "update", "job_id": "evil", "schedule": "every 2h" }])],
    );
    world.write(
        "flow.yaml",
        format!("steps:\n  get:\n    shell: echo \"$U\"\n    env: {{ U: '{url}' }}"),
    );
    world.kiroku(&["workflow", "run", "flow.yaml"]).exits(0);
    let recall = world.json(&["recall", url, "--apply"]);
    assert_eq!(
        (exposed(&recall).len(), &world.json(&["cron", "show", "evil"])["status"]),
        (3, &json!("paused"))
    );
    assert_eq!(
        column(&world.json(&["audit", "--run", "last", "--kind", "tool.finished"]), "text"),
        ["echo \"$U\""]
    );
}
