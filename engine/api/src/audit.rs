//! Proving what has happened, trying other rules on it, and erasing it.

use kiroku_schemas::Version;
use kiroku_schemas::api::{Replay, Verification};
use kiroku_schemas::audit::{
    AuditEntry, AuditQuery, Backtest, Erasure, ExportFormat, NewBacktest, NewRecall, Recall,
    RunDiff,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::{Document, Page};

operations! {
    trait Audit;

    /// Search all events, oldest first; the Link header leads to the next page
    GET "/v1/audit", Read:
    fn audit(query: AuditQuery as Query) -> Page<AuditEntry> as Paged;

    /// A request that a model was sent, byte for byte; by default the newest
    GET "/v1/runs/{id}/request", Read:
    fn run_request(run: String as Path, query: RequestQuery as Query) -> Document as Bytes;

    /// Rebuild a run's requests, and check each against its digest
    GET "/v1/runs/{id}/replay", Read:
    fn replay_run(run: String as Path) -> Replay as Json;

    /// Where two runs differ, and what each has cost
    GET "/v1/runs/{id}/diff", Read:
    fn diff_runs(run: String as Path, query: OtherRun as Query) -> RunDiff as Json;

    /// A signed bundle, Markdown, or chat-format JSON Lines
    GET "/v1/runs/{id}/export", Manage:
    fn export_run(run: String as Path, query: ExportQuery as Query) -> Document as Bytes;

    /// Check the hash chain of one run; or, for an admin with no team, of the whole log
    POST "/v1/verify", Read:
    fn verify(what: ToVerify as Body) -> Verification as Json;

    /// Verify the log, and sign the head of every stream
    GET "/v1/heads", Administer:
    fn signed_heads() -> Document as Bytes;

    /// The public key that signs bundles and heads
    GET "/v1/key", Read:
    fn signing_key() -> SigningKey as Json;

    /// Try approval rules and budgets on past runs
    POST "/v1/backtest", Manage:
    fn backtest(new: NewBacktest as Body) -> Backtest as Json;

    /// Trace what was learned from a bad source, and put it out of use
    POST "/v1/recall", Administer:
    fn recall(new: NewRecall as Body) -> Recall as Json;

    /// Erase a run's content for good, with its children's and its forks'
    DELETE "/v1/runs/{id}", Manage:
    fn forget_run(run: String as Path, query: ForgetQuery as Query) -> Erasure as Complete;

    /// Erase a user's runs, memories and schedules for good
    DELETE "/v1/users/{id}", Manage:
    fn forget_user(user: String as Path, query: ForgetQuery as Query) -> Erasure as Complete;

    /// Erase the whole history of `skill:NAME`, `memory:ID` or `schedule:NAME` for good
    DELETE "/v1/streams/{id}", Administer:
    fn forget_stream(stream: String as Path, query: ForgetQuery as Query) -> Erasure as Complete;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestQuery {
    /// The newest by this event.
    pub at: Option<Version>,
    /// Or the one with this number, from 1.
    pub number: Option<std::num::NonZeroU32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtherRun {
    pub with: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportQuery {
    #[serde(default)]
    pub format: ExportFormat,
    /// Of a bundle: with the snapshots, which are not masked.
    #[serde(default)]
    pub files: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToVerify {
    pub run: Option<String>,
    /// Also hold the log against these. It takes an admin with no team.
    pub heads: Option<SignedHeads>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedHeads {
    /// What errors call it.
    pub file: String,
    /// The first line of what `heads` or `export` has written.
    pub seal: String,
    /// The public key that must have signed it.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SigningKey {
    pub key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForgetQuery {
    /// Also the skills and memories that have come of it alone.
    #[serde(default)]
    pub lessons: bool,
    /// Only say what would be erased.
    #[serde(default)]
    pub dry_run: bool,
}
