//! Search, on both stores.

use super::*;

#[test]
fn any_script_is_found_and_a_query_is_taken_literally() {
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let mut world = World::new(Provider::new(|request| {
            say(if request.text().contains("会議") { "Booked, 100% sure" } else { "No" })
        }));
        world.set("KIROKU_DATABASE_URL", url);
        let run = world.json(&["run", "明日は東京でdeploy会議"])["id"].take();
        world.kiroku(&["run", "foo OR \"bar*\" a_b (NEAR) it's \\ ?"]).exits(0);
        let found = |query: &str| world.json(&["search", query]);
        for query in ["東京", "京", "deploy", "ＤＥＰＬＯＹ会", "会議 明日", "0%", "booked"]
        {
            assert_eq!(column(&found(query), "run"), std::slice::from_ref(&run), "{query}");
        }
        for (query, hits) in [
            ("\"bar*\"", 1),
            ("foo OR", 1),
            ("(near) it's \\ ?", 1),
            ("foo OR 東京", 2),
            ("ba*", 0),
            ("x%y", 0),
            ("f_o", 0),
            ("京東", 0),
        ] {
            assert_eq!(found(query).as_array().unwrap().len(), hits, "{query}");
        }
        world.kiroku(&["run", "--continue", "last", "And 東京 again"]).exits(0);
        let before = found("東京");
        assert_eq!(column(&before, "excerpt"), ["And 東京 again", "明日は東京でdeploy会議"]);
        world.kiroku(&["rebuild"]).exits(0);
        assert_eq!(found("東京"), before);
        assert_has(&world.kiroku(&["search", " "]).exits(2).stderr, &["at least one word"]);
    }
}

#[test]
fn the_agent_finds_earlier_conversations_and_not_its_own_question() {
    let world = puppet();
    world.kiroku(&["run", "The staging host is called heron"]).exits(0);
    let results = act(&world, &[json!(["session_search", { "query": "staging host" }])]);
    assert!(results[0].lines().count() == 1 && results[0].ends_with("called heron"), "{results:?}");

    let run = results[0].split(['[', ',', ' ']).skip_while(|it| *it != "run").nth(1).unwrap();
    let open = |page| json!(["session_search", { "run": run, "page": page }]);
    let results = act(&world, &[open(1), open(2)]);
    assert_has(&results[0], &["Page 1 of 1", "called heron", "done"]);
    assert_has(&results[1], &["has no page 2"]);
}

#[test]
fn a_question_finds_calls_their_output_and_changed_paths_with_the_best_run_first() {
    let postgres = Postgres::start();
    for url in ["", &postgres.url] {
        let mut world = World::new(Provider::new(|request| {
            match (request.texts("user")[0].as_str(), request.texts("tool").len()) {
                ("Mend it", 0) => call("terminal", json!({ "command": "sh check.sh --verbosely" })),
                _ => say("The tests are fine"),
            }
        }));
        world.set("KIROKU_DATABASE_URL", url);
        world.write("check.sh", "echo 3 tests fail in formatOrdinal; touch suffixes.txt");
        let run = world.json(&["run", "Mend it"])["id"].take();
        world.kiroku(&["run", "Why did you do that?"]).exits(0);
        for (query, kind) in [
            ("why did ordinal break", "output"),
            ("tests failing?", "output"),
            ("verbose", "call"),
            ("the suffix file", "files"),
        ] {
            let first = &world.json(&["search", query])[0];
            assert_eq!((&first["run"], &first["kind"]), (&run, &json!(kind)), "{query}");
        }
    }
}
