//! A plugin's skills: `skills/NAME/SKILL.md`, each with a description in its front matter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kiroku_schemas::text::clip;
use serde::Deserialize;

const MAX_DESCRIPTION_BYTES: usize = 1024;

#[derive(Clone)]
pub(crate) struct Skill {
    pub(crate) description: String,
    pub(crate) folder: PathBuf,
}

#[derive(Deserialize)]
struct FrontMatter {
    description: String,
}

pub(super) fn find(plugin: &Path) -> BTreeMap<String, Result<Skill, String>> {
    let entries = plugin.join("skills").read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| {
        !entry.file_name().as_encoded_bytes().starts_with(b".")
            && entry.path().join("SKILL.md").exists()
    });
    folders
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), read(entry.path())))
        .collect()
}

fn read(folder: PathBuf) -> Result<Skill, String> {
    let text =
        super::read_text(&folder.join("SKILL.md")).map_err(|why| format!("SKILL.md: {why}"))?;
    let front = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    let (front, _) =
        front.ok_or("SKILL.md must start with a `description:` between two lines of ---")?;
    // Many skills have a colon in their description and no quotes, which YAML refuses.
    let loosely = || {
        front
            .lines()
            .find_map(|line| line.strip_prefix("description:"))
            .filter(|it| it.contains(':'))
    };
    let description = match serde_saphyr::from_str(front) {
        Ok(FrontMatter { description }) => description,
        Err(error) => loosely().ok_or_else(|| format!("SKILL.md: {error}"))?.to_owned(),
    };
    let words: Vec<&str> = description.split_whitespace().collect();
    Ok(Skill { description: clip(&words.join(" "), MAX_DESCRIPTION_BYTES).into_owned(), folder })
}
