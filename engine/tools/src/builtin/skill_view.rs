use std::collections::BTreeMap;
use std::path::{Component, Path};

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::plugins::{Skill, read_text};
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

pub(crate) struct SkillView(pub(crate) BTreeMap<String, Skill>);

/// Read a skill: instructions for one kind of task. Do so before such a task.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    name: String,
    /// Another file of the skill's, which its instructions name.
    file_path: Option<String>,
}

#[async_trait]
impl Tool for SkillView {
    type Arguments = Arguments;
    const NAME: &'static str = "skill_view";
    const TOOLSET: &'static str = "skills";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    fn describe(&self, doc_comment: String) -> String {
        let skills =
            self.0.iter().map(|(name, skill)| format!("\n- {name}: {}", skill.description));
        format!("{doc_comment} The skills are:{}", skills.collect::<String>())
    }

    async fn call(
        &self,
        Arguments { name, file_path }: Arguments,
        _: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let skill =
            self.0.get(&name).ok_or_else(|| Failure::Call("there is no such skill.".to_owned()))?;
        let file =
            Path::new(file_path.as_deref().filter(|path| !path.is_empty()).unwrap_or("SKILL.md"));
        if !file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Failure::cannot("read", file)("it is outside the skill's folder"));
        }
        Ok(Report::ok(read_text(&skill.folder.join(file)).map_err(Failure::cannot("read", file))?))
    }
}
