//! Globs as models write them: for a name, from the searched or the working folder, or absolute.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use kiroku_schemas::text::clip;

use crate::Invocation;
use crate::tool::Failure;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

pub(super) struct PathGlob {
    set: GlobSet,
    /// It began with `!`.
    is_negated: bool,
    /// It is held against whole paths, which all lie below this.
    anchor: Option<PathBuf>,
}

impl PathGlob {
    /// One with no wildcard stands for any name that has it.
    pub(super) fn for_names(pattern: &str, invocation: &Invocation<'_>) -> Result<Self, Failure> {
        let part = pattern.trim_start_matches("./");
        match pattern.contains(WILDCARDS) || is_anchored(pattern) {
            true => Self::new(pattern, invocation),
            false if part.contains('/') => {
                Self::new(&format!("{{**/*{part}*,**/*{part}*/**}}"), invocation)
            }
            false => Self::new(&format!("*{part}*"), invocation),
        }
    }

    pub(super) fn new(pattern: &str, invocation: &Invocation<'_>) -> Result<Self, Failure> {
        let is_negated = pattern.starts_with('!');
        let pattern = pattern.strip_prefix('!').unwrap_or(pattern).trim_start_matches("./");
        let (mut pattern, mut anchor) = (pattern.to_owned(), None);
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
        // As in a shell, the `*` of a path stays within its folder.
        let glob =
            |text: &str| GlobBuilder::new(text).literal_separator(text.contains('/')).build();
        // Brackets are also in real names, such as `app/[id]/page.tsx`.
        let literally = glob(&pattern.replace('[', "\\[").replace(']', "\\]")).map_err(unfit)?;
        let listed = pattern
            .split(',')
            .map(str::trim)
            .filter(|_| pattern.contains(',') && !pattern.contains('{'));
        // A set, because compiling a lone glob panics when it is too large.
        let mut set = GlobSetBuilder::new();
        listed
            .chain([pattern.as_str()])
            .flat_map(glob)
            .chain([literally])
            .for_each(|glob| _ = set.add(glob));
        Ok(Self { set: set.build().map_err(unfit)?, is_negated, anchor })
    }

    /// `bases` are the folders that it may be written from.
    pub(super) fn matches(&self, path: &Path, bases: &[&Path]) -> bool {
        let mut relative = bases.iter().filter_map(|base| path.strip_prefix(base).ok());
        let fits = match self.anchor {
            Some(_) => self.set.is_match(path),
            None => {
                self.set.is_match(path.file_name().unwrap_or_default())
                    || relative.any(|it| self.set.is_match(it))
            }
        };
        fits != self.is_negated
    }

    /// The folder below which all that it matches lies, if it names one.
    pub(super) fn root(&self) -> Option<PathBuf> {
        self.anchor.clone().filter(|_| !self.is_negated)
    }
}

fn is_anchored(pattern: &str) -> bool {
    ["/", "~/", "../"].iter().any(|start| pattern.starts_with(start))
}
