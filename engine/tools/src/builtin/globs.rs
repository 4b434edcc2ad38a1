//! Globs as models write them: for a name, from the searched or the working folder, or absolute.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet, GlobSetBuilder};
use kiroku_schemas::text::clip;

use crate::Invocation;
use crate::tool::Failure;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

pub(super) struct PathGlob {
    set: GlobSet,
    /// It is held against whole paths, which all lie below this.
    pub(super) anchor: Option<PathBuf>,
}

impl PathGlob {
    /// One with no wildcard stands for any name that has it.
    pub(super) fn for_names(pattern: &str, invocation: &Invocation<'_>) -> Result<Self, Failure> {
        match pattern.contains(WILDCARDS) || is_anchored(pattern) {
            true => Self::new(pattern, invocation),
            false => Self::new(&format!("*{}*", pattern.trim_start_matches("./")), invocation),
        }
    }

    pub(super) fn new(pattern: &str, invocation: &Invocation<'_>) -> Result<Self, Failure> {
        let (mut pattern, mut anchor) = (pattern.trim_start_matches("./").to_owned(), None);
        if is_anchored(&pattern) {
            let literal = pattern.split(WILDCARDS).next().unwrap_or_default();
            let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |at| at + 1));
            let folder = invocation.locate(folder);
            let start = globset::escape(&folder.to_string_lossy());
            (pattern, anchor) = (format!("{}/{rest}", start.trim_end_matches('/')), Some(folder));
        }
        let unfit = |error: globset::Error| {
            Failure::Call(format!(
                "the glob cannot be used: {}",
                clip(&error.kind().to_string(), 200)
            ))
        };
        // Brackets are also in real names, such as `app/[id]/page.tsx`.
        let literally =
            Glob::new(&pattern.replace('[', "\\[").replace(']', "\\]")).map_err(unfit)?;
        // A set, because compiling a lone glob panics when it is too large.
        let mut set = GlobSetBuilder::new();
        Glob::new(&pattern).into_iter().chain([literally]).for_each(|glob| _ = set.add(glob));
        Ok(Self { set: set.build().map_err(unfit)?, anchor })
    }

    /// `bases` are the folders that it may be written from.
    pub(super) fn matches(&self, path: &Path, bases: &[&Path]) -> bool {
        if self.anchor.is_some() {
            return self.set.is_match(path);
        }
        let mut relative = bases.iter().filter_map(|base| path.strip_prefix(base).ok());
        self.set.is_match(path.file_name().unwrap_or_default())
            || relative.any(|it| self.set.is_match(it))
    }
}

fn is_anchored(pattern: &str) -> bool {
    ["/", "~/", "../"].iter().any(|start| pattern.starts_with(start))
}
