use serde_json::json;

use super::run_in_shell;
use crate::learning::{act, column, puppet};
use crate::support::*;

#[test]
fn it_lists_what_the_settings_then_really_do_and_runs_nothing() {
    let world = puppet();
    let price =
        "models.main.price = { input = 1000, output = 1000 }\nmodels.main.params.max_tokens = 100";
    world.configure(&format!("approvals.deny = ['uname']\n{price}"));
    let calls = ["echo a >> count", "true && date", "uname", "pwd"].map(run_in_shell);
    act(&world, &calls);
    let backtest = |settings: &str| {
        world.write("new.toml", format!("\u{feff}{}", settings.replace('\n', "\r\n")));
        world.json(&["backtest", "--config", "new.toml"])["findings"].clone()
    };
    let (asked, events) = (world.provider.count(), world.json(&["verify"])["events"].clone());

    let findings = backtest("[approvals]\nask = ['echo *']\ndeny = ['date']");
    assert_eq!(column(&findings, "would_be"), ["asked", "refused", "allowed"]);
    assert_eq!(column(&findings, "text"), ["echo a >> count", "true && date", "uname"]);
    assert_has(
        &world.kiroku(&["backtest", "--config", "new.toml"]).stdout,
        &["1 asked, 1 refused, 1 newly allowed; 0 turns cut short"],
    );
    for (limit, key) in
        [("tokens = 1", "tokens"), ("cost = 0.001", "cost"), ("daily_cost = 0.001", "daily_cost")]
    {
        assert_eq!(
            column(&backtest(&format!("budget.{limit}")), "because"),
            [json!([format!("budget.{key}")])]
        );
    }
    let cut = backtest("budget.steps = 2\napprovals.deny = ['pwd']");
    assert_eq!(column(&cut, "would_be"), ["cut_short"]);
    assert_eq!(
        (world.provider.count(), world.read("count").as_str(), &world.json(&["verify"])["events"]),
        (asked, "a\n", &events)
    );

    world.configure("budget.steps = 2");
    world.kiroku(&["run", &json!(calls).to_string()]).exits(4);
    let wrap_up =
        world.events("last").into_iter().find(|it| it["kind"] == "turn.wrapping_up").unwrap();
    assert_eq!(wrap_up["version"], cut[0]["version"]);

    world.write("new.toml", "[approvals]\ndenny = []");
    assert_has(
        &world.kiroku(&["backtest", "--config", "new.toml"]).exits(2).stderr,
        &["new.toml, line 2", "`deny`"],
    );
    assert_has(
        &world.kiroku(&["backtest", "--config", "none.toml"]).exits(2).stderr,
        &["no such file"],
    );
}
