use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_executors::{Command, FileError, Watch};
use kiroku_schemas::events::{EffectClass, ShellState, UseKind};
use kiroku_schemas::text::clip;
use kiroku_skills::prompt::Listed;
use kiroku_skills::{Files, SKILL_FILE, is_inner_path};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report, WorkspaceSkills};

const CHMOD_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct SkillView;

/// Read a skill: instructions for one kind of task.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    name: String,
    /// Another file of the skill's.
    file_path: Option<String>,
}

#[async_trait]
impl Tool for SkillView {
    type Arguments = Arguments;
    const NAME: &'static str = "skill_view";
    const TOOLSET: &'static str = "skills";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        Arguments { name, file_path }: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let path = file_path
            .as_deref()
            .map(|it| it.trim_start_matches("./"))
            .filter(|it| !it.is_empty())
            .unwrap_or(SKILL_FILE);
        let cannot = |why: &str| Failure::cannot("read", path.as_ref())(why);
        if !is_inner_path(path) {
            return Err(cannot("it is outside the skill's folder"));
        }
        // Some write a skill's category before its name.
        let name = name.rsplit('/').next().unwrap_or_default();
        let (skill, bytes, folder, others) =
            match WorkspaceSkills::of(invocation.executor).await?.found.remove(name) {
                Some((skill, folder)) => {
                    let file = folder.join(path);
                    (
                        skill,
                        invocation
                            .executor
                            .read(&file)
                            .await
                            .map_err(Failure::at_file("read", &file))?,
                        Some(folder),
                        vec![],
                    )
                }
                None => {
                    let opened = invocation.host.open_skill(name).await.map_err(Failure::Call)?;
                    let (skill, body) = opened.ok_or_else(|| {
                        Failure::Call(format!(
                            "there is no skill named `{}`; skills_list has them all.",
                            clip(name, 80)
                        ))
                    })?;
                    let bytes = body
                        .files
                        .get(path)
                        .ok_or_else(|| cannot("the skill has no such file"))?
                        .bytes()
                        .into_owned();
                    let folder = if path == SKILL_FILE && body.files.len() > 1 {
                        stage(&skill, &body.files, invocation).await?
                    } else {
                        None
                    };
                    (
                        skill,
                        bytes,
                        folder,
                        body.files.into_keys().filter(|it| it != SKILL_FILE).collect(),
                    )
                }
            };
        let mut text = Some(kiroku_schemas::text::decode(&bytes).text)
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| cannot("it is not text"))?;
        if path == SKILL_FILE {
            text = text.replace("${HERMES_SESSION_ID}", &invocation.run.to_string());
            if !others.is_empty() {
                text += &format!("\n[Its other files: {}.]", clip(&others.join(", "), 2000));
            }
            if let Some(folder) = folder.as_ref().map(|it| it.to_string_lossy()) {
                text =
                    text.replace("${SKILL_DIR}", &folder).replace("${HERMES_SKILL_DIR}", &folder);
                text += &format!("\n[Commands find its files in {folder}]");
            }
        }
        Ok(Report { lessons: vec![skill.lesson_use(UseKind::Used)], ..Report::ok(text) })
    }
}

/// Copies the files to where commands can use them, on whatever executor. `None` if the run has none.
async fn stage(
    skill: &Listed,
    files: &Files,
    invocation: &Invocation<'_>,
) -> Result<Option<PathBuf>, Failure> {
    let executor = invocation.executor;
    let folder =
        executor.places().temp.join("skills").join(format!("{}-{}", skill.name, skill.revision));
    for (path, file) in files.iter().filter(|(path, _)| is_inner_path(path)) {
        match executor.write(&folder.join(path), file.bytes().into_owned()).await {
            Err(FileError::Machine(error)) => return Err(error.into()),
            Err(_) => return Ok(None),
            Ok(()) => {}
        }
    }
    let programs = files.iter().filter(|(_, file)| file.executable);
    let programs: String =
        programs.map(|(path, _)| format!(" './{}'", path.replace('\'', r"'\''"))).collect();
    if !programs.is_empty() {
        let command = Command {
            call: invocation.call,
            text: format!("chmod +x{programs}"),
            shell: ShellState::default(),
            workdir: Some(folder.clone()),
            timeout: CHMOD_TIMEOUT,
            background: false,
            inherited: invocation.inherited,
        };
        executor.run(command, Watch::default()).await?;
    }
    Ok(Some(folder))
}
