//! Lists of hosts.

use serde_json::json;

use super::*;

with_each_proxy!(a_listed_host_is_reached_and_another_is_refused_and_both_are_recorded);
fn a_listed_host_is_reached_and_another_is_refused_and_both_are_recorded(on: On) {
    let hosts = Hosts::start();
    let Hosts { plain, tls, .. } = &hosts;
    let mut world = hosts.world(
        on,
        vec![
            sh(&format!("for _ in 1 2 3; do busybox wget -qO- http://{plain}/hello; done")),
            sh(&format!("busybox wget -qO- http://{tls}/hello")),
            sh(&format!("busybox wget -Y off -qO- http://{plain}/hello")),
        ],
    );
    world.reconfigure("network", &format!("['{plain}']"));
    let results = world.results();
    assert_eq!(results[0].matches("hello\n").count(), 3, "{}", results[0]);
    assert_has(
        &results[1],
        &["exit status 1", &format!("refused the host {tls}"), "request_access"],
    );
    assert_has(&results[2], &["exit status 1"]);
    assert_eq!(hosts.requests().lines().count(), 3);
    assert_eq!(connections(&world), [format!("{plain} allowed"), format!("{tls} not_listed")]);
    let totals = &audit(&world, "connection.allowed")[0]["connections"];
    assert!(totals["count"] == 3 && totals["bytes_received"].as_u64() > Some(18), "{totals}");
    assert!(is_untrusted(&world));
}

with_each_proxy!(a_download_goes_on_when_kiroku_is_killed);
fn a_download_goes_on_when_kiroku_is_killed(on: On) {
    let hosts = Hosts::start();
    let command = format!("busybox wget -qO got http://{}/slow && touch done", hosts.plain);
    let mut world = hosts.world(on, vec![sh(&command)]);
    world.reconfigure("network", &format!("['{}']", hosts.plain));
    let run = world.spawn(&["run", "go"]);
    wait_until("it has begun", || !hosts.requests().is_empty());
    run.kill();
    std::fs::write(hosts.folder.join("go"), "").unwrap();
    world.wait_for("done");
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(
        (world.read("got").as_str(), hosts.requests().lines().count()),
        ("first\nsecond\n", 1)
    );
    assert_eq!(connections(&world), [format!("{} allowed", hosts.plain)]);
}

#[test]
fn every_way_round_the_list_is_refused_and_recorded() {
    let hosts = Hosts::start();
    let Hosts { plain, tls, named, .. } = &hosts;
    let (address, port) = (hosts.address_of_named(), tls.rsplit(':').next().unwrap());
    let curl = |arguments: String| sh(&format!("curl -fsSL --noproxy '' {arguments}"));
    let mut world = hosts.world(
        On::Bubblewrap,
        vec![
            curl(format!("https://{tls}/hello")),
            curl("https://unlisted.invalid/".to_owned()),
            curl(format!("https://{address}/hello")),
            curl(format!("'http://{plain}/redirect?https://moved.invalid/'")),
            curl(format!("https://{named}/hello")),
            curl(format!(
                "-k --connect-to other.invalid:{port}:{tls} https://other.invalid:{port}/hello"
            )),
            curl(format!("-H 'Host: other.invalid' http://{plain}/hello")),
            curl(format!("--proxytunnel -H 'Host: other.invalid' http://{plain}/hello")),
        ],
    );
    world.reconfigure("network", &format!("['{tls}', '{plain}', '{named}']"));
    let results = world.results();
    assert_has(&results[0], &["hello\n[exit status 0]"]);
    for result in &results[1..] {
        assert!(
            result.contains("The sandbox has refused") && !result.contains("exit status 0"),
            "{result}"
        );
    }
    assert_has(&results[4], &[&format!("private address {address}")]);
    assert_eq!(
        connections(&world),
        [
            format!("{tls} allowed"),
            "unlisted.invalid:443 not_listed".to_owned(),
            format!("{address} not_listed"),
            format!("{plain} allowed"),
            "moved.invalid:443 not_listed".to_owned(),
            format!("{named} private_address"),
            format!("{tls} name_mismatch"),
            format!("{plain} name_mismatch"),
            format!("{plain} name_mismatch"),
        ]
    );
    assert_eq!(hosts.requests().lines().count(), 2);
}

#[test]
fn a_direct_connection_to_this_machine_finds_no_route_and_is_recorded() {
    let world = On::Bubblewrap.scripted(vec![sh("curl -sS --noproxy '*' http://$(cat address)/")]);
    let own = Process::start(world.command("hostname").arg("-I")).wait().stdout;
    let Some(own) = own.split_whitespace().find(|it| it.contains('.')) else {
        return skip("a direct connection, as this machine has only loopback");
    };
    let listener = std::net::TcpListener::bind((own, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    world.write("address", listener.local_addr().unwrap().to_string());
    assert_has(&world.results()[0], &["exit status 7", "The sandbox has no network"]);
    assert!(listener.accept().is_err());
    assert_eq!(connections(&world), ["- direct"]);
}

#[test]
fn a_command_in_the_background_has_each_connection_recorded_once() {
    let hosts = Hosts::start();
    let get = format!("curl -s http://{}/hello", hosts.plain);
    let twice = format!("{get}; touch one; until [ -e next ]; do sleep 0.02; done; {get}");
    let mut world = hosts.world(
        On::Bubblewrap,
        vec![
            call("terminal", json!({ "command": twice, "background": true })),
            sh("until [ -e one ]; do sleep 0.02; done; touch next"),
            call("process", json!({ "action": "wait" })),
            sh("true"),
        ],
    );
    world.reconfigure("network", &format!("['{}']", hosts.plain));
    world.reconfigure("trusted_hosts", &format!("['{}']", hosts.plain));
    world.results();
    let all = audit(&world, "connection.*");
    assert!(all.iter().all(|it| it["call"] == 1));
    assert_eq!(all.iter().map(|it| it["connections"]["count"].as_u64().unwrap()).sum::<u64>(), 2);
    assert!(!is_untrusted(&world));
}

#[test]
fn backtest_and_recall_follow_connections() {
    let hosts = Hosts::start();
    let Hosts { plain, tls, .. } = &hosts;
    let mut world = hosts.world(On::Bubblewrap, vec![sh("sh get.sh")]);
    world.write("get.sh", format!("curl -s http://{plain}/hello; curl -s https://{tls}/hello"));
    world.reconfigure("network", &format!("['{plain}']"));
    world.results();

    world.write("other.toml", format!("executors.box.network = ['{tls}']"));
    let findings = &world.json(&["backtest", "--config", "other.toml"])["findings"];
    let mut found: Vec<_> =
        findings.as_array().unwrap().iter().map(|it| json!([it["would_be"], it["text"]])).collect();
    found.sort_by_key(ToString::to_string);
    assert_eq!(
        found,
        [
            json!(["allowed", format!("connect to {tls}")]),
            json!(["refused", format!("connect to {plain}")])
        ]
    );

    let exposed =
        |host: &str| world.json(&["recall", &format!("http://{host}/hello")])["runs"].clone();
    assert_eq!(exposed(plain)[0]["through"], format!("a command downloaded from {plain}"));
    assert_eq!(exposed(tls), json!([]));
}

#[test]
fn an_executor_that_cannot_hold_a_list_refuses_it() {
    for (on, list, why) in [
        (On::Landlock, "['example.invalid']", "Landlock cannot tell one host from another"),
        (On::Ssh, "['example.invalid']", "not confined"),
        (On::Modal, "['example.invalid:8080']", "a name with no port"),
        (On::Bubblewrap, "['https://example.invalid/simple']", "write only `example.invalid`"),
    ] {
        let mut world = on.scripted(vec![]);
        world.reconfigure("network", list);
        assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &["config.toml", why]);
    }
    let world = On::Landlock.scripted(vec![]);
    let refused = world.kiroku(&["run", "go", "--allow-host", "example.invalid"]).exits(2);
    assert_has(&refused.stderr, &["Landlock cannot tell"]);
}

#[test]
fn an_allowed_server_on_the_users_own_loopback_is_reached_as_the_hint_says() {
    let site = crate::web::Site::new(|_| crate::web::page("text/plain", "hello"));
    let curl = format!("curl -sS {}", site.url("/"));
    let mut world =
        On::Bubblewrap.scripted(vec![sh(&curl), sh(&format!("NO_PROXY= no_proxy= {curl}"))]);
    world.reconfigure("network", &format!("['{}']", site.host));
    let results = world.results();
    assert_has(&results[0], &["sandbox's own", "`NO_PROXY= no_proxy=`"]);
    assert_eq!(results[1], "hello\n[exit status 0]");
}
