//! Markdown as styled lines. It may break off anywhere, since it is drawn as it is written.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Style, Stylize as _};
use ratatui::text::{Line, Span};

use super::wrap::wrap;

/// Of lists and quotes, so that some room is left for their text.
const MAX_INDENT: usize = 6;

#[derive(Default)]
struct Page {
    width: usize,
    lines: Vec<Line<'static>>,
    /// Of the block that is open.
    spans: Vec<Span<'static>>,
    styles: Vec<Style>,
    /// For each open list its next number, if it has numbers.
    lists: Vec<Option<u64>>,
    bullet: Option<String>,
    quotes: usize,
    link: Option<String>,
    /// Of the table that is open, with whether each column stands to the right.
    rows: Vec<super::table::Row>,
    to_the_right: Vec<bool>,
}

pub(super) fn render(text: &str, width: usize) -> Vec<Line<'static>> {
    let mut page = Page { width, ..Page::default() };
    for event in Parser::new_ext(
        text,
        Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS,
    ) {
        match event {
            Event::Start(tag) => page.start(tag),
            Event::End(tag) => page.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                page.write(text.into_string(), Style::new())
            }
            Event::Code(text) => page.write(text.into_string(), Style::new().cyan()),
            Event::SoftBreak | Event::HardBreak => page.write("\n".to_owned(), Style::new()),
            Event::TaskListMarker(is_done) => {
                page.write(if is_done { "☑ " } else { "☐ " }.to_owned(), Style::new())
            }
            Event::Rule => {
                page.lines.extend([Line::from("─".repeat(width)).dim(), Line::default()])
            }
            _ => {}
        }
    }
    page.flush();
    page.lines.pop_if(|last| last.width() == 0);
    page.lines
}

impl Page {
    fn write(&mut self, text: String, own: Style) {
        self.spans.push(Span::styled(text, self.styles.iter().fold(own, |all, it| all.patch(*it))));
    }

    fn start(&mut self, tag: Tag<'_>) {
        self.styles.push(match tag {
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => Style::new().bold(),
            Tag::Emphasis => Style::new().italic(),
            Tag::Strikethrough => Style::new().crossed_out(),
            Tag::Link { .. } => Style::new().underlined(),
            Tag::CodeBlock(_) => Style::new().cyan(),
            _ => Style::new(),
        });
        match tag {
            Tag::List(first) => {
                self.flush();
                self.lists.push(first);
            }
            Tag::Item => {
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|next| std::mem::replace(next, next.saturating_add(1)));
                self.bullet = Some(number.map_or("• ".to_owned(), |it| format!("{it}. ")));
            }
            Tag::CodeBlock(_) => self.flush(),
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::Link { dest_url, .. } => self.link = Some(dest_url.into_string()),
            Tag::Table(columns) => {
                self.flush();
                self.to_the_right =
                    columns.iter().map(|it| *it == pulldown_cmark::Alignment::Right).collect();
            }
            Tag::TableHead | Tag::TableRow => self.rows.push(vec![]),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Link => {
                let hidden = self
                    .link
                    .take()
                    .filter(|url| self.spans.last().is_none_or(|it| it.content != *url));
                hidden
                    .into_iter()
                    .for_each(|url| self.write(format!(" ({url})"), Style::new().dim()));
            }
            TagEnd::Item => self.flush(),
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.spans);
                self.rows.last_mut().into_iter().zip([cell]).for_each(|(row, cell)| row.push(cell));
            }
            TagEnd::Table => {
                let rows = std::mem::take(&mut self.rows);
                self.lines.extend(super::table::lay_out(&rows, &self.to_the_right, self.width));
                self.end_block();
            }
            TagEnd::BlockQuote(_) => self.quotes = self.quotes.saturating_sub(1),
            TagEnd::List(_) => {
                self.lists.pop();
                self.end_block();
            }
            TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                self.end_block()
            }
            _ => {}
        }
    }

    fn end_block(&mut self) {
        self.flush();
        if self.lists.is_empty() {
            self.lines.push(Line::default());
        }
    }

    fn flush(&mut self) {
        let Some(last) = self.spans.last_mut() else { return };
        last.content = last.content.trim_end_matches('\n').to_owned().into();
        let bullet = self.bullet.take().unwrap_or_default();
        let depth = self.lists.len().saturating_sub(usize::from(!bullet.is_empty()));
        let lead = "│ ".repeat(self.quotes.min(MAX_INDENT))
            + &"  ".repeat(depth.min(MAX_INDENT))
            + &bullet;
        self.lines.extend(wrap(lead.dim(), &std::mem::take(&mut self.spans), self.width));
    }
}
