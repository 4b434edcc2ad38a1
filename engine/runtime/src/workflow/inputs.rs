//! Holds the values that a workflow is given against those that it takes.

use std::collections::BTreeMap;

use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Declared, Workflow};

type Inputs = BTreeMap<String, String>;

/// The workflow's defaults, under those that are given.
pub(crate) fn inputs_of(workflow: &Workflow, given: Inputs) -> Result<Inputs, String> {
    checked(workflow, given, |_| true)
}

/// The same, with no look at the values that are yet to be filled in.
pub(super) fn checked(
    workflow: &Workflow,
    mut given: Inputs,
    is_final: impl Fn(&str) -> bool,
) -> Result<Inputs, String> {
    let title = &workflow.name;
    if let Some(name) = given.keys().find(|name| !workflow.inputs.contains_key(*name)) {
        let hint = kiroku_config::suggest(name, workflow.inputs.keys().map(String::as_str));
        return Err(format!(
            "the workflow {title} has no input named `{}`; {hint}",
            clip(name, 80)
        ));
    }
    let value = |(name, Declared(input)): (&String, &Declared)| {
        let value = given.remove(name).or(input.default.clone());
        let value = value
            .ok_or_else(|| format!("the workflow {title} needs a value for its input `{name}`"))?;
        match input.value_of(&value) {
            Err(why) if is_final(&value) => {
                Err(format!("for the input `{name}` of the workflow {title}, {why}"))
            }
            _ => Ok((name.clone(), value)),
        }
    };
    workflow.inputs.iter().map(value).collect()
}
