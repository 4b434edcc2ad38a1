use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

pub(crate) struct Kanban;

/// A board of tasks that run later, each `after` others.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BoardEdit {
    pub action: BoardAction,
    pub prompt: Option<String>,
    pub card: Option<String>,
    pub after: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BoardAction {
    Add,
    Link,
    List,
}

#[async_trait]
impl Tool for Kanban {
    type Arguments = BoardEdit;
    const NAME: &'static str = "kanban";
    const TOOLSET: &'static str = "kanban";
    const EFFECT: EffectClass = EffectClass::Edit;

    fn intent(edit: BoardEdit) -> Intent {
        Intent::Board(edit)
    }

    async fn call(&self, _: BoardEdit, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call("only a run can change the board.".to_owned()))
    }
}
