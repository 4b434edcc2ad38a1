use std::num::NonZeroU32;

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Intent, Invocation, Report};

pub(crate) struct Cronjob;

/// Schedule a prompt, once or repeatedly. Its runs know nothing of this conversation.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleEdit {
    pub action: ScheduleAction,
    pub job_id: Option<String>,
    /// Crontab, `every 2h`, `in 30m`, or a date and time.
    pub schedule: Option<String>,
    pub tz: Option<String>,
    pub prompt: Option<String>,
    pub name: Option<String>,
    /// Runs in all.
    pub repeat: Option<NonZeroU32>,
    /// A file or URL.
    pub deliver: Option<String>,
    pub skills: Option<Vec<String>>,
    pub model: Option<String>,
    /// A command whose output the prompt gets; exit 1 skips the run.
    pub script: Option<String>,
    pub no_agent: Option<bool>,
    pub context_from: Option<Vec<String>>,
    pub enabled_toolsets: Option<Vec<String>>,
    pub workdir: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleAction {
    Create,
    List,
    Update,
    Pause,
    Resume,
    Remove,
    Run,
}

#[async_trait]
impl Tool for Cronjob {
    type Arguments = ScheduleEdit;
    const NAME: &'static str = "cronjob";
    const TOOLSET: &'static str = "cronjob";
    const EFFECT: EffectClass = EffectClass::Edit;

    fn intent(edit: ScheduleEdit) -> Intent {
        Intent::Schedule(edit.into())
    }

    async fn call(&self, _: ScheduleEdit, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call("only a run can set schedules.".to_owned()))
    }
}
