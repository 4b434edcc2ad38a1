//! Help for weaker models.

use serde_json::json;

use crate::support::*;

const WRITTEN: &str =
    r#"<tool_call>{"name": "terminal", "arguments": {"command": "touch never"}}</tool_call>"#;
const SHOWN: &str = "Run this:\n```bash\ntouch never\n```";
const SMALL: &str = "models.main.context_window = 8192";

#[test]
fn a_call_written_as_text_is_an_answer_and_is_never_run() {
    for text in [WRITTEN, SHOWN] {
        let world = World::scripted(vec![say(text)]);
        let run = world.json(&["run", "go"]);
        assert_eq!((&run["answer"], &run["outcome"]), (&json!(text), &json!("unchecked")));
        assert_eq!((world.provider.count(), world.has("never")), (1, false));
    }
}

#[test]
fn a_small_window_gets_fewer_and_shorter_tools_and_can_find_the_rest() {
    let world = World::scripted(vec![
        call("tool_search", json!({ "query": "patch", "limit": 1 })),
        call("terminal", json!({ "command": "echo still", "timeout": 60 })),
    ]);
    world.configure(SMALL);
    assert_has(&world.results()[1], &["still"]);
    let requests = world.provider.requests();
    assert_eq!(requests[0].tools(), ["terminal", "tool_search"]);
    assert_has(requests[0].text(), &["Reply only with tool calls"]);
    assert!(requests[0].bytes.len() < 2000, "{}", requests[0].bytes.len());
    assert_has(requests[1].text(), &["\"patch\"", "replace_all"]);
    world.audit();
}
