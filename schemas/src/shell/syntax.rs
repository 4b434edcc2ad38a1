//! Takes shell text apart into its simple commands, as words with their quotes removed. It expands
//! nothing and never fails on bad syntax: what it cannot place, it keeps as a word.

use std::iter::Peekable;
use std::str::Chars;

pub const MAX_DEPTH: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct TooDeep;

pub(super) type Words = Vec<String>;

pub(super) fn commands(text: &str, depth: usize) -> Result<Vec<Words>, TooDeep> {
    let mut reader = Reader { letters: text.chars().peekable(), found: vec![] };
    reader.list(None, depth)?;
    Ok(reader.found)
}

struct Reader<'a> {
    letters: Peekable<Chars<'a>>,
    found: Vec<Words>,
}

/// The simple command being read.
#[derive(Default)]
struct Line {
    words: Words,
    word: Option<String>,
    quoted: bool,
    next: Role,
    /// The end marks of here-documents that start on the next line, and whether each was quoted.
    documents: Vec<(String, bool)>,
}

#[derive(Default)]
enum Role {
    #[default]
    Word,
    RedirectTarget,
    DocumentEnd,
}

impl Line {
    fn push(&mut self, letter: char) {
        self.word.get_or_insert_default().push(letter);
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else { return };
        match std::mem::take(&mut self.next) {
            Role::Word => self.words.push(word),
            Role::RedirectTarget => {}
            Role::DocumentEnd => self.documents.push((word, self.quoted)),
        }
        self.quoted = false;
    }
}

impl Reader<'_> {
    /// Reads commands up to `closer`, or to the end.
    fn list(&mut self, closer: Option<char>, depth: usize) -> Result<(), TooDeep> {
        if depth > MAX_DEPTH {
            return Err(TooDeep);
        }
        let mut line = Line::default();
        while let Some(letter) = self.letters.next().filter(|letter| Some(*letter) != closer) {
            match letter {
                ' ' | '\t' | '\r' => line.end_word(),
                '#' if line.word.is_none() => {
                    while self.letters.next_if(|next| *next != '\n').is_some() {}
                }
                '\n' => {
                    self.end_command(&mut line);
                    line.documents
                        .drain(..)
                        .try_for_each(|(end, quoted)| self.document(&end, quoted, depth))?;
                }
                '&' if self.letters.peek() == Some(&'>') => line.end_word(),
                ';' | '&' | '|' | ')' => self.end_command(&mut line),
                '(' if self.letters.peek() == Some(&'(') => self.arithmetic(depth)?,
                '(' => {
                    self.end_command(&mut line);
                    self.list(Some(')'), depth + 1)?;
                }
                '<' | '>' if self.letters.next_if_eq(&'(').is_some() => {
                    self.list(Some(')'), depth + 1)?
                }
                '<' | '>' => self.redirect(letter, &mut line),
                '\\' => {
                    line.quoted = true;
                    self.letters
                        .next()
                        .filter(|next| *next != '\n')
                        .into_iter()
                        .for_each(|next| line.push(next));
                }
                '\'' | '"' => {
                    line.quoted = true;
                    let word = line.word.get_or_insert_default();
                    if letter == '"' {
                        self.expanding(Some('"'), word, depth)?;
                    } else {
                        word.extend(self.letters.by_ref().take_while(|next| *next != '\''));
                    }
                }
                '$' if self.letters.next_if_eq(&'\'').is_some() => {
                    self.escaped_string(line.word.get_or_insert_default())
                }
                _ => self.plain(letter, line.word.get_or_insert_default(), depth)?,
            }
        }
        self.end_command(&mut line);
        Ok(())
    }

    fn end_command(&mut self, line: &mut Line) {
        line.end_word();
        line.next = Role::Word;
        self.found.extend(Some(std::mem::take(&mut line.words)).filter(|words| !words.is_empty()));
    }

    fn redirect(&mut self, first: char, line: &mut Line) {
        // The 2 of `2>&1` is no argument.
        line.word.take_if(|word| word.chars().all(|letter| letter.is_ascii_digit()));
        line.end_word();
        let mut operator = String::from(first);
        operator.extend(std::iter::from_fn(|| self.letters.next_if(|next| "<>&|".contains(*next))));
        line.next = if operator == "<<" { Role::DocumentEnd } else { Role::RedirectTarget };
        if operator == "<<" {
            self.letters.next_if_eq(&'-');
        }
    }

    /// One letter where substitutions are live. A substitution's commands are parts of their own.
    fn plain(&mut self, letter: char, word: &mut String, depth: usize) -> Result<(), TooDeep> {
        match letter {
            '`' => self.list(Some('`'), depth + 1)?,
            '$' if self.letters.next_if_eq(&'(').is_none() => {
                word.push('$');
                return Ok(());
            }
            '$' if self.letters.peek() == Some(&'(') => self.arithmetic(depth)?,
            '$' => self.list(Some(')'), depth + 1)?,
            _ => {
                word.push(letter);
                return Ok(());
            }
        }
        word.push_str("$(…)");
        Ok(())
    }

    fn expanding(
        &mut self,
        closer: Option<char>,
        word: &mut String,
        depth: usize,
    ) -> Result<(), TooDeep> {
        while let Some(letter) = self.letters.next().filter(|letter| Some(*letter) != closer) {
            match letter {
                '\\' => {
                    word.push(self.letters.next_if(|next| "\\\"$`".contains(*next)).unwrap_or('\\'))
                }
                _ => self.plain(letter, word, depth)?,
            }
        }
        Ok(())
    }

    /// The rest of `$'…'`, in which a backslash can escape the quote.
    fn escaped_string(&mut self, word: &mut String) {
        while let Some(letter) = self.letters.next().filter(|letter| *letter != '\'') {
            word.extend(if letter == '\\' { self.letters.next() } else { Some(letter) });
        }
    }

    /// The rest of `((…))`, where `<<` is a shift and starts no document.
    fn arithmetic(&mut self, depth: usize) -> Result<(), TooDeep> {
        let mut open = 1_usize;
        let inside = self.letters.by_ref().take_while(|letter| {
            open = open + usize::from(*letter == '(') - usize::from(*letter == ')');
            open > 0
        });
        // It may be two subshells after all, so its commands count unless it starts with no name.
        let inside = inside.collect::<String>().replace("<<", " ");
        let is_command = |words: &Words| {
            words
                .first()
                .is_some_and(|it| it.starts_with(|c: char| c.is_alphabetic() || "./".contains(c)))
        };
        self.found.extend(commands(&inside, depth + 1)?.into_iter().filter(is_command));
        Ok(())
    }

    /// A document's lines are data, though substitutions in an unquoted one do run.
    fn document(&mut self, end: &str, quoted: bool, depth: usize) -> Result<(), TooDeep> {
        let mut body = String::new();
        while self.letters.peek().is_some() {
            let line: String = self.letters.by_ref().take_while(|letter| *letter != '\n').collect();
            if line.trim_start_matches('\t') == end {
                break;
            }
            body.extend([&line, "\n"]);
        }
        if !quoted {
            let mut reader = Reader { letters: body.chars().peekable(), found: vec![] };
            reader.expanding(None, &mut String::new(), depth + 1)?;
            self.found.extend(reader.found);
        }
        Ok(())
    }
}
