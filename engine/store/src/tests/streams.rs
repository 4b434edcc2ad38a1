//! Appends, chains, leases and inbox items.

use super::*;

pub(super) async fn events_come_back_as_they_went_in_and_large_ones_are_compressed(log: Fixture) {
    let head = log.three_events("a").await;
    let read = log.store.read(&stream("a")).await.unwrap();
    assert_eq!(read.damage, None);
    assert_eq!(read.events[1].payload, event(&"two ".repeat(500)).payload);
    assert_eq!(read.events[1].cause, event("").cause);
    assert_eq!((read.events[2].version, read.events[2].hash), (head.version, head.hash));
    let longest = sql!("SELECT CAST(max(length(content)) AS BIGINT) FROM events");
    assert!(log.store.database.fetch(&longest).await.unwrap()[0].integer() < 100);
}

pub(super) async fn a_commit_to_several_streams_is_all_or_nothing(log: Fixture) {
    let head = log.three_events("b").await;
    let both = |expected| {
        vec![
            Append::new(stream("b"), expected, vec![event("later")]),
            Append::new(stream("a"), Head::default(), vec![event("new")]),
        ]
    };
    let stale = log.store.commit(both(Head { version: Version(2), ..head })).await;
    assert!(matches!(stale, Err(StoreError::Conflict { expected: Version(2), .. })));
    assert_eq!(log.store.streams().await.unwrap(), [stream("b")]);

    let heads = log.store.commit(both(head)).await.unwrap();
    assert_eq!((heads[0].version, heads[1].version), (Version(4), Version(1)));
}

pub(super) async fn a_shared_text_is_checked_when_read_and_mended_when_stored(log: Fixture) {
    let read = async || log.store.shared(Digest::of("語".as_bytes())).await.ok();
    log.store.share(&["語"]).await.unwrap();
    log.tamper(sql!("UPDATE shared SET body = $1", vec![1])).await;
    assert_eq!(read().await, None);
    log.store.share(&["語"]).await.unwrap();
    assert_eq!(read().await.as_deref(), Some("語"));
}

pub(super) async fn a_stale_lease_cannot_append_and_only_one_taker_wins(log: Fixture) {
    let under = |lease, head| Append { lease, ..Append::new(stream("a"), head, vec![event("x")]) };
    let first = Lease::first(node(1));
    let head = log.append(under(Some(first), Head::default())).await.unwrap();
    assert!(matches!(log.append(under(None, head)).await, Err(StoreError::Fenced(_))));

    let seen = log.store.stream_state(&stream("a")).await.unwrap().unwrap();
    let second = log.store.acquire(&stream("a"), &seen, node(2)).await.unwrap();
    assert_eq!(log.store.acquire(&stream("a"), &seen, node(3)).await.unwrap(), None);
    assert!(matches!(log.append(under(Some(first), head)).await, Err(StoreError::Fenced(_))));

    let head = log.append(Append { release: true, ..under(second, head) }).await.unwrap();
    assert!(matches!(log.append(under(second, head)).await, Err(StoreError::Fenced(_))));
    log.append(under(None, head)).await.unwrap();
}

pub(super) async fn a_letter_stays_until_the_append_that_answers_it(log: Fixture) {
    let lease = Some(Lease::first(node(1)));
    let head =
        log.append(Append { lease, ..Append::new(stream("a"), Head::default(), vec![event("x")]) });
    let head = head.await.unwrap();
    log.store.post(&stream("a"), b"stop".to_vec()).await.unwrap();
    assert_eq!(log.store.streams_with_inbox_items(node(1)).await.unwrap(), [stream("a")]);
    assert_eq!(log.store.streams_with_inbox_items(node(2)).await.unwrap(), []);

    let answered = vec![log.store.inbox(&stream("a")).await.unwrap()[0].id];
    let answer = Append { answered, ..Append::new(stream("a"), head, vec![event("y")]) };
    log.append(answer.clone()).await.unwrap_err();
    assert_eq!(log.store.inbox(&stream("a")).await.unwrap().len(), 1);
    log.append(Append { lease, ..answer }).await.unwrap();
    assert_eq!(log.store.inbox(&stream("a")).await.unwrap(), []);
}

pub(super) async fn a_change_to_any_column_is_placed(log: Fixture) {
    let changes = [
        "kind = 'nota'",
        "schema = 2",
        "time = time + 1",
        "actor = 'model'",
        "cause_stream = NULL",
        "cause_version = 8",
        "facts = '{ }'",
        "codec = 0",
        "content = content || 'x'",
        "content = NULL",
        "content = NULL, salt = NULL",
        "salt = hash",
        "commitment = hash",
        "hash = salt",
        "version = 12",
        "stream = 'elsewhere'",
    ];
    // Only SQLite lets a column hold another type.
    let retyped = ["time = 'soon'", "facts = CAST(x'ff' AS TEXT)"];
    for change in changes.into_iter().chain(retyped.into_iter().filter(|_| log.is_sqlite())) {
        log.three_events(change).await;
        assert_eq!(log.damage(change).await, None);
        log.tamper(sql!(
            format!("UPDATE events SET {change} WHERE stream = $1 AND version = 2"),
            change
        ))
        .await;
        assert_eq!(log.damage(change).await.map(|(version, _)| version), Some(2), "{change}");
    }
}

pub(super) async fn a_missing_row_is_placed_even_at_the_end(log: Fixture) {
    for version in 1..=3_u32 {
        let name = version.to_string();
        log.three_events(&name).await;
        log.tamper(sql!("DELETE FROM events WHERE stream = $1 AND version = $2", &*name, version))
            .await;
        assert_eq!(log.damage(&name).await, Some((version, "the event is missing".to_owned())));
    }
}

pub(super) async fn erased_content_leaves_a_chain_that_holds_and_no_bytes(log: Fixture) {
    let marker = "a marker that must go";
    let head =
        log.append(Append::new(stream("a"), Head::default(), vec![event(marker)])).await.unwrap();
    let mut erasure = event("");
    erasure.payload.kind = ERASURE_KIND.to_owned();
    erasure.payload.content = Content::Absent;
    log.append(Append::new(stream("a"), head, vec![erasure])).await.unwrap();

    let read = log.store.read(&stream("a")).await.unwrap();
    assert_eq!((read.damage, &read.events[0].payload.content), (None, &Content::Erased));
    log.store.close().await;
    for file in std::fs::read_dir(log.folder.path()).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains(marker)
        );
    }
}

pub(super) async fn content_removed_off_the_record_is_damage(log: Fixture) {
    log.three_events("a").await;
    let commitment = log.store.records(&stream("a"), 1).await.unwrap()[0].commitment();
    let erase = "UPDATE events SET content = NULL, salt = NULL, commitment = $1 WHERE version = 2";
    log.tamper(sql!(erase, commitment)).await;
    let (version, reason) = log.damage("a").await.unwrap();
    assert!(version == 2 && reason.contains("no erasure is recorded"), "{reason}");
}

pub(super) async fn equal_content_gets_unlike_hashes(log: Fixture) {
    let (one, other) = (Fixture::sqlite().await, log);
    assert_ne!(one.three_events("a").await.hash, other.three_events("a").await.hash);
}

pub(super) async fn one_bad_write_does_not_fail_its_group(log: Fixture) {
    log.three_events("bad").await;
    log.tamper(sql!("DELETE FROM streams WHERE stream = 'bad'")).await;
    let start = |name| log.append(Append::new(stream(name), Head::default(), vec![event("x")]));
    let (before, bad, after) = tokio::join!(start("before"), start("bad"), start("after"));
    assert!(before.is_ok() && bad.is_err() && after.is_ok());
}

/// Two stores stand for two processes. Half of the tasks are dropped at a random await.
pub(super) async fn writers_that_read_first_and_are_aborted_never_lock_each_other_out(
    log: Fixture,
) {
    let stores = [log.store.clone(), Store::open(&log.location).await.unwrap()];
    let mut random = fastrand::Rng::with_seed(11);
    let mut tasks = tokio::task::JoinSet::new();
    for number in 0..50 {
        let (store, id) = (stores[number / 25].clone(), stream(&format!("s{}", number % 5)));
        let mut work = Box::pin(async move {
            loop {
                let read = store.read(&id).await.unwrap();
                assert_eq!(read.damage, None);
                let head =
                    read.stream_state.map(|stream_state| stream_state.head).unwrap_or_default();
                let appends = vec![Append::new(id.clone(), head, vec![event(&number.to_string())])];
                match store.commit(appends).await {
                    Err(StoreError::Conflict { .. }) => {}
                    outcome => break outcome.map(|_| number).unwrap(),
                }
            }
        });
        let mut polls = if number % 2 == 0 { random.u32(1..12) } else { u32::MAX };
        tasks.spawn(std::future::poll_fn(move |context| {
            polls -= 1;
            if polls == 0 { None.into() } else { work.as_mut().poll(context).map(Some) }
        }));
    }
    let acknowledged: Vec<usize> = tasks.join_all().await.into_iter().flatten().collect();
    assert!((25..50).contains(&acknowledged.len()));
    for number in acknowledged {
        let read = log.store.read(&stream(&format!("s{}", number % 5))).await.unwrap();
        let wanted = Content::Present(number.to_string().into());
        assert_eq!(read.events.iter().filter(|event| event.payload.content == wanted).count(), 1);
    }
}

pub(super) async fn many_may_make_the_same_log_at_once(log: Fixture) {
    let (location, _folder) =
        if log.is_sqlite() { Fixture::new_file() } else { Fixture::new_database().await };
    let mut opens = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let location = location.clone();
        opens.spawn(async move { Store::open(&location).await.unwrap().streams().await.unwrap() });
    }
    assert!(opens.join_all().await.iter().all(Vec::is_empty));
}
