use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::requests::Task;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

pub(crate) struct DelegateTask;

/// Hand work to subagents, and wait. Each has your workspace, tools and part of your budget, but not
/// this conversation or the user. Give one `goal`, or parallel `tasks` that change different files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    goal: Option<String>,
    /// All that they need to know.
    context: Option<String>,
    /// Only if the user has named one for this.
    model: Option<String>,
    /// Fewer than your own, such as file, terminal or web.
    toolsets: Option<Vec<String>>,
    tasks: Option<Vec<Task>>,
}

#[async_trait]
impl Tool for DelegateTask {
    type Arguments = Arguments;
    const NAME: &'static str = "delegate_task";
    const TOOLSET: &'static str = "delegation";
    const EFFECT: EffectClass = EffectClass::Delegation;

    /// What stands beside `tasks` holds for each of them.
    fn intent(Arguments { goal, context, model, toolsets, tasks }: Arguments) -> Intent {
        let alone = || goal.into_iter().map(|goal| Task { goal, ..Task::default() }).collect();
        let complete = |task: Task| Task {
            goal: task.goal,
            context: context
                .clone()
                .into_iter()
                .chain(task.context)
                .reduce(|all, own| format!("{all}\n\n{own}")),
            model: task.model.or(model.clone()).filter(|name| !name.is_empty()),
            toolsets: task.toolsets.or(toolsets.clone()).filter(|names| !names.is_empty()),
        };
        Intent::Tasks(
            tasks
                .filter(|it| !it.is_empty())
                .unwrap_or_else(alone)
                .into_iter()
                .map(complete)
                .collect(),
        )
    }

    async fn call(&self, _: Arguments, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call("only a run can start subagents.".to_owned()))
    }
}
