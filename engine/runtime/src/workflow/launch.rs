//! What is settled of a run of a workflow before it begins.

use std::collections::{BTreeMap, BTreeSet};

use kiroku_schemas::workflow::{Awaited, Definition, Launch, Step};

use super::names::needs_only_inputs;
use super::{Scope, inputs_of};

const MAX_KEY_BYTES: usize = 1000;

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
    launch.signals = expected_signals(&launch.definition, Some(&scope));
    launch
}

/// A key that the inputs alone do not decide is left open, until its step is reached.
fn expected_signals(
    definition: &Definition,
    inputs: Option<&Scope>,
) -> BTreeMap<String, BTreeSet<Awaited>> {
    let fill =
        |template: &String| inputs.filter(|_| needs_only_inputs(template))?.render(template).ok();
    let of_step = |step: &Step| match (&step.wait, definition.nested_for(step)) {
        (Some(name), _) => [Awaited {
            name: name.clone(),
            key: step.key.as_ref().and_then(|it| as_key(fill(it)?).ok()),
        }]
        .into(),
        (None, Some(nested)) => {
            let given = step
                .inputs
                .iter()
                .map(|(name, it)| Some((name.clone(), fill(it)?)))
                .collect::<Option<_>>();
            let inputs = given.and_then(|it| inputs_of(&nested.workflow, it).ok());
            let scope = inputs.map(|inputs| {
                Scope::of_inputs(&Launch {
                    definition: nested.clone(),
                    inputs,
                    ..Launch::default()
                })
            });
            expected_signals(nested, scope.as_ref()).into_values().flatten().collect()
        }
        (None, None) => BTreeSet::new(),
    };
    let steps = definition.workflow.steps.iter().map(|(name, step)| (name.clone(), of_step(step)));
    steps.filter(|(_, signals)| !signals.is_empty()).collect()
}

/// An empty one would be shared by all runs whose value is missing.
pub(crate) fn as_key(text: String) -> Result<String, String> {
    let key = Some(text.trim()).filter(|it| (1..=MAX_KEY_BYTES).contains(&it.len()));
    key.map(str::to_owned).ok_or_else(|| {
        format!("a key has 1 to {MAX_KEY_BYTES} bytes, and this has {}", text.trim().len())
    })
}
