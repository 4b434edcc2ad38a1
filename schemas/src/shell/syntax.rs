//! Finds the simple commands of shell text with Bash's grammar, as words with their quotes removed.
//! Nothing is expanded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

pub const MAX_DEPTH: usize = 16;

/// The parser reports about every hundred moves. Counting those bounds its work without a clock.
const MAX_REPORTS: usize = 20_000;

/// What a substitution is in a word. Its own commands are found too.
pub(super) const SUBSTITUTION: &str = "$(…)";

#[derive(Debug, PartialEq, Eq)]
pub struct TooDeep;

pub(super) type Words = Vec<String>;

#[derive(Default)]
pub(super) struct Script {
    pub(super) commands: Vec<Words>,
    /// Here-documents and here-strings.
    pub(super) documents: Vec<String>,
    /// Functions that may run their arguments, as a `retry` does.
    pub(super) wrappers: Vec<String>,
}

pub(super) fn read(text: &str, depth: usize) -> Result<Script, TooDeep> {
    let mut script = Script::default();
    if text.trim().is_empty() {
        return Ok(script);
    }
    let tree = parse(text)?;
    script.gather(tree.root_node(), text, depth)?;
    // A shell runs what comes before a mistake, and the grammar lacks a few rare forms. So no command
    // may hide in what is not understood: there, each piece between separators counts by itself too.
    if tree.root_node().has_error() {
        let pieces = text.split(['\n', ';', '&', '|']).filter(|it| it.len() < text.len());
        for piece in pieces {
            let mut found = Script::default();
            found.gather(parse(piece)?.root_node(), piece, depth)?;
            found.commands.retain(|it| !script.commands.contains(it));
            script.commands.extend(found.commands);
        }
    }
    Ok(script)
}

pub(super) fn parse(text: &str) -> Result<Tree, TooDeep> {
    let (mut parser, mut reports) = (Parser::new(), 0);
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(|_| TooDeep)?;
    let mut count = |_: &ParseState| {
        reports += 1;
        if reports > MAX_REPORTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut count);
    let mut rest = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
    parser.parse_with_options(&mut rest, None, Some(options)).ok_or(TooDeep)
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

fn source<'a>(node: Node<'_>, text: &'a str) -> &'a str {
    text.get(node.byte_range()).unwrap_or_default()
}

impl Script {
    /// With a stack of its own, since a long row of `&&` is a deep tree.
    fn gather(&mut self, root: Node<'_>, text: &str, depth: usize) -> Result<(), TooDeep> {
        let mut waiting = vec![(root, depth)];
        // By where each ends, and the inner one first: the order in which a shell runs them.
        let mut commands: BTreeMap<_, Words> = BTreeMap::new();
        while let Some((node, depth)) = waiting.pop() {
            let inner = children(node);
            let opened = inner
                .iter()
                .filter(|it| matches!(it.kind(), "(" | "((" | "$(" | "<(" | ">("))
                .count();
            if depth + opened > MAX_DEPTH {
                return Err(TooDeep);
            }
            let words =
                |nodes: &[Node<'_>]| nodes.iter().map(|it| word(*it, text)).collect::<Words>();
            match node.kind() {
                "command" | "declaration_command" | "unset_command" | "test_command" => {
                    let own = inner.iter().filter(|it| !it.kind().ends_with("_redirect")).copied();
                    let place = (node.end_byte(), Reverse(commands.len()));
                    commands.insert(place, words(&own.collect::<Vec<_>>()));
                }
                // The grammar gives a redirection the words that follow it, as in `git >log push`.
                "file_redirect" | "heredoc_redirect" => {
                    let mut before = commands.range_mut(..=(node.start_byte(), Reverse(0)));
                    if let Some((_, command)) = before.next_back() {
                        command
                            .extend(words(field(node, "destination").get(1..).unwrap_or_default()));
                        command.extend(words(&field(node, "argument")));
                    }
                }
                "function_definition"
                    if ["$@", "$*", "${@"].iter().any(|it| source(node, text).contains(it)) =>
                {
                    self.wrappers.extend(words(&field(node, "name")))
                }
                "heredoc_body" => self.documents.push(source(node, text).to_owned()),
                "herestring_redirect" => {
                    self.documents.extend(inner.last().map(|it| word(*it, text)))
                }
                _ => {}
            }
            waiting.extend(inner.into_iter().rev().map(|it| (it, depth + opened)));
        }
        self.commands.extend(commands.into_values());
        Ok(())
    }
}

fn word(node: Node<'_>, text: &str) -> String {
    let written = source(node, text);
    let inside = |start| {
        written.strip_prefix(start).and_then(|it| it.strip_suffix(['\'', '"'])).unwrap_or(written)
    };
    match node.kind() {
        "command_substitution" | "process_substitution" => SUBSTITUTION.to_owned(),
        "command_name" | "concatenation" | "variable_assignment" => {
            children(node).into_iter().map(|it| word(it, text)).collect()
        }
        "raw_string" => inside("'").to_owned(),
        "ansi_c_string" => unescaped(&inside("$'").replace("\\n", "\n"), |_| true),
        "string" => {
            let substitutions =
                children(node).into_iter().filter(|it| it.kind() == "command_substitution");
            let plain = substitutions.fold(inside("\"").to_owned(), |all, it| {
                all.replacen(source(it, text).trim_start(), SUBSTITUTION, 1)
            });
            unescaped(&plain, |letter| "\\\"$`\n".contains(letter))
        }
        _ => unescaped(written, |_| true),
    }
}

fn unescaped(text: &str, is_escapable: fn(char) -> bool) -> String {
    let (mut plain, mut letters) = (String::new(), text.chars().peekable());
    while let Some(letter) = letters.next() {
        match letters.next_if(|next| letter == '\\' && is_escapable(*next)) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(letter)),
        }
    }
    plain
}
