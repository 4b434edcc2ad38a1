use async_trait::async_trait;
use kiroku_schemas::events::{EffectClass, UseKind};
use kiroku_skills::prompt::Listed;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report, WorkspaceSkills};

pub(crate) struct SkillsList;

/// List all skills.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    category: Option<String>,
}

#[async_trait]
impl Tool for SkillsList {
    type Arguments = Arguments;
    const NAME: &'static str = "skills_list";
    const TOOLSET: &'static str = "skills";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        Arguments { category }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let mut skills = WorkspaceSkills::of(invocation.executor)
            .await?
            .among(invocation.host.skills().await.map_err(Failure::Call)?);
        skills.retain(|skill| category.as_ref().is_none_or(|it| skill.category.starts_with(it)));
        let lines: Vec<_> = skills.iter().map(Listed::line).collect();
        let text = if lines.is_empty() { "There are none.".to_owned() } else { lines.join("\n") };
        let lessons = skills.iter().map(|it| it.lesson_use(UseKind::Seen)).collect();
        Ok(Report { lessons, ..Report::ok(text) })
    }
}
