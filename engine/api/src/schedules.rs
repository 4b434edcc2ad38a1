//! Schedules, which start a prompt or a workflow.

use kiroku_schemas::api::RunObject;
use kiroku_schemas::delivery::DeliveryObject;
use kiroku_schemas::learning::Distillation;
use kiroku_schemas::requests::{NewBackfill, NewFiring, NewSchedule};
use kiroku_schemas::schedule::{FiringObject, ScheduleObject};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::{Made, Page};
use crate::{PageQuery, Wait};

operations! {
    /// A schedule is named by its id, or by a name that just one of the caller's has.
    trait Schedules;

    /// List schedules by id; the Link header leads to the next page
    GET "/v1/schedules", Read:
    fn list_schedules(query: PageQuery as Query) -> Page<ScheduleObject> as Paged;

    /// Make a schedule, or replace one
    POST "/v1/schedules", Manage:
    fn add_schedule(new: NewSchedule as Body) -> Made<AddedSchedule> as Created;

    /// Read a schedule
    GET "/v1/schedules/{id}", Read:
    fn get_schedule(name: String as Path) -> ScheduleObject as Json;

    /// Remove it; its history stays
    DELETE "/v1/schedules/{id}", Manage:
    fn remove_schedule(name: String as Path) -> ScheduleObject as Json;

    /// Read what became of its firings, newest first
    GET "/v1/schedules/{id}/history", Read:
    fn schedule_history(name: String as Path, query: Newest as Query) -> Vec<FiringObject> as Json;

    /// Propose a workflow that does what its runs have done
    POST "/v1/schedules/{id}/distillation", Manage:
    fn distill_schedule(name: String as Path) -> Distillation as Json;

    /// Have it run its prompt again, in place of a distilled workflow
    DELETE "/v1/schedules/{id}/distillation", Manage:
    fn undo_distillation(name: String as Path) -> ScheduleObject as Json;

    /// Stop it from firing
    POST "/v1/schedules/{id}/pause", Manage:
    fn pause_schedule(name: String as Path) -> ScheduleObject as Json;

    /// Let it fire again, or accept an agent's proposal
    POST "/v1/schedules/{id}/resume", Manage:
    fn resume_schedule(name: String as Path) -> ScheduleObject as Json;

    /// Queue its job now; its own times stay as they are
    POST "/v1/schedules/{id}/run", Manage:
    fn run_schedule(name: String as Path, new: NewFiring as Body, wait: Wait as Query) -> RunObject as Json;

    /// Queue a run for each of its firings in a span of time
    POST "/v1/schedules/{id}/backfill", Manage:
    fn backfill_schedule(name: String as Path, span: NewBackfill as Body) -> Vec<FiringObject> as Json;

    /// Try each of a run's deliveries that has not been tried yet, and list them all
    POST "/v1/runs/{id}/deliveries", Manage:
    fn send_deliveries(run: String as Path) -> Vec<DeliveryObject> as Json;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedSchedule {
    #[serde(flatten)]
    pub schedule: ScheduleObject,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Newest {
    /// 100 by default, and 100,000 at most.
    pub limit: Option<u32>,
}
