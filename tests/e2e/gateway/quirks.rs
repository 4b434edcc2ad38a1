//! What each platform does beyond the conformance suite, as its maker's docs have it.

use serde_json::json;

use super::on;
use crate::support::*;

#[test]
fn one_chats_rate_limit_holds_up_no_other() {
    let stage = on("telegram");
    let _server = stage.serve();
    stage.steer(json!({ "faults": { "1": "throttle" }, "throttle_seconds": 3000 }));
    stage.act(json!({ "user": "ana", "text": "say to all", "group": true, "mention": true }));
    wait_until("the group is refused", || {
        stage.world.has_row("SELECT 1 FROM events WHERE kind = 'delivery.failed'")
    });
    assert_eq!(stage.ask("ben", "say to one"), "to one");
}
