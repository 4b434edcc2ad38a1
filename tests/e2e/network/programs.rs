//! The sandboxes of MCP servers and plugins, which are started alike.

use serde_json::json;

use super::*;

/// What a plugin that runs this script prints, under these settings.
fn output_of(script: &str, settings: &str) -> (String, World) {
    let mut world = World::scripted(vec![call("probe", json!({}))]);
    world.set("TOKEN", KEY);
    world.write("../user/diary", "diary\n");
    world.write(world.home.join(".env"), "OTHER_KEY=in-the-home\n");
    let manifest = "command = ['sh', 'probe.sh']\n[tools.probe]\ndescription = 'Probes.'\neffect = 'read_only'";
    world.write(world.home.join("plugins/probe/plugin.toml"), manifest);
    let places = format!("home='{}' user='{}'", world.home.display(), world.user.display());
    world.write(
        world.home.join("plugins/probe/probe.sh"),
        format!("{places}; exec 2>/dev/null; {script}; true"),
    );
    world.configure(settings);
    (world.results().remove(0), world)
}

const PROBE: &str = r#"cat "$user/diary"; grep -c OTHER "$home/.env"; test -s "$home/kiroku.db" && echo log
    grep -las ^TOKEN= --null-data /proc/*/environ | head -n 1 | sed s/.*/environment/"#;

#[test]
fn a_program_cannot_read_kirokus_keys_or_log_unless_its_sandbox_is_off() {
    let found = |settings| {
        let (output, _) = output_of(PROBE, settings);
        ["diary", "1\n", "log", "environment"].map(|it| output.contains(it))
    };
    assert_eq!(found(""), [true, false, false, false]);
    assert_eq!(found("plugins.probe.sandbox = true"), [false; 4]);
    assert_eq!(
        found("plugins.probe.sandbox = { read = ['~/diary'] }"),
        [true, false, false, false]
    );
    assert_eq!(found("plugins.probe.sandbox = false"), [true; 4]);
}

#[test]
fn a_confined_program_has_its_hosts_and_its_credentials_and_no_others() {
    let (hosts, other) = (Hosts::start(), Hosts::start());
    let script = format!(
        "curl -s -u me:$TOKEN http://{}/echo http://{}/hello; echo $TOKEN",
        hosts.plain, other.plain
    );
    let settings = format!(
        "plugins.probe.sandbox.credentials = ['tea']\ncredentials.tea = {{ env = 'TOKEN', hosts = ['{}'] }}",
        hosts.plain
    );
    assert_has(&output_of(&script, &settings).0, &["welcome", "kiroku-placeholder-"]);
    assert_eq!(other.requests(), "");
}
