//! Names and paths. None that passes here can lead out of a folder.

use kiroku_schemas::is_plain_name;
use unicode_normalization::is_nfkc;

pub const SKILL_FILE: &str = "SKILL.md";

pub(crate) const MAX_DEPTH: usize = 6;

pub(crate) const SUPPORT_FOLDERS: [&str; 4] = ["assets/", "references/", "scripts/", "templates/"];

/// Of a path in a skill's folder. Even a `SKILL.md` there is only a file.
pub(crate) fn is_support(path: &str) -> bool {
    SUPPORT_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// What the Agent Skills format demands. Other tools' skills need only a [`name_for`] them.
pub(crate) fn is_strict_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(char::is_alphanumeric);
    is_plain_name(name)
        && name.split('-').all(is_word)
        && name == name.to_lowercase()
        && is_nfkc(name)
}

/// The name of the skill in a folder: the folder's own, or else the nearest that will do.
pub fn name_for(folder: &str) -> Option<String> {
    let words: Vec<_> =
        folder.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
    [folder.to_owned(), words.join("-").to_lowercase()]
        .into_iter()
        .find(|it| is_plain_name(it) && !it.starts_with(['.', '-']))
}

/// Whether this is a relative path that stays below its folder, and has nothing hidden in it.
pub fn is_inner_path(path: &str) -> bool {
    let is_part = |part: &str| {
        (1..=255).contains(&part.len())
            && !is_passed_over(part)
            && !part.contains(|it: char| it.is_control() || it == '\\')
    };
    path.split('/').count() <= MAX_DEPTH && path.split('/').all(is_part)
}

/// What tools and editors leave in a folder is no part of a skill.
pub(crate) fn is_passed_over(name: &str) -> bool {
    name.starts_with('.') || name.ends_with('~') || matches!(name, "node_modules" | "__pycache__")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_or_path_leaves_its_folder() {
        for path in [
            "",
            "/etc/passwd",
            "..",
            "../x",
            "a/../../x",
            "a//b",
            "a/",
            ".git/config",
            "..\\x",
            "a\0b",
        ] {
            assert!(!is_inner_path(path) && !is_strict_name(path), "{path}");
            assert!(
                name_for(path).is_none_or(|name| is_inner_path(&name) && !name.contains('/')),
                "{path}"
            );
        }
        assert!(is_inner_path("scripts/語 a.sh") && is_strict_name("デプロイ-2"));
        assert!(
            ["Upper", "a--b", "-a", "a_b", "ｗｉｄｅ"].iter().all(|name| !is_strict_name(name))
        );
        assert_eq!(
            [name_for("My Skill"), name_for("a_b.c")].map(Option::unwrap),
            ["my-skill", "a_b.c"]
        );
    }
}
