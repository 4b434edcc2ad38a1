//! What the agent can ask of a skill or a memory. These are its tools' arguments, so their doc
//! comments are what the model reads.

use kiroku_schemas::events::{MemoryTarget, SkillFile};
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::folder::check_size;
use crate::names::{SUPPORT_FOLDERS, is_strict_name, is_support};
use crate::{Body, FrontMatter, LessonSummary, SKILL_FILE, is_inner_path};

const MAX_MEMORY_CHARS: usize = 4000;
const MAX_SKILL_CHARS: usize = 100_000;

/// Save or improve a skill: a way of working that will be needed again. Prefer a patch to a new skill.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillEdit {
    pub action: SkillAction,
    /// Lower case, with hyphens.
    pub name: String,
    /// For create and edit, all of SKILL.md: `name:` and `description:` between lines of ---, then instructions.
    content: Option<String>,
    category: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    /// Under scripts/, references/, templates/ or assets/.
    file_path: Option<String>,
    file_content: Option<String>,
    /// What has shown this.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SkillAction {
    Create,
    Patch,
    Edit,
    Delete,
    WriteFile,
    RemoveFile,
}

fn needed<'a>(argument: &'a Option<String>, name: &str) -> Result<&'a str, String> {
    argument.as_deref().ok_or_else(|| format!("this action needs `{name}`"))
}

impl SkillEdit {
    /// The skill as it would be, or `None` if it is to be archived. `body` has no files if there is no such skill.
    pub fn apply(&self, mut body: Body) -> Result<Option<Body>, String> {
        let file = self.file_path.as_deref().filter(|path| !path.is_empty()).unwrap_or(SKILL_FILE);
        let (path, text) = match self.action {
            SkillAction::Create if body.files.is_empty() && !is_strict_name(&self.name) => {
                return Err("a skill's name is up to 64 bytes of lower-case letters and digits, with single hyphens between".to_owned());
            }
            SkillAction::Create => (SKILL_FILE, needed(&self.content, "content")?.to_owned()),
            _ if body.files.is_empty() => {
                return Err(format!("there is no skill named `{}`", clip(&self.name, 80)));
            }
            SkillAction::Delete => return Ok(None),
            SkillAction::Edit => (SKILL_FILE, needed(&self.content, "content")?.to_owned()),
            SkillAction::Patch => {
                (file, self.patched(body.files.get(file).ok_or("the skill has no such file")?)?)
            }
            SkillAction::WriteFile => (
                support_path(file, &body)?,
                needed(&self.file_content, "file_content")
                    .or(needed(&self.content, "file_content"))?
                    .to_owned(),
            ),
            SkillAction::RemoveFile => {
                let removed = body.files.remove(file).filter(|_| file != SKILL_FILE);
                return removed.map(|_| Some(body)).ok_or_else(|| {
                    "`file_path` must name one of the skill's support files".to_owned()
                });
            }
        };
        if path == SKILL_FILE && text.chars().count() > MAX_SKILL_CHARS {
            return Err(format!(
                "SKILL.md is over {MAX_SKILL_CHARS} characters; move details to references/"
            ));
        }
        let text = if path == SKILL_FILE {
            FrontMatter::conform(&text, &self.name).map_err(|it| it.to_string())?
        } else {
            text
        };
        let executable =
            text.starts_with("#!") || body.files.get(path).is_some_and(|old| old.executable);
        body.files.insert(path.to_owned(), SkillFile::of(text, executable));
        if let Some(category) =
            self.category.as_ref().filter(|it| self.action == SkillAction::Create && !it.is_empty())
        {
            body.category = Some(category.clone())
                .filter(|it| is_strict_name(it))
                .ok_or("a category is written like a skill's name")?;
        }
        check_size(body.files.iter().map(|(path, file)| (path, file.bytes().len() as u64)))
            .map_err(|fault| fault.to_string())?;
        Ok(Some(body))
    }

    fn patched(&self, file: &SkillFile) -> Result<String, String> {
        let text = &file.data;
        if file.binary || text.contains('\0') {
            return Err("the file is not UTF-8 text, so it can only be written whole".to_owned());
        }
        // The model has seen it with LF.
        let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let as_saved = |part: &str| part.replace("\r\n", "\n").replace('\n', end);
        let old = &as_saved(needed(&self.old_string, "old_string")?);
        match text.matches(old).count() {
            1 => Ok(text.replacen(old, &as_saved(needed(&self.new_string, "new_string")?), 1)),
            0 => {
                Err("`old_string` is not in the file; view the skill, and copy it exactly"
                    .to_owned())
            }
            times => Err(format!(
                "`old_string` is in the file {times} times; include more of what stands around it"
            )),
        }
    }
}

fn support_path<'a>(path: &'a str, body: &Body) -> Result<&'a str, String> {
    let clashes = |other: &String| {
        other.starts_with(&format!("{path}/")) || path.starts_with(&format!("{other}/"))
    };
    let is_fit =
        is_inner_path(path) && !path.ends_with(SKILL_FILE) && !body.files.keys().any(clashes);
    let is_placed = body.files.contains_key(path) || is_support(path);
    (is_fit && is_placed).then_some(path).ok_or_else(|| {
        format!("`file_path` must name a file under one of {}", SUPPORT_FOLDERS.join(", "))
    })
}

/// Remember a lasting fact for later conversations, one to an entry. The target `user` is for who the
/// user is and what they prefer.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryEdit {
    pub action: MemoryAction,
    #[serde(default)]
    pub target: MemoryTarget,
    /// The whole entry.
    content: Option<String>,
    /// For replace and remove: the entry's id, or some of its words.
    old_text: Option<String>,
    /// True for what will pass, such as an outage: it expires in a week.
    pub temporary: Option<bool>,
    /// True for a note that holds in all projects.
    pub global: Option<bool>,
    /// What has shown this.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemoryAction {
    Add,
    Replace,
    Remove,
}

/// The text as it is kept.
pub fn check_memory(text: &str) -> Result<String, String> {
    match kiroku_schemas::text::decode(text.as_bytes()).text.trim() {
        "" => Err("a memory cannot be empty".to_owned()),
        text if text.chars().count() > MAX_MEMORY_CHARS => {
            Err(format!("a memory is at most {MAX_MEMORY_CHARS} characters; split it"))
        }
        text => Ok(text.to_owned()),
    }
}

impl MemoryEdit {
    /// `None` if the entry is to go.
    pub fn text(&self) -> Result<Option<String>, String> {
        (self.action != MemoryAction::Remove)
            .then(|| check_memory(needed(&self.content, "content")?))
            .transpose()
    }

    /// Which of the user's entries it is about. `None` for one that is new.
    pub fn entry<'a>(
        &self,
        entries: &'a [LessonSummary],
    ) -> Result<Option<&'a LessonSummary>, String> {
        if self.action == MemoryAction::Add {
            let text = self.text()?;
            return Ok(entries.iter().find(|it| Some(&it.text) == text.as_ref()));
        }
        let words =
            needed(&self.old_text, "old_text").or(needed(&self.content, "old_text"))?.trim();
        let named = entries.iter().find(|it| it.id.name() == words.trim_matches(['[', ']']));
        let fitting: Vec<_> = named.map_or_else(
            || entries.iter().filter(|it| !words.is_empty() && it.text.contains(words)).collect(),
            |it| vec![it],
        );
        match fitting[..] {
            [only] => Ok(Some(only)),
            [] => {
                Err("no entry has that id or those words; session_search finds entries".to_owned())
            }
            _ => {
                let some = fitting
                    .iter()
                    .take(10)
                    .map(|it| format!("\n[{}] {}", it.id.name(), clip(&it.text, 100)));
                Err(format!(
                    "several entries have those words; name one by its id:{}",
                    some.collect::<String>()
                ))
            }
        }
    }
}
