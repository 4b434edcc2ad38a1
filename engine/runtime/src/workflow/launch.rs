//! What is settled of a run of a workflow before it begins.

use std::collections::BTreeMap;

use kiroku_schemas::workflow::{Definition, Launch};

use super::Scope;

pub(crate) const MAX_KEY_BYTES: usize = 1000;

/// `inputs` has passed [`super::inputs_of`].
pub(crate) fn launch(
    definition: Definition,
    inputs: BTreeMap<String, String>,
    previous: String,
) -> Launch {
    let mut launch = Launch { definition, inputs, previous, ..Launch::default() };
    let (scope, workflow) = (Scope::of_inputs(&launch), &launch.definition.workflow);
    let key = workflow.concurrency.as_ref().map(|it| match &it.key {
        Some(template) => scope.render(template).and_then(as_key),
        None => Ok(workflow.name.clone()),
    });
    match key.transpose() {
        Ok(key) => launch.concurrency_key = key,
        Err(why) => {
            launch.problem =
                Some(format!("the workflow's concurrency key cannot be filled in: {why}"))
        }
    }
    launch
}

/// An empty one would be shared by all runs whose value is missing.
pub(crate) fn as_key(text: String) -> Result<String, String> {
    let key = Some(text.trim()).filter(|it| (1..=MAX_KEY_BYTES).contains(&it.len()));
    key.map(str::to_owned).ok_or_else(|| {
        format!("a key has 1 to {MAX_KEY_BYTES} bytes, and this has {}", text.trim().len())
    })
}
