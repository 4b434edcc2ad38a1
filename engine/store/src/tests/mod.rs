//! One conformance suite, which runs on SQLite and on a real PostgreSQL.

mod blobs;
mod queue;
mod streams;

use std::time::Duration;

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::envelope::{Actor, Content, ERASURE_KIND, EventRef, NewEvent, Payload};
use kiroku_schemas::{Digest, Machine, NodeId, RunId, StreamId, Timestamp, Version};
use sqlx::Connection as _;
use tempfile::TempDir;

use crate::database::Database;
use crate::sql::{Statement, sql};
use crate::*;

macro_rules! conformance {
    ($($module:ident::$test:ident,)+) => {
        conformance!(on sqlite: $($module::$test)+);
        conformance!(on postgres: $($module::$test)+);
    };
    (on $database:ident: $($module:ident::$test:ident)+) => {
        mod $database {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::$module::$test(super::Fixture::$database().await).await;
            })+
        }
    };
}

conformance! {
    blobs::a_sweep_and_a_writer_never_miss_each_other,
    streams::events_come_back_as_they_went_in_and_large_ones_are_compressed,
    streams::a_commit_to_several_streams_is_all_or_nothing,
    streams::a_shared_text_is_checked_when_read_and_mended_when_stored,
    streams::a_stale_lease_cannot_append_and_only_one_taker_wins,
    streams::a_letter_stays_until_the_append_that_answers_it,
    streams::a_change_to_any_column_is_placed,
    streams::a_missing_row_is_placed_even_at_the_end,
    streams::erased_content_leaves_a_chain_that_holds_and_no_bytes,
    streams::content_removed_off_the_record_is_damage,
    streams::equal_content_gets_unlike_hashes,
    streams::one_bad_write_does_not_fail_its_group,
    streams::writers_that_read_first_and_are_aborted_never_lock_each_other_out,
    streams::many_may_make_the_same_log_at_once,
    queue::the_index_finds_runs_and_a_rebuild_never_overwrites_newer_news,
    queue::claims_go_by_urgency_then_age_and_pass_over_what_must_wait,
    queue::a_run_changes_hands_only_when_its_holder_has_lapsed_left_or_let_go,
    queue::nodes_that_claim_together_never_get_the_same_run,
    queue::nodes_that_claim_together_stay_within_a_teams_limit,
    queue::new_work_is_announced,
    queue::interleaved_transactions_make_a_feed_reader_skip_nothing,
}

struct Fixture {
    store: Store,
    location: Location,
    folder: TempDir,
}

impl Fixture {
    async fn sqlite() -> Self {
        Self::open(Self::new_file()).await
    }

    async fn postgres() -> Self {
        Self::open(Self::new_database().await).await
    }

    async fn open((location, folder): (Location, TempDir)) -> Self {
        Self { store: Store::open(&location).await.unwrap(), location, folder }
    }

    fn new_file() -> (Location, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        (Location::Sqlite(folder.path().join("log.db")), folder)
    }

    async fn new_database() -> (Location, TempDir) {
        let server = std::env::var("KIROKU_TEST_POSTGRES")
            .expect("`tests/run` starts PostgreSQL and sets this");
        let name = format!("test_{:x}", fastrand::u64(..));
        let mut connection =
            sqlx::PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .execute(&mut connection)
            .await
            .unwrap();
        (Location::Postgres(format!("{server}/{name}")), tempfile::tempdir().unwrap())
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.location, Location::Sqlite(_))
    }

    async fn append(&self, append: Append) -> Result<Head, StoreError> {
        Ok(self.store.commit(vec![append]).await?[0])
    }

    /// A stream of three events, of which the second is compressed.
    async fn three_events(&self, name: &str) -> Head {
        let events = vec![event("one"), event(&"two ".repeat(500)), event("three")];
        self.append(Append::new(stream(name), Head::default(), events)).await.unwrap()
    }

    async fn tamper(&self, statement: Statement) {
        assert!(self.store.writer.attempt(statement).await.unwrap());
    }

    async fn damage(&self, name: &str) -> Option<(u32, String)> {
        let damage = self.store.read(&stream(name)).await.unwrap().damage;
        damage.map(|damage| (damage.version.0, damage.reason))
    }
}

fn stream(name: &str) -> StreamId {
    StreamId(name.to_owned())
}

fn node(number: u8) -> NodeId {
    format!("00000000-0000-0000-0000-0000000000{number:02x}").parse().unwrap()
}

fn event(content: &str) -> NewEvent {
    NewEvent {
        time: Timestamp(7),
        actor: Actor::User,
        cause: Some(EventRef { stream: stream("origin"), version: Version(9) }),
        payload: Payload {
            kind: "note".to_owned(),
            schema: 1,
            facts: b"{}".to_vec(),
            content: Content::Present(content.into()),
        },
    }
}

/// On one thread, so that a read which kept it would keep the other task from ever running.
#[tokio::test]
async fn a_slow_read_leaves_the_thread_to_others_and_still_gives_its_rows() {
    let Fixture { store, folder: _folder, .. } = Fixture::sqlite().await;
    store.ping().await.unwrap();
    let other = tokio::spawn(async {});
    let slow = sql!(
        "SELECT (WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
         SELECT count(*) FROM numbers)",
        500_000_i64
    );
    assert_eq!(store.database.fetch(&slow).await.unwrap().pop().unwrap().integer(), 500_000);
    assert!(other.is_finished());
}
