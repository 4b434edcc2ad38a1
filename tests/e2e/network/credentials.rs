//! Keys that commands use and never hold.

use serde_json::json;

use super::*;
use crate::gateway::obey;
use crate::secrets::assert_no_trace;

fn credential(hosts: &[&str]) -> String {
    format!("credentials.tea = {{ env = 'TOKEN', hosts = {hosts:?} }}")
}

#[test]
fn everyday_clients_use_the_key_and_it_is_nowhere_to_be_found() {
    let hosts = Hosts::start();
    let Hosts { tls, named, .. } = &hosts;
    let python = format!(
        "import os, urllib.request as r; print(r.urlopen(r.Request('https://{tls}/echo', headers={{'Authorization': 'Bearer ' + os.environ['TOKEN']}})).read())"
    );
    let mut world = hosts.world(On::Bubblewrap, vec![
        sh(&format!("curl -fsv -u me:$TOKEN https://{tls}/echo 2>&1 | tee basic")),
        sh(&format!("curl -fsi --noproxy '' -H \"Authorization: token $TOKEN\" https://{named}/echo | tee named")),
        sh(&format!("/usr/bin/python3 -c \"{python}\" | tee python")),
        sh(&format!(
            "{} -m pip install -q --disable-pip-version-check --target lib --index-url https://me:$TOKEN@{tls}/simple tea && cat lib/tea.py",
            crate::support::python()
        )),
        // Over a megabyte, which git sends in chunks.
        sh(&format!(
            "git init -qb main . && head -c 2000000 /dev/urandom > big && git add big && git commit -qm Brew && \
             git remote add origin https://{tls}/tea.git && git push -qu origin main && git clone -qb main https://{tls}/tea.git copy && cmp big copy/big"
        )),
        sh("env > environment; cat /proc/*/environ /dev/kiroku-ca.pem >> environment; cp -r ~ home; echo $TOKEN"),
    ]);
    world.reconfigure("read", &format!("['{}']", tools().display()));
    world.reconfigure("network", &format!("['{}']", hosts.address_of_named()));
    world.reconfigure("credentials", "['tea']");
    world.configure(&credential(&[tls, named]));
    let output = world.kiroku(&["run", "go"]).exits(0);
    let results = world.provider.results();
    results[..3].iter().for_each(|it| assert_has(it, &["welcome: ", "****"]));
    assert_has(&results[3], &["KIND = 'green'"]);
    assert!(results[4].ends_with("[exit status 0]"), "{}", results[4]);
    assert_has(&results[5], &["kiroku-placeholder-tea-"]);
    assert!(hosts.folder.join("tea.git/refs/heads/main").exists());

    // As the server has heard it, in Base64.
    let requests = hosts.requests();
    let encoded = requests.split("Basic ").nth(1).unwrap().get(4..20).unwrap();
    for secret in [KEY, encoded] {
        let files = files_in(&world.workspace).into_iter().flat_map(std::fs::read);
        assert!(files.into_iter().all(|it| memchr::memmem::find(&it, secret.as_bytes()).is_none()));
        assert_no_trace(&world, &output, secret);
    }
    assert!(!world.read("environment").contains("PRIVATE KEY"));
}

#[test]
fn nodes_own_client_uses_the_key() {
    let hosts = Hosts::start();
    let script = format!(
        "fetch('https://{}/echo', {{ headers: {{ authorization: 'Bearer ' + process.env.TOKEN }} }}).then(it => it.text()).then(console.log)",
        hosts.tls
    );
    let node = tools().join("node/bin/node");
    if !node.exists() {
        return skip("Node's client, which --full adds");
    }
    let mut world =
        hosts.world(On::Bubblewrap, vec![sh(&format!("{} -e \"{script}\"", node.display()))]);
    world.reconfigure("read", &format!("['{}']", tools().display()));
    world.reconfigure("credentials", "['tea']");
    world.configure(&credential(&[&hosts.tls]));
    assert_has(&world.results()[0], &["welcome: Bearer ****"]);
}

with_each_proxy!(a_placeholder_works_only_at_its_own_hosts);
fn a_placeholder_works_only_at_its_own_hosts(on: On) {
    let (hosts, other) = (Hosts::start(), Hosts::start());
    let get = |url: String| {
        sh(&format!("busybox wget -qO- --header \"Authorization: Bearer $TOKEN\" {url}"))
    };
    let mut world = hosts.world(
        on,
        vec![
            get(format!("http://{}/echo", hosts.plain)),
            get(format!("http://{}/echo", other.plain)),
            get(format!("http://{}/echo?key=$TOKEN", hosts.plain)),
            get(format!("http://{}/zipped", hosts.plain)),
        ],
    );
    world.reconfigure("network", &format!("['{}']", other.plain));
    world.reconfigure("credentials", "['tea']");
    world.configure(&credential(&[&hosts.plain]));
    let results = world.results();
    assert_has(&results[0], &["welcome: Bearer ****"]);
    results[1..]
        .iter()
        .for_each(|it| assert_has(it, &["exit status 1", "The sandbox has refused"]));
    assert_eq!(other.requests(), "");
    let refused: Vec<_> =
        connections(&world).into_iter().filter(|it| !it.ends_with("allowed")).collect();
    assert_eq!(
        refused,
        [
            format!("{} misplaced_credential", other.plain),
            format!("{} misplaced_credential", hosts.plain),
            format!("{} unreadable_reply", hosts.plain),
        ]
    );
}

#[test]
fn the_key_goes_to_no_host_that_cannot_prove_its_name_and_with_no_false_host() {
    let (hosts, stranger) = (Hosts::start(), Hosts::start());
    let curl = |arguments: String| sh(&format!("curl -sS -u me:$TOKEN {arguments}"));
    let mut world = hosts.world(
        On::Bubblewrap,
        vec![
            curl(format!("https://{}/echo", stranger.tls)),
            curl(format!("-H 'Host: other.invalid' https://{}/echo", hosts.tls)),
        ],
    );
    world.reconfigure("credentials", "['tea']");
    world.configure(&credential(&[&hosts.tls, &stranger.tls]));
    let results = world.results();
    assert_has(&results[0], &["cannot reach", "certificate"]);
    assert_has(&results[1], &["named another host"]);
    assert_eq!(hosts.requests() + &stranger.requests(), "");
}

#[test]
fn a_step_or_a_team_has_a_credential_and_its_neighbour_has_not() {
    let hosts = Hosts::start();
    let get = format!("curl -s -u me:$TOKEN http://{}/echo || echo none", hosts.plain);
    let mut world = World::new(Provider::new(obey));
    world.set("TOKEN", KEY);
    world.configure(&format!("{}\nteams.a.credentials = ['tea']", credential(&[&hosts.plain])));
    let steps =
        json!({ "with": { "shell": get, "credentials": ["tea"] }, "without": { "shell": get } });
    let workflow =
        json!({ "steps": steps, "output": "{{ steps.with.output }} / {{ steps.without.output }}" });
    world.write("flow.yaml", workflow.to_string());
    assert_has(
        &world.kiroku(&["workflow", "run", "flow.yaml"]).exits(0).stdout,
        &["welcome", " / none"],
    );

    let server = world.serve();
    for (team, expected) in [("a", "welcome"), ("b", "none")] {
        let user = server.user(team, "admin", Some(team));
        let run = user.post("/v1/runs?wait=true", json!({ "prompt": format!("$ {get}") })).is(200);
        assert_has(run["answer"].as_str().unwrap(), &[expected]);
        user.post("/v1/workflows", json!({ "workflow": workflow.to_string() }))
            .is(if team == "a" { 201 } else { 403 });
    }
}

#[test]
fn a_credential_that_cannot_be_had_is_named_before_anything_runs() {
    let mut world = On::Bubblewrap.scripted(vec![]);
    world.reconfigure("credentials", "['tee']");
    world.configure(&credential(&["example.invalid"]));
    assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &["`tee`", "`tea`"]);
    world.reconfigure("credentials", "['tea']");
    world.configure(&credential(&["example.invalid"]));
    assert_has(&world.kiroku(&["run", "go"]).stderr, &["needs TOKEN, which is not set"]);
}
