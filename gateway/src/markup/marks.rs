//! For the platforms whose markup puts marks around words, as Markdown does.

use super::{Emphasis, Piece, Style};

pub(crate) struct Marks {
    pub(crate) bold: &'static str,
    pub(crate) italic: &'static str,
    pub(crate) struck: &'static str,
    pub(crate) names_language: bool,
    pub(crate) escape_prose: fn(&str) -> String,
    pub(crate) escape_code: fn(&str) -> String,
    /// Takes the escaped text and the URL.
    pub(crate) link: fn(&str, &str) -> String,
}

impl Marks {
    pub(crate) fn render(&self, pieces: &[Piece]) -> String {
        pieces.iter().map(|piece| self.piece(piece)).collect()
    }

    fn piece(&self, Piece { text, style }: &Piece) -> String {
        // A zero-width space keeps backticks in code from closing it.
        let code = || (self.escape_code)(text).replace("``", "`\u{200b}`\u{200b}");
        match style {
            Style::Block(language) if self.names_language => {
                format!("```{language}\n{}\n```", code())
            }
            Style::Block(_) => format!("```\n{}\n```", code()),
            Style::Code if text.contains('`') => format!("```{}\u{200b}```", code()),
            Style::Code => format!("`{}`", code()),
            Style::Prose(Emphasis { bold, italic, struck, link }) => {
                // A mark counts only right beside a word.
                let (words, lead) =
                    (text.trim(), text.strip_suffix(text.trim_start()).unwrap_or_default());
                if words.is_empty() {
                    return text.clone();
                }
                let mut marked = (self.escape_prose)(words);
                marked = link.as_ref().map_or(marked.clone(), |url| (self.link)(&marked, url));
                for (_, mark) in [(italic, self.italic), (bold, self.bold), (struck, self.struck)]
                    .iter()
                    .filter(|(is_on, _)| **is_on)
                {
                    marked = format!("{mark}{marked}{mark}");
                }
                format!("{lead}{marked}{}", text.strip_prefix(text.trim_end()).unwrap_or_default())
            }
        }
    }
}
