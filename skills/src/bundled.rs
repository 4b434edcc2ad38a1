//! The base skills, which are part of the binary.

use kiroku_schemas::events::SkillFile;

use crate::{Body, SKILL_FILE};

macro_rules! skills {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../bundled/", $name, "/SKILL.md")))),+] };
}

pub const SKILLS: [(&str, &str); 6] = skills!(
    "code-review",
    "data-files",
    "debugging",
    "git-history",
    "web-research",
    "writing-tests"
);

pub fn body(name: &str) -> Option<Body> {
    let (_, text) = SKILLS.iter().find(|(known, _)| *known == name)?;
    Some(Body {
        files: [(SKILL_FILE.to_owned(), SkillFile::of(*text, false))].into(),
        ..Body::default()
    })
}
