//! Searches with ripgrep's matcher.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use globset::{Glob, GlobSet, GlobSetBuilder};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, sinks};
use kiroku_executors::{FileError, MAX_FILE_BYTES};
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{clip, count};
use schemars::JsonSchema;
use serde::Deserialize;

use super::walk::Walk;
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report, TextFile};

const DEFAULT_RESULTS: usize = 100;
const MAX_LINE_BYTES: usize = 400;
const MAX_REGEX_BYTES: usize = 10 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct SearchFiles;

/// Search inside files, or for files by name. Skips binary files, symbolic links, .git and what
/// .gitignore names.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// A regular expression; with target "files", a glob such as *.py.
    pattern: String,
    /// A folder or a file; the working folder by default.
    path: Option<String>,
    #[serde(default)]
    target: Target,
    /// Search only in files that match this glob.
    file_glob: Option<String>,
    /// The most results to return; 100 by default.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Target {
    #[default]
    Content,
    Files,
}

#[async_trait]
impl Tool for SearchFiles {
    type Arguments = Arguments;
    const NAME: &'static str = "search_files";
    const TOOLSET: &'static str = "file";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let root = invocation.locate(arguments.path.as_deref().unwrap_or("."));
        let mut globs: Vec<_> =
            arguments.file_glob.iter().map(|it| glob(it)).collect::<Result<_, _>>()?;
        let regex = match arguments.target {
            Target::Content => Some(regex(&arguments.pattern)?),
            Target::Files => {
                let is_bare = !arguments.pattern.contains(['*', '?', '[', '{']);
                globs.push(glob(&if is_bare {
                    format!("*{}*", arguments.pattern)
                } else {
                    arguments.pattern
                })?);
                None
            }
        };
        let limit = arguments.limit.unwrap_or(DEFAULT_RESULTS);
        let mut search = Search {
            invocation,
            root,
            globs,
            regex,
            limit,
            results: vec![],
            bytes: 0,
            too_large: 0,
        };
        let cut_short = search.run().await?;

        let mut lines = search.results;
        if lines.is_empty() {
            lines.push("No matches.".to_owned());
        }
        lines.extend(cut_short.map(|why| format!("[Stopped {why}. Narrow the search.]")));
        if search.too_large > 0 {
            lines.push(format!(
                "[Not searched: {} over {} MiB.]",
                count(search.too_large, "file"),
                MAX_FILE_BYTES >> 20
            ));
        }
        Ok(Report::ok(lines.join("\n")))
    }
}

/// A set of one, because compiling a lone glob panics when it is too large.
fn glob(pattern: &str) -> Result<GlobSet, Failure> {
    let built = Glob::new(pattern).and_then(|glob| GlobSetBuilder::new().add(glob).build());
    built.map_err(|error| {
        Failure::Call(format!("the glob cannot be used: {}", clip(&error.kind().to_string(), 200)))
    })
}

fn regex(pattern: &str) -> Result<RegexMatcher, Failure> {
    let built = RegexMatcherBuilder::new()
        .multi_line(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_REGEX_BYTES)
        .build(pattern);
    built.map_err(|error| {
        Failure::Call(format!("`pattern` is not a valid regular expression: {error}"))
    })
}

struct Search<'a> {
    invocation: &'a Invocation<'a>,
    root: PathBuf,
    globs: Vec<GlobSet>,
    /// Without one, names are listed.
    regex: Option<RegexMatcher>,
    limit: usize,
    results: Vec<String>,
    bytes: usize,
    too_large: usize,
}

impl Search<'_> {
    /// Returns why it stopped early, if it did.
    async fn run(&mut self) -> Result<Option<String>, Failure> {
        let deadline = Instant::now() + TIME_LIMIT;
        let mut walk = Walk::new(self.invocation, self.root.clone()).await?;
        while let Some(mut files) = walk.next_files().await? {
            files.retain(|path| self.is_wanted(path));
            let mut unread = files.as_slice();
            while !unread.is_empty() && Instant::now() < deadline {
                let contents = match self.regex {
                    Some(_) => self.invocation.executor.read_some(unread).await,
                    None => vec![Ok(vec![])],
                };
                let read = unread.split_off(..contents.len().max(1)).unwrap_or_default();
                for (path, content) in read.iter().zip(contents) {
                    if !self.visit(path, content)? {
                        return Ok(Some(format!("at {}", count(self.results.len(), "result"))));
                    }
                }
            }
            if Instant::now() >= deadline {
                return Ok(Some(format!("after {} s", TIME_LIMIT.as_secs())));
            }
        }
        Ok(None)
    }

    fn is_wanted(&self, path: &Path) -> bool {
        let within = path.strip_prefix(&self.root).unwrap_or(path);
        let name = path.file_name().unwrap_or_default();
        self.globs.iter().all(|glob| glob.is_match(name) || glob.is_match(within))
    }

    /// Returns whether all that the file holds found room.
    fn visit(&mut self, path: &Path, content: Result<Vec<u8>, FileError>) -> Result<bool, Failure> {
        let shown =
            path.strip_prefix(self.invocation.locate(".")).unwrap_or(path).display().to_string();
        let Some(regex) = self.regex.take() else { return Ok(self.add(shown)) };
        let mut text = match content {
            Ok(bytes) => TextFile::decode(&bytes).map(|file| file.text()).unwrap_or_default(),
            Err(error) if path == self.root || matches!(error, FileError::Machine(_)) => {
                return Err(Failure::at_file("search", path)(error));
            }
            Err(error) => {
                self.too_large += usize::from(matches!(error, FileError::TooLarge));
                String::new()
            }
        };
        self.invocation.masker.mask_in_place(&mut text);
        let mut fits = true;
        let sink = sinks::UTF8(|number, line| {
            fits = self.add(format!("{shown}:{number}:{}", clip(line.trim_end(), MAX_LINE_BYTES)));
            Ok(fits)
        });
        Searcher::new()
            .search_slice(&regex, text.as_bytes(), sink)
            .map_err(Failure::cannot("search", path))?;
        self.regex = Some(regex);
        Ok(fits)
    }

    fn add(&mut self, result: String) -> bool {
        self.bytes += result.len() + 1;
        let fits = self.results.len() < self.limit && self.bytes <= self.invocation.max_bytes;
        self.results.extend(fits.then_some(result));
        fits
    }
}
