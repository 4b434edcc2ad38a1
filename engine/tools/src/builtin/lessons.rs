//! The tools that change a skill or a memory. They only say what is wanted: the engine makes the
//! change, in the commit that has their result.

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_skills::{MemoryEdit, SkillEdit};

use crate::tool::{Failure, Tool};
use crate::{Edit, Intent, Invocation, Report};

const NO_RUN: &str = "only a run can learn.";

pub(crate) struct SkillManage;

#[async_trait]
impl Tool for SkillManage {
    type Arguments = SkillEdit;
    const NAME: &'static str = "skill_manage";
    const TOOLSET: &'static str = "skills";
    const EFFECT: EffectClass = EffectClass::Edit;

    fn intent(edit: SkillEdit) -> Intent {
        Intent::Edit(Edit::Skill(edit))
    }

    async fn call(&self, _: SkillEdit, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call(NO_RUN.to_owned()))
    }
}

pub(crate) struct Memory;

#[async_trait]
impl Tool for Memory {
    type Arguments = MemoryEdit;
    const NAME: &'static str = "memory";
    const TOOLSET: &'static str = "memory";
    const EFFECT: EffectClass = EffectClass::Edit;

    fn intent(edit: MemoryEdit) -> Intent {
        Intent::Edit(Edit::Memory(edit))
    }

    async fn call(&self, _: MemoryEdit, _: &Invocation<'_>) -> Result<Report, Failure> {
        Err(Failure::Call(NO_RUN.to_owned()))
    }
}
