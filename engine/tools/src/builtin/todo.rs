use async_trait::async_trait;
use kiroku_schemas::events::{self, EffectClass, TodoStatus};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

const MAX_ITEMS: usize = 100;

pub(crate) struct Todo;

/// Keep a to-do list for long work; it outlasts any summary. No arguments shows it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    todos: Option<Vec<Item>>,
    /// Change the items with these ids, and add new ones. Otherwise the list is replaced.
    merge: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Item {
    #[schemars(length(max = 40))]
    id: Option<String>,
    #[schemars(length(max = 1000))]
    content: Option<String>,
    #[schemars(with = "Option<String>", extend("enum" = ["pending", "in_progress", "completed", "cancelled"]))]
    status: Option<TodoStatus>,
}

#[async_trait]
impl Tool for Todo {
    type Arguments = Arguments;
    const NAME: &'static str = "todo";
    const TOOLSET: &'static str = "todo";
    const EFFECT: EffectClass = EffectClass::Idempotent;

    async fn call(
        &self,
        Arguments { todos, merge }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let keeps = todos.is_none() || merge == Some(true);
        let mut list = if keeps { invocation.todos.to_vec() } else { vec![] };
        for Item { id, content, status } in todos.into_iter().flatten() {
            let unused = || {
                (1..=MAX_ITEMS + 1)
                    .map(|it| it.to_string())
                    .find(|id| list.iter().all(|it| it.id != *id))
            };
            let id = id.or_else(unused).unwrap_or_default();
            match (list.iter_mut().find(|known| known.id == id), content) {
                (Some(known), content) => {
                    known.status = status.unwrap_or(known.status);
                    content.into_iter().for_each(|content| known.content = content);
                }
                (None, Some(content)) => {
                    list.push(events::Todo { id, content, status: status.unwrap_or_default() })
                }
                (None, None) => {
                    return Err(Failure::Call(format!(
                        "the item `{id}` is new, so it needs its `content`."
                    )));
                }
            }
            if list.len() > MAX_ITEMS {
                return Err(Failure::Call(format!(
                    "the list holds at most {MAX_ITEMS} items. Replace it with a shorter one."
                )));
            }
        }
        let lines: Vec<_> = list.iter().map(ToString::to_string).collect();
        let mut report = Report::ok(if lines.is_empty() {
            "The list is empty.".to_owned()
        } else {
            lines.join("\n")
        });
        report.output.todos = Some(list).filter(|list| list != invocation.todos);
        Ok(report)
    }
}
