//! The lines of one file that a search shows.

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;
use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};
use kiroku_schemas::text::clip;

const MAX_LINE_BYTES: usize = 400;
const LEAD_BYTES: usize = 150;

/// What a search has found, within its limits.
pub(super) struct Results {
    pub(super) lines: Vec<String>,
    /// Lines of context do not count.
    pub(super) count: usize,
    pub(super) is_cut: bool,
    limit: usize,
    room: usize,
}

impl Results {
    pub(super) fn new(limit: usize, max_bytes: usize) -> Self {
        Self { lines: vec![], count: 0, is_cut: false, limit, room: max_bytes }
    }

    /// Adds a result with the lines that lead up to it, if they all fit.
    pub(super) fn add(&mut self, lines: Vec<String>) {
        self.is_cut |= self.count == self.limit;
        self.add_context(lines);
        self.count += usize::from(!self.is_cut);
    }

    fn add_context(&mut self, lines: Vec<String>) {
        let bytes: usize = lines.iter().map(|line| line.len() + 1).sum();
        self.is_cut |= bytes > self.room;
        if !self.is_cut {
            self.room -= bytes;
            self.lines.extend(lines);
        }
    }
}

/// As grep has them: `path:7:a match`, `path-8-its context`, and `--` between groups.
pub(super) struct Matches<'a> {
    path: &'a str,
    regex: &'a RegexMatcher,
    results: &'a mut Results,
    /// Held back until their match is known to fit.
    before: Vec<String>,
}

impl<'a> Matches<'a> {
    pub(super) fn new(
        path: &'a str,
        regex: &'a RegexMatcher,
        results: &'a mut Results,
        has_context: bool,
    ) -> Self {
        let gap = (has_context && results.count > 0).then(|| "--".to_owned());
        Self { path, regex, results, before: gap.into_iter().collect() }
    }

    fn line(&self, mark: char, number: Option<u64>, bytes: &[u8]) -> String {
        let (text, number) = (String::from_utf8_lossy(bytes), number.unwrap_or_default());
        let (text, found) = (text.trim_end(), self.regex.find(bytes).ok().flatten());
        // Of a long line, the part around its first match.
        let hidden = found.filter(|it| it.end() > MAX_LINE_BYTES && text.len() > MAX_LINE_BYTES);
        let start =
            text.floor_char_boundary(hidden.map_or(0, |it| it.start().saturating_sub(LEAD_BYTES)));
        let (cut, shown) =
            (if start > 0 { "…" } else { "" }, text.get(start..).unwrap_or_default());
        format!("{}{mark}{number}{mark}{cut}{}", self.path, clip(shown, MAX_LINE_BYTES))
    }
}

impl Sink for Matches<'_> {
    type Error = std::io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> std::io::Result<bool> {
        let mut lines = std::mem::take(&mut self.before);
        // The match matters more than what is furthest from it.
        lines.push(self.line(':', found.line_number(), found.bytes()));
        while self.results.count == 0
            && lines.len() > 1
            && lines.iter().map(|line| line.len() + 1).sum::<usize>() > self.results.room
        {
            lines.remove(0);
        }
        self.results.add(lines);
        Ok(!self.results.is_cut)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> std::io::Result<bool> {
        let line = self.line('-', context.line_number(), context.bytes());
        match context.kind() {
            grep_searcher::SinkContextKind::Before => self.before.push(line),
            _ => self.results.add_context(vec![line]),
        }
        Ok(!self.results.is_cut)
    }

    fn context_break(&mut self, _: &Searcher) -> std::io::Result<bool> {
        self.before.push("--".to_owned());
        Ok(true)
    }
}
