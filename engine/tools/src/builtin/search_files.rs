//! Searches with ripgrep's matcher and ignore rules. The walk is our own, so that every file it
//! opens, `.gitignore` included, goes through the executor and its confinement.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use globset::{Glob, GlobSet, GlobSetBuilder};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, sinks};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use kiroku_executors::{FileError, MAX_FILE_BYTES};
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{clip, count};
use schemars::JsonSchema;
use serde::Deserialize;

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
    /// A folder or a file; the terminal's working folder by default.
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
        let cut_short = search.walk().await?;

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
    /// Depth first and by name. Returns why it stopped early, if it did.
    async fn walk(&mut self) -> Result<Option<String>, Failure> {
        let started = Instant::now();
        let mut ignores: Vec<Gitignore> = vec![];
        let workspace = &self.invocation.executor.places().workspace;
        let above: Vec<_> = self
            .root
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(workspace))
            .collect();
        for folder in above.into_iter().rev() {
            ignores.push(self.ignore_rules(folder).await);
        }
        let mut waiting = vec![(self.root.clone(), true)];
        while let Some((path, is_folder)) = waiting.pop() {
            if started.elapsed() > TIME_LIMIT {
                return Ok(Some(format!("after {} s", TIME_LIMIT.as_secs())));
            }
            let listed = if is_folder {
                self.invocation.executor.list(&path).await
            } else {
                Err(FileError::NotAFolder)
            };
            match listed {
                Ok(entries) => {
                    ignores.retain(|rules| path.starts_with(rules.path()));
                    if entries.iter().any(|entry| entry.name == ".gitignore") {
                        ignores.push(self.ignore_rules(&path).await);
                    }
                    let children = entries
                        .into_iter()
                        .rev()
                        .map(|entry| (path.join(entry.name), entry.is_folder));
                    waiting.extend(
                        children
                            .filter(|(child, is_folder)| !is_ignored(&ignores, child, *is_folder)),
                    );
                }
                Err(FileError::NotAFolder) => {
                    if !self.visit(&path).await? {
                        return Ok(Some(format!("at {}", count(self.results.len(), "result"))));
                    }
                }
                Err(error) if path == self.root => {
                    return Err(Failure::cannot("search", &path)(error));
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    async fn ignore_rules(&self, folder: &Path) -> Gitignore {
        let mut rules = GitignoreBuilder::new(folder);
        if let Ok(file) = super::read_text(self.invocation, &folder.join(".gitignore")).await {
            // Like git, pass over a line that makes no sense.
            file.text().lines().for_each(|line| drop(rules.add_line(None, line)));
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }

    /// Returns whether all that the file holds found room.
    async fn visit(&mut self, path: &Path) -> Result<bool, Failure> {
        let within = path.strip_prefix(&self.root).unwrap_or(path);
        let name = path.file_name().unwrap_or_default();
        if !self.globs.iter().all(|glob| glob.is_match(name) || glob.is_match(within)) {
            return Ok(true);
        }
        let shown =
            path.strip_prefix(self.invocation.locate(".")).unwrap_or(path).display().to_string();
        let Some(regex) = self.regex.take() else { return Ok(self.add(shown)) };
        let mut text = match self.invocation.executor.read(path).await {
            Ok(bytes) => TextFile::decode(&bytes).map(|file| file.text()).unwrap_or_default(),
            Err(error) if path == self.root => return Err(Failure::cannot("search", path)(error)),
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

/// The rules of the deepest folder that has a say decide.
fn is_ignored(ignores: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let verdict = ignores
        .iter()
        .rev()
        .map(|rules| rules.matched(path, is_folder))
        .find(|verdict| !verdict.is_none());
    path.ends_with(".git") || verdict.is_some_and(|verdict| verdict.is_ignore())
}
