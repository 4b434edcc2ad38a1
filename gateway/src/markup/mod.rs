//! Markdown as a row of styled pieces. It is split in that form, so every part is whole in any
//! platform's markup, and a code block that is cut is opened again.

mod marks;
mod split;
#[cfg(test)]
mod tests;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub(crate) use self::marks::Marks;
pub(crate) use self::split::split;

const MAX_LINK_BYTES: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Piece {
    pub(crate) text: String,
    pub(crate) style: Style,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Style {
    Prose(Emphasis),
    Code,
    /// With its language.
    Block(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Emphasis {
    pub(crate) bold: bool,
    pub(crate) italic: bool,
    pub(crate) struck: bool,
    /// Only to the web, so never to a user.
    pub(crate) link: Option<String>,
}

impl Default for Style {
    fn default() -> Self {
        Self::Prose(Emphasis::default())
    }
}

pub(crate) fn plain(text: &str) -> Vec<Piece> {
    vec![Piece { text: text.to_owned(), style: Style::default() }]
}

/// For a platform that has no links but bare ones.
pub(crate) fn spelled_out(Piece { text, style }: &Piece) -> String {
    match style {
        Style::Prose(Emphasis { link: Some(url), .. }) if url != text => format!("{text} ({url})"),
        _ => text.clone(),
    }
}

/// Code stays code, since prose is escaped, and could then not be pasted.
pub(crate) fn unstyled(pieces: &[Piece]) -> Vec<Piece> {
    let unstyled = |piece: &Piece| match piece.style {
        Style::Prose(_) => Piece { text: spelled_out(piece), style: Style::default() },
        _ => piece.clone(),
    };
    pieces.iter().map(unstyled).collect()
}

/// The cautious way to count, where a platform does not say.
pub(crate) fn utf16_length(text: &str) -> usize {
    text.encode_utf16().count()
}

/// For HTML, and for Slack.
pub(crate) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[derive(Default)]
struct Writer {
    pieces: Vec<Piece>,
    styles: Vec<Style>,
    /// The next number of each open list, or `None` for bullets.
    lists: Vec<Option<u64>>,
    /// The line ends that are owed before the next text.
    gap: usize,
    is_at_bullet: bool,
}

impl Writer {
    fn put(&mut self, text: &str, style: Style) {
        match self.pieces.last_mut() {
            Some(last) if last.style == style => last.text += text,
            _ => self.pieces.push(Piece { text: text.to_owned(), style }),
        }
    }

    fn write(&mut self, text: &str, style: Style) {
        let gap = "\n".repeat(std::mem::take(&mut self.gap));
        if !(gap.is_empty() || self.pieces.is_empty() || self.is_at_bullet) {
            self.put(&gap, Style::default());
        }
        self.is_at_bullet = false;
        self.put(text, style);
    }

    fn lead(&mut self, mark: &str) {
        self.write(mark, Style::default());
        self.is_at_bullet = true;
    }

    fn style(&self) -> Style {
        self.styles.last().cloned().unwrap_or_default()
    }

    fn open(&mut self, tag: Tag<'_>) {
        let mut emphasis =
            if let Style::Prose(emphasis) = self.style() { emphasis } else { Emphasis::default() };
        match tag {
            Tag::Heading { .. } | Tag::Strong => emphasis.bold = true,
            Tag::Emphasis => emphasis.italic = true,
            Tag::Strikethrough => emphasis.struck = true,
            Tag::Link { dest_url: url, .. } | Tag::Image { dest_url: url, .. } => {
                let is_web = url.starts_with("https://") || url.starts_with("http://");
                let safe = reqwest::Url::parse(&url).ok().filter(|_| is_web).map(|it| {
                    it.as_str().replace('|', "%7C").replace('(', "%28").replace(')', "%29")
                });
                emphasis.link = safe.filter(|it| it.len() <= MAX_LINK_BYTES);
            }
            Tag::CodeBlock(kind) => {
                let named =
                    if let CodeBlockKind::Fenced(name) = &kind { name.as_ref() } else { "" };
                let language =
                    named.chars().take_while(char::is_ascii_alphanumeric).take(20).collect();
                (self.gap, self.is_at_bullet) = (self.gap.max(1), false);
                return self.styles.push(Style::Block(language));
            }
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let indent = "  ".repeat(self.lists.len().saturating_sub(1).min(8));
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|next| std::mem::replace(next, next.saturating_add(1)));
                (self.gap, self.is_at_bullet) = (self.gap.max(1), false);
                self.lead(
                    &number.map_or(format!("{indent}• "), |number| format!("{indent}{number}. ")),
                );
            }
            Tag::BlockQuote(_) => self.lead("│ "),
            _ => {}
        }
        self.styles.push(Style::Prose(emphasis));
    }

    fn close(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) => self.gap = 2,
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                self.pieces
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.text.truncate(it.text.trim_end_matches('\n').len()));
                self.gap = 2;
            }
            TagEnd::List(_) => {
                self.gap = if self.lists.pop().and(self.lists.first()).is_some() { 1 } else { 2 }
            }
            _ => {}
        }
    }
}

/// HTML in it is text like any other.
pub(crate) fn parse(markdown: &str) -> Vec<Piece> {
    let mut writer = Writer::default();
    for event in Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(tag) => writer.open(tag),
            Event::End(tag) => writer.close(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                writer.write(&text, writer.style())
            }
            Event::Code(text) => writer.write(&text, Style::Code),
            Event::SoftBreak | Event::HardBreak => writer.gap = 1,
            Event::Rule => {
                writer.write("———", Style::default());
                writer.gap = 2;
            }
            _ => {}
        }
    }
    writer.pieces
}
