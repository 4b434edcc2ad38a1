//! Workflows: their runs, those that are stored, and signals.

use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::{NewWorkflowRun, WorkflowSource};
use kiroku_schemas::workflow::{Inspection, NewSignal, NewWorkflow, SignalSent, StoredWorkflow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;
use crate::wire::Made;
use crate::{Newest, Wait};

operations! {
    /// A stored workflow is named by its id or its name, which may have `@REVISION` after it.
    trait Workflows;

    /// Queue a run of a workflow
    POST "/v1/workflows", Manage:
    fn submit_workflow(new: NewWorkflowRun as Body, key: Option<String> as Key, wait: Wait as Query) -> Made<RunObject> as Created;

    /// Find a workflow's mistakes, and run nothing
    POST "/v1/workflows/check", Manage:
    fn check_workflow(workflow: WorkflowToCheck as Body) -> Inspection as Json;

    /// Send a signal to the workflows that wait for it, or have yet to reach that step
    POST "/v1/signals", Manage:
    fn send_signal(new: NewSignal as Body, key: Option<String> as Key) -> SignalSent as Json;

    /// List the stored workflows, each by its newest revision
    GET "/v1/stored-workflows", Read:
    fn list_workflows() -> Vec<StoredWorkflow> as Json;

    /// Store a workflow, or its next revision
    POST "/v1/stored-workflows", Manage:
    fn add_workflow(new: NewWorkflow as Body) -> Made<StoredWorkflow> as Created;

    /// Read one, with its files
    GET "/v1/stored-workflows/{id}", Read:
    fn get_workflow(name: String as Path) -> StoredWorkflow as Json;

    /// List its revisions, newest first
    GET "/v1/stored-workflows/{id}/history", Read:
    fn workflow_history(name: String as Path, query: Newest as Query) -> Vec<StoredWorkflow> as Json;

    /// Remove it; its runs go on
    DELETE "/v1/stored-workflows/{id}", Manage:
    fn remove_workflow(name: String as Path) -> StoredWorkflow as Json;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowToCheck {
    pub workflow: WorkflowSource,
}
