//! Searches with ripgrep's matcher.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use grep_matcher::Matcher as _;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, sinks};
use kiroku_executors::{FileError, MAX_FILE_BYTES};
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::count;
use kiroku_schemas::text_file::TextFile;
use schemars::JsonSchema;
use serde::Deserialize;

use super::globs::PathGlob;
use super::matches::{Matches, Results};
use super::walk::Walk;
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

const DEFAULT_RESULTS: usize = 100;
const MAX_BINARY_NAMED: usize = 10;
const MAX_CONTEXT_LINES: usize = 100;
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
    file_glob: Option<String>,
    #[serde(default)]
    output_mode: OutputMode,
    /// Lines around each match.
    context: Option<usize>,
    /// 100 by default.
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

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    #[default]
    Content,
    FilesOnly,
    Count,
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
        let mut globs: Vec<_> = arguments
            .file_glob
            .iter()
            .map(|it| PathGlob::new(it, invocation))
            .collect::<Result<_, _>>()?;
        let regex = match arguments.target {
            Target::Content => Some(regex(&arguments.pattern)?),
            Target::Files => {
                globs.push(PathGlob::for_names(&arguments.pattern, invocation)?);
                None
            }
        };
        let root = arguments.path.map(|path| invocation.locate(&path));
        let anchor = || globs.iter().find_map(PathGlob::root);
        let root = root.or_else(anchor).unwrap_or_else(|| invocation.locate("."));
        let limit = arguments.limit.unwrap_or(DEFAULT_RESULTS);
        let mut search = Search {
            invocation,
            root,
            globs,
            regex,
            mode: arguments.output_mode,
            context: arguments.context.unwrap_or(0).min(MAX_CONTEXT_LINES),
            results: Results::new(limit, invocation.max_bytes),
            too_large: 0,
            binary: vec![],
        };
        let cut_short = search.run().await?;

        let mut lines = search.results.lines;
        if lines.is_empty() {
            lines.push("No matches.".to_owned());
            let binary = search.binary.iter().take(MAX_BINARY_NAMED);
            lines.extend(binary.map(|it| format!("[{it} matches, but has a NUL and so counts as binary. Give it as `path` to search it.]")));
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
    globs: Vec<PathGlob>,
    /// Without one, names are listed.
    regex: Option<RegexMatcher>,
    mode: OutputMode,
    context: usize,
    results: Results,
    too_large: usize,
    /// Those that would have matched.
    binary: Vec<String>,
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
                    self.visit(path, content)?;
                    if self.results.is_cut {
                        return Ok(Some(format!("at {}", count(self.results.count, "result"))));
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
        let bases = [&*self.root, &self.invocation.locate(".")];
        self.globs.iter().all(|glob| glob.matches(path, &bases))
    }

    fn visit(&mut self, path: &Path, content: Result<Vec<u8>, FileError>) -> Result<(), Failure> {
        let shown =
            path.strip_prefix(self.invocation.locate(".")).unwrap_or(path).display().to_string();
        let Some(regex) = &self.regex else {
            self.results.add(vec![shown]);
            return Ok(());
        };
        let mut text = match content {
            Ok(bytes) if path == self.root => TextFile::decode_any(&bytes).text().to_owned(),
            Ok(bytes) if let Ok(file) = TextFile::decode(&bytes) => file.text().to_owned(),
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                let text = self.invocation.masker.mask(&text);
                self.binary.extend((regex.is_match(text.as_bytes()) == Ok(true)).then_some(shown));
                return Ok(());
            }
            Err(error) if path == self.root || matches!(error, FileError::Machine(_)) => {
                return Err(Failure::at_file("search", path)(error));
            }
            Err(error) => {
                self.too_large += usize::from(matches!(error, FileError::TooLarge));
                String::new()
            }
        };
        self.invocation.masker.mask_in_place(&mut text);
        let searched = match self.mode {
            OutputMode::Content => {
                let sink = Matches::new(&shown, regex, &mut self.results, self.context > 0);
                let mut searcher = SearcherBuilder::new();
                searcher.before_context(self.context).after_context(self.context);
                searcher.build().search_slice(regex, text.as_bytes(), sink)
            }
            OutputMode::FilesOnly | OutputMode::Count => {
                let (mut lines, counts) = (0_u64, matches!(self.mode, OutputMode::Count));
                let sink = sinks::Bytes(|_, _| {
                    lines += 1;
                    Ok(counts)
                });
                let searched = Searcher::new().search_slice(regex, text.as_bytes(), sink);
                if lines > 0 {
                    self.results.add(vec![if counts { format!("{shown}:{lines}") } else { shown }]);
                }
                searched
            }
        };
        searched.map_err(Failure::cannot("search", path))
    }
}
