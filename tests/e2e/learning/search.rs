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
            ("foo OR 東京", 0),
            ("ba*", 0),
            ("a%b", 0),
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
        assert_has(&world.kiroku(&["search", " "]).exits(2).stderr, &["1 to 16 words"]);
    }
}

#[test]
fn the_agent_finds_earlier_conversations_and_not_its_own_question() {
    let world = puppet();
    world.kiroku(&["run", "The staging host is called heron"]).exits(0);
    let results = act(&world, &[json!(["session_search", { "query": "staging host" }])]);
    assert!(results[0].lines().count() == 1 && results[0].ends_with("called heron"), "{results:?}");
}
