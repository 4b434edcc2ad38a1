//! Runs, and what they ask of people.

use std::num::NonZeroU32;
use std::time::Duration;

use kiroku_schemas::api::{ApprovalObject, EventObject, RunObject, RunStatus, UsageObject};
use kiroku_schemas::audit::ForkObject;
use kiroku_schemas::board::CardObject;
use kiroku_schemas::events::{Decision, Rating};
use kiroku_schemas::labels::Label;
use kiroku_schemas::live::Until;
use kiroku_schemas::requests::{NewFork, NewMessage, NewRetry, NewRun};
use kiroku_schemas::timeline::TimelineEntry;
use kiroku_schemas::{RunId, TeamId, Timestamp, UserId, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::{Made, Page, Updates};

operations! {
    trait Runs;

    /// Queue a run; it is answered once it is durable
    POST "/v1/runs", Submit:
    fn submit_run(new: NewRun as Body, key: Option<String> as Key, wait: Wait as Query) -> Made<RunObject> as Created;

    /// List runs, newest first; the Link header leads to the next page
    GET "/v1/runs", Read:
    fn list_runs(query: RunQuery as Query) -> Page<RunObject> as Paged;

    /// Read a run
    GET "/v1/runs/{id}", Read:
    fn get_run(run: String as Path, wait: Wait as Query) -> RunObject as Json;

    /// Send a run a message that waits, steers or interrupts
    POST "/v1/runs/{id}/messages", Submit:
    fn send_message(run: String as Path, message: NewMessage as Body, key: Option<String> as Key, wait: Wait as Query) -> RunObject as Json;

    /// End a run's turn, kill its command and drop its waiting messages
    POST "/v1/runs/{id}/cancel", Submit:
    fn cancel_run(run: String as Path) -> RunObject as Json;

    /// Cancel every unfinished top-level run that fits a filter
    POST "/v1/runs/cancel", Submit:
    fn cancel_runs(query: RunQuery as Body) -> BulkOutcome as Json;

        /// Go on with a run that has failed or was cancelled, from where it has stopped
    POST "/v1/runs/{id}/retry", Submit:
    fn retry_run(run: String as Path, new: NewRetry as Body, wait: Wait as Query) -> RunObject as Json;

    /// Queue every failed top-level run again that fits a filter
    POST "/v1/runs/retry", Submit:
    fn retry_runs(query: RunQuery as Body) -> BulkOutcome as Json;
/// Let a parked run go on
    POST "/v1/runs/{id}/unpark", Manage:
    fn unpark_run(run: String as Path) -> RunObject as Json;

    /// Queue a run that goes on from a point of this one
    POST "/v1/runs/{id}/fork", Submit:
    fn fork_run(run: String as Path, new: NewFork as Body, wait: Wait as Query) -> Made<ForkObject> as Created;

    /// Say how a run did
    POST "/v1/runs/{id}/rating", Submit:
    fn rate_run(run: String as Path, rating: NewRating as Body) -> RunObject as Json;

    /// Read a run's events; with `Accept: text/event-stream`, follow them
    GET "/v1/runs/{id}/events", Read:
    fn run_events(run: String as Path, query: EventQuery as Query) -> Page<EventObject> as Paged;

    /// Follow a run's events, with live tokens and output; the last is named `end`
    GET "/v1/runs/{id}/stream", Read:
    fn follow_run(run: String as Path, query: EventQuery as Query) -> Updates as Events;

    /// Read a run as prompts, replies, calls and results
    GET "/v1/runs/{id}/timeline", Read:
    fn run_timeline(run: String as Path, query: EventQuery as Query) -> Timeline as Json;

    /// Read a run with all of its events, and the runs below it
    GET "/v1/runs/{id}/history", Read:
    fn run_history(run: String as Path, query: AtVersion as Query) -> RunHistory as Json;

    /// Read all runs' events in one order; the Link header leads on
    GET "/v1/events", Read:
    fn all_events(query: PageQuery as Query) -> Page<EventObject> as Paged;

    /// List the calls and questions that wait for a person
    GET "/v1/approvals", Read:
    fn list_approvals(query: ApprovalQuery as Query) -> Page<ApprovalObject> as Paged;

    /// Answer one; only an admin answers an approval
    POST "/v1/approvals/{id}", Submit:
    fn answer(request: String as Path, answer: NewAnswer as Body, wait: Wait as Query) -> RunObject as Json;

    /// Top-level runs as cards, by what they wait for
    GET "/v1/board", Read:
    fn board() -> Vec<CardObject> as Json;

    /// Sum up tokens and cost
    GET "/v1/usage", Read:
    fn usage(query: UsageQuery as Query) -> Vec<UsageObject> as Json;
}

/// The most items on a page.
pub const MAX_PAGE: u32 = 1000;
pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    /// Answer only once the run has finished, or waits for a person.
    #[serde(default)]
    pub wait: bool,
    /// Seconds after which a wait ends with the run as it is; 3,600 at most, and by default.
    pub timeout: Option<u64>,
}

impl Wait {
    pub const NO: Self = Self { wait: false, timeout: None };

    pub fn up_to(patience: Duration) -> Self {
        Self { wait: true, timeout: Some(patience.as_secs()) }
    }
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    pub status: Option<RunStatus>,
    /// Leave out subagents, reviews and the steps of workflows.
    #[serde(default)]
    pub top_level: bool,
    /// Such as `token:NAME`, or `owner` for the owner of the home.
    pub user: Option<UserId>,
    pub team: Option<TeamId>,
    /// A workflow's name.
    pub workflow: Option<String>,
    /// A schedule's name.
    pub schedule: Option<String>,
    /// `NAME=VALUE`; may be repeated.
    #[serde(default)]
    pub label: Vec<Label>,
    /// Started at this time or later.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only runs older than this one.
    pub before: Option<RunId>,
    /// 100 by default, and 1,000 at most. A cancel or a retry has none by default.
    pub limit: Option<u32>,
}

/// Of doing one thing to all the runs that fit a filter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BulkOutcome {
    /// Those that it was done to.
    pub runs: Vec<RunId>,
    /// Why it was not done to each of the others.
    pub failures: Vec<String>,
}

impl BulkOutcome {
    pub fn add<T>(&mut self, run: RunId, outcome: Result<T, crate::Error>) {
        match outcome {
            Ok(_) => self.runs.push(run),
            Err(why) => self.failures.push(format!("run {}: {why}", run.short())),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRating {
    pub rating: Rating,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventQuery {
    /// Only events after this version.
    #[serde(default)]
    pub after: Version,
    /// 1,000 by default, and at most. A stream has no limit.
    pub limit: Option<u32>,
    /// When a stream ends.
    #[serde(default)]
    pub until: Until,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The cursor from an earlier answer's Link header.
    pub after: Option<String>,
    /// 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub beats: Vec<TimelineEntry>,
    /// The last event that they cover, and so the next `after`.
    pub version: Version,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtVersion {
    /// As it was after this event.
    pub at: Option<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunHistory {
    pub run: RunObject,
    /// Of a fork, those that it shares with its ancestors come first.
    pub events: Vec<EventObject>,
    /// Its subagents or steps, and its reviews.
    pub children: Vec<RunTree>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunTree {
    pub run: RunObject,
    pub children: Vec<Self>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalQuery {
    /// Only those of runs older than this one.
    pub before: Option<RunId>,
    /// Those of this many runs: 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

/// A person's answer to an approval or a question.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAnswer {
    /// Without one, the text can only answer a question.
    pub decision: Option<Decision>,
    /// The answer to a question, the reason for a denial, or the output of a workflow's `approve` step.
    #[serde(default)]
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    /// Any of `day`, `model`, `schedule`, `team`, `user`, `project`, `run` and `review`, with commas; `total` for none. The default is `day,model`.
    pub by: Option<String>,
    /// Only today and the days before it, in UTC.
    pub days: Option<NonZeroU32>,
}
