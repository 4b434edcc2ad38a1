//! The index, the queue and the feed.

use kiroku_schemas::access::{Owner, Scope};
use kiroku_schemas::{TeamId, UserId};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn run(number: u32) -> RunId {
    format!("01900000-0000-7000-8000-0000dead{number:04x}").parse().unwrap()
}

fn queued(number: u32) -> Listing {
    Listing {
        id: run(number),
        parent: None,
        standing: RunProgress { status: RunStatus::Queued, held_up: false },
        machine: None,
        due_at: Some(Timestamp(0)),
        urgency: 0,
        awaited: vec![],
        awaits_any: false,
        asking: false,
        wrote_at: None,
        key: None,
        details: Some(RunDetails::default()),
    }
}

fn completed(number: u32) -> Listing {
    Listing {
        standing: RunProgress { status: RunStatus::Completed, held_up: false },
        due_at: None,
        ..queued(number)
    }
}

fn machine(name: &str) -> Machine {
    Machine(name.to_owned())
}

impl Fixture {
    async fn list(&self, listing: Listing) {
        let append = Append::new(listing.id.into(), Head::default(), vec![event("x")]);
        self.append(Append { listing: Some(listing), ..append }).await.unwrap();
    }

    async fn join(&self, number: u8, lease: Duration) {
        let record =
            NodeRecord { id: node(number), pid: 1, machine: machine("here"), home: "/home".into() };
        self.store.renew(&record, lease, false).await.unwrap();
    }

    async fn claim(&self, why: Claimable, by: u8) -> Option<RunId> {
        self.store
            .claim(
                Claimant { why, node: node(by), machine: Some(&machine("here")) },
                &Owner::default(),
                1,
                None,
            )
            .await
            .unwrap()
            .pop()
            .map(|(run, _)| run)
    }
}

pub(super) async fn the_index_finds_runs_and_a_rebuild_never_overwrites_newer_news(log: Fixture) {
    log.list(completed(1)).await;
    log.list(Listing { asking: true, ..queued(2) }).await;
    for (part, found) in [("dead0001", 1), ("dead", 2), ("0190", 2), ("0001", 0), ("%", 0)] {
        assert_eq!(
            log.store.runs_named(part, &Scope::Everyone, 9).await.unwrap().len(),
            found,
            "{part}"
        );
    }
    let runs = async |filter| log.store.runs(&filter, 9).await.unwrap();
    assert_eq!(runs(RunFilter::default()).await, [run(2), run(1)]);
    assert_eq!(runs(RunFilter { before: Some(run(2)), ..RunFilter::default() }).await, [run(1)]);
    assert_eq!(
        runs(RunFilter { asking: true, status: Some(RunStatus::Queued), ..RunFilter::default() })
            .await,
        [run(2)]
    );

    for (head, queued_then) in [(0, 1), (1, 2)] {
        log.store.relist(&queued(1), &[], Version(head)).await.unwrap();
        assert_eq!(log.store.count(RunStatus::Queued).await.unwrap(), queued_then);
    }
}

pub(super) async fn claims_go_by_urgency_then_age_and_pass_over_what_must_wait(log: Fixture) {
    log.join(1, HOUR).await;
    let held_up = RunProgress { status: RunStatus::Waiting, held_up: true };
    let listings = [
        queued(1),
        Listing { urgency: 5, ..queued(2) },
        Listing { machine: Some(machine("here")), ..queued(3) },
        Listing { machine: Some(machine("there")), ..queued(4) },
        Listing { due_at: Some(Timestamp(i64::MAX)), ..queued(5) },
        Listing { awaited: vec![run(1), run(7)], ..queued(6) },
        completed(7),
        Listing { standing: held_up, ..queued(8) },
    ];
    for listing in listings {
        log.list(listing).await;
    }
    for expected in [Some(2), Some(1), Some(3), None] {
        assert_eq!(log.claim(Claimable::Due, 1).await, expected.map(run));
    }
    log.store.relist(&completed(1), &[], Version(1)).await.unwrap();
    assert_eq!(log.claim(Claimable::Due, 1).await, Some(run(6)));
    assert_eq!(log.claim(Claimable::Expired, 1).await, Some(run(8)));
    log.store.post(&run(7).into(), vec![]).await.unwrap();
    assert_eq!(log.claim(Claimable::Written, 1).await, Some(run(7)));
}

pub(super) async fn a_run_changes_hands_only_when_its_holder_has_lapsed_left_or_let_go(
    log: Fixture,
) {
    log.list(queued(1)).await;
    let id = run(1).into();
    for holder in 1..=3 {
        log.join(holder, HOUR).await;
        assert_eq!(log.claim(Claimable::Due, holder).await, Some(run(1)));
        assert_eq!(log.claim(Claimable::Due, 9).await, None);
        let (_, lease) = log.store.held_by(node(holder)).await.unwrap().pop().unwrap();
        match holder {
            1 => log.join(1, Duration::ZERO).await,
            2 => log.store.retire(&[node(2)]).await.unwrap(),
            _ => log.store.release(&id, lease).await.unwrap(),
        }
        assert_eq!(log.store.stream_state(&id).await.unwrap().unwrap().holder, None);
    }
    assert_eq!(log.claim(Claimable::Due, 9).await, Some(run(1)));
}

pub(super) async fn nodes_that_claim_together_never_get_the_same_run(log: Fixture) {
    for number in 0..60 {
        log.list(queued(number)).await;
    }
    let mut nodes = tokio::task::JoinSet::new();
    for number in 0..4 {
        log.join(number, HOUR).await;
    }
    for number in 0..4 {
        let store = Store::open(&log.location).await.unwrap();
        nodes.spawn(async move {
            let mut all = vec![];
            loop {
                let by = Claimant { why: Claimable::Due, node: node(number), machine: None };
                let claimed = store.claim(by, &Owner::default(), 3, None).await.unwrap();
                assert!(claimed.len() <= 3);
                if claimed.is_empty() {
                    return all;
                }
                all.extend(claimed.into_iter().map(|(run, _)| run));
            }
        });
    }
    let mut claimed = nodes.join_all().await.concat();
    claimed.sort();
    assert_eq!(claimed, (0..60).map(run).collect::<Vec<_>>());
}

pub(super) async fn new_work_is_announced(log: Fixture) {
    // On SQLite only a process's own writes are. Others find them by polling.
    let listener =
        if log.is_sqlite() { log.store.clone() } else { Store::open(&log.location).await.unwrap() };
    let mut hints = listener.hints();
    for number in 0..500 {
        log.list(queued(number)).await;
        if tokio::time::timeout(Duration::from_millis(100), hints.next()).await.is_ok() {
            return;
        }
    }
    panic!("no announcement came");
}

/// The slow transaction takes the lower position, and commits after the quick one has been made.
pub(super) async fn interleaved_transactions_make_a_feed_reader_skip_nothing(log: Fixture) {
    let (_, mut slow) = Database::open(&log.location).await.unwrap();
    slow.execute(&sql!(slow.dialect().begin)).await.unwrap();
    let insert = "INSERT INTO events (stream, version, kind, schema, time, actor, facts, codec, hash) VALUES ('slow', 1, 'note', 1, 0, 'user', '{}', 0, $1)";
    slow.execute(&sql!(insert, Digest::default())).await.unwrap();

    let (mut cursor, mut seen) = (Cursor::default(), vec![]);
    let mut read_on = async || {
        for (next, stream, event) in log.store.feed(cursor, 2).await.unwrap() {
            cursor = next.to_string().parse().unwrap();
            seen.push(format!("{stream}{}", event.version));
        }
        seen.clone()
    };
    let mut quick = Box::pin(log.three_events("quick"));
    // On SQLite it has to wait for the slow one.
    let overtook = !log.is_sqlite() && (&mut quick).await.version == Version(3);
    read_on().await;
    slow.execute(&sql!("COMMIT")).await.unwrap();
    if !overtook {
        quick.await;
    }
    // Other tests' open transactions hold the feed back too.
    while read_on().await.last().is_none_or(|newest| newest != "quick3") {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(read_on().await, ["slow1", "quick1", "quick2", "quick3"]);
}

pub(super) async fn nodes_that_claim_together_stay_within_a_teams_limit(log: Fixture) {
    let owner = |user: &str, team: Option<&str>| Owner {
        user: Some(UserId(user.to_owned())),
        team: team.map(|it| TeamId(it.to_owned())),
    };
    let owners = [owner("ann", Some("red")), owner("bob", Some("red")), owner("eve", None)];
    for (number, owner) in (0..30).zip(owners.iter().cycle()) {
        let details = Some(RunDetails { owner: owner.clone(), ..RunDetails::default() });
        log.list(Listing { details, ..queued(number) }).await;
    }
    let by = |number| Claimant { why: Claimable::Due, node: node(number), machine: None };
    assert_eq!(log.store.waiting_users(by(1)).await.unwrap(), owners);

    let mut claims = tokio::task::JoinSet::new();
    for (number, owner) in (1..=6).zip(owners[..2].iter().cycle().cloned()) {
        log.join(number, HOUR).await;
        let store = Store::open(&log.location).await.unwrap();
        claims
            .spawn(async move { store.claim(by(number), &owner, 2, Some(3)).await.unwrap().len() });
    }
    assert_eq!(claims.join_all().await.iter().sum::<usize>(), 3);
    assert_eq!(log.store.claim(by(1), &owners[2], 99, None).await.unwrap().len(), 10);
    assert_eq!(log.store.waiting_users(by(1)).await.unwrap(), owners[..2]);
}
