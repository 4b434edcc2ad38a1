//! The fuzzer's targets for schedules, workflows and bundles.

#![allow(clippy::panic, clippy::unwrap_used, reason = "how a finding is reported")]

use std::sync::LazyLock;

use kiroku_config::{Config, Overrides};
use kiroku_core::Flow;
use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::requests::{NewRun, WorkflowSource};
use kiroku_schemas::workflow::{Launch, Severity};
use kiroku_schemas::{NodeId, RunId, Timestamp};
use kiroku_store::Head;
use tokio::runtime::Runtime;

use crate::tooling::Tooling;
use crate::workflow::{self, Scope};
use crate::{Bundle, Calendar, Node, SigningKey};

const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// Firings only go forward, and what is stored of a schedule gives the same ones.
pub fn schedule(input: &[u8]) {
    for zone in ["America/Santiago", "Australia/Lord_Howe"] {
        let Ok(calendar) = Calendar::parse(&String::from_utf8_lossy(input), Some(zone), NOW) else {
            return;
        };
        let stored =
            serde_json::from_slice(&serde_json::to_vec(&calendar.timing).unwrap()).unwrap();
        let firings = |it: &Calendar| it.firings_after(NOW).take(3).collect::<Vec<_>>();
        let times = firings(&calendar);
        assert_eq!(times, firings(&Calendar::of(&stored, zone).unwrap()));
        assert!(times.is_sorted_by(|one, next| one < next) && !calendar.in_words().is_empty());
    }
}

pub fn schedules() -> Vec<Vec<u8>> {
    [
        "*/15 2-4,23 1,L jan-mar mon#2",
        "0 0 29 2 5L",
        "@weekly",
        "every 1h 30m",
        "every hour",
        "in 2 days",
        "2027-04-04 01:45",
        "2027-10-03T02:15:00+09:00",
    ]
    .map(Vec::from)
    .into()
}

pub(crate) fn config_in(home: &std::path::Path) -> Config {
    let variables = [("KIROKU_HOME", home.to_str().unwrap()), ("KIROKU_MODEL", "scripted")];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let settings = Some("executors.local.sandbox = 'none'".to_owned());
    Config::from_variables(variables, Overrides { settings, ..Overrides::default() }).unwrap()
}

/// One that passes the check can be stored and drawn, and any text in it can be filled in.
pub fn workflow(input: &[u8]) {
    check_workflow(input);
}

fn check_workflow(input: &[u8]) -> bool {
    static SETTING: LazyLock<(Config, Tooling)> = LazyLock::new(|| {
        let (config, (news, _)) =
            (config_in("/nonexistent".as_ref()), tokio::sync::mpsc::unbounded_channel());
        let tooling = Tooling::new(&config, config.home.root(), NodeId(uuid::Uuid::nil()), news);
        (config, tooling)
    });
    let source = WorkflowSource::Text(String::from_utf8_lossy(input).into_owned());
    let loaded = workflow::load(&source, &SETTING.0, &SETTING.1);
    if loaded.mistakes.iter().any(|it| it.gravity == Severity::Error) {
        return false;
    }
    let launch = Launch { definition: loaded.definition, ..Launch::default() };
    assert_eq!(
        serde_json::from_slice::<Launch>(&serde_json::to_vec(&launch).unwrap()).unwrap(),
        launch
    );
    let (flow, steps) = (Flow::new(launch.clone()), &launch.definition.workflow.steps);
    flow.describe();
    let _ = Scope::of((RunId(uuid::Uuid::nil()), NOW), &flow, None)
        .fill(&serde_json::to_value(steps).unwrap());
    true
}

pub fn workflows() -> Vec<Vec<u8>> {
    [
        "name: n\ninputs: {day: 010}\nx-a: &a {retries: 2, backoff: 1s, timeout: 5m}\nsteps:\n  a: {<<: *a, shell: echo, env: {D: '{{ inputs.day | upper }}'}}\n  b: {needs: a, if: steps.a.output != 'no', for_each: steps.a.output, agent: '{{ item }}{% for x in [1, 2] %}{{ x }}{% endfor %}', schema: {type: object}}\noutput: '{{ steps.b.output[0] }}'\n",
        "steps:\n  c: {check: test -e x, may_fail: true}\n  d: {needs: [c], tool: read_file, args: {path: '{{ previous }}', limit: 3}}\n  e: {sleep: 1h}\n  f:\n    when: failure\n    approve: |\n      Go on, {{ run }}?\n",
    ]
    .map(Vec::from)
    .into()
}

/// The input is what follows the seal. Anyone can make a key, so it is signed as it stands.
pub fn bundle(input: &[u8]) {
    check_bundle(input);
}

fn check_bundle(input: &[u8]) -> bool {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let (folder, body) = (tempfile::tempdir().unwrap(), String::from_utf8_lossy(input));
    let (config, path) = (config_in(folder.path()), folder.path().join("bundle"));
    let head_in = |line| {
        let line: serde_json::Value = serde_json::from_str(line).ok()?;
        let field = |name| line.get("event")?.get(name).cloned();
        let (version, hash) =
            serde_json::from_value([field("version")?, field("hash")?].into()).ok()?;
        Some((field("stream")?.as_str()?.parse::<RunId>().ok()?, Head { version, hash }))
    };
    let Some((run, head)) = body.lines().rev().find_map(head_in) else { return false };
    let seal = SigningKey::of(&config.home)
        .unwrap()
        .seal(vec![(run.into(), head)], Some((run, kiroku_schemas::Digest::of(input))));
    std::fs::write(&path, seal.unwrap() + &body).unwrap();
    RUNTIME.block_on(async {
        let Ok(Bundle { log, verification, .. }) = &Bundle::open(&config, &path, None).await else {
            return false;
        };
        let is_exact = log.replay_all(run).await.is_ok_and(|replay| replay.ok);
        log.clone().close().await;
        verification.ok && is_exact
    })
}

/// Of a real run, with the scripted model.
pub fn bundles() -> Vec<Vec<u8>> {
    let (home, workspace) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let exported = Runtime::new().unwrap().block_on(async {
        let node = Node::start(config_in(home.path())).await.unwrap();
        let new = NewRun {
            prompt: "Hello".to_owned(),
            workspace: Some(workspace.path().into()),
            toolsets: Some(vec![]),
            ..NewRun::default()
        };
        let run = node.submit(&new, None, &Principal::new(Actor::User, Role::Admin)).await.unwrap().run.id;
        tokio::select! {
            served = node.serve(([127, 0, 0, 1], 0).into()) => served.unwrap(),
            waited = node.wait(run, std::time::Duration::from_secs(60)) => assert!(waited.unwrap().answer.is_some()),
        }
        node.log().bundle(run, true).await.unwrap()
    });
    vec![exported.split_once('\n').unwrap().1.into()]
}

#[test]
fn the_examples_are_sound_and_pass() {
    for example in schedules() {
        Calendar::parse(str::from_utf8(&example).unwrap(), Some("UTC"), NOW).unwrap();
        schedule(&example);
    }
    for example in workflows() {
        assert!(check_workflow(&example));
    }
    assert!(bundles().iter().all(|example| check_bundle(example)));
}
