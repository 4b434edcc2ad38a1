//! A page as text that is worth a model's tokens.

use super::MAX_DOCUMENT_BYTES;
use std::collections::HashMap;
use std::sync::LazyLock;

use dom_query::{Document, NodeRef};
use dom_smoothie::{Config, Readability, TextMode};
use encoding_rs::{Encoding, UTF_8};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::clip;
use regex::Regex;

use super::MAX_BODY_BYTES;
use super::fetch::Page;

/// Parsing takes time with the square of the depth, and converting takes stack. A page that is
/// deeper or larger than this is only stripped of its tags.
const MAX_DEPTH: usize = 200;
const MAX_OPEN_TAGS: usize = 2000;
const MAX_TAGS: usize = 200_000;
const MAX_COMPARISONS: u64 = 100_000_000;

/// Those that have no end tag, or need none.
const SHALLOW_TAGS: [&str; 15] = [
    "br", "dd", "dt", "hr", "img", "input", "li", "link", "meta", "option", "p", "path", "td",
    "th", "tr",
];

/// Where a page must declare its encoding.
const HEAD_BYTES: usize = 2048;

fn pattern(text: &str) -> Option<Regex> {
    Regex::new(text).ok()
}

/// Or else why not.
pub(crate) async fn readable(page: Page, masker: &Masker) -> Result<String, String> {
    let note = page
        .is_cut
        .then(|| format!("\n[Only the first {} MiB were fetched.]", MAX_BODY_BYTES >> 20));
    if crate::is_document(&page.body) && page.is_cut {
        return Err(format!("it is a document of over {} MiB", MAX_DOCUMENT_BYTES >> 20));
    } else if crate::is_document(&page.body) {
        return crate::document_text(&page.body, None).await;
    }
    // Before Markdown's escapes change how a secret is spelled.
    let text = masker.mask(&decode(&page)).into_owned();
    let convert = move || {
        let media_type = page.content_type.split(';').next().unwrap_or_default().trim();
        let is_textual =
            ["text/", "json", "xml", "script", "yaml"].iter().any(|it| media_type.contains(it));
        if media_type.contains("html")
            || (media_type.is_empty() && text.trim_start().starts_with('<'))
        {
            Ok(markdown(&text, page.url.as_str()).unwrap_or_else(|| without_tags(&text)))
        } else if is_textual || !text.contains('\0') {
            Ok(text)
        } else {
            Err(format!("it is not text or HTML, but {}", clip(media_type, 100)))
        }
    };
    let text = tokio::task::spawn_blocking(convert).await.map_err(|_| "it cannot be read")??;
    match text.trim() {
        "" => Err("it has no text; it may need a browser to run its scripts".to_owned()),
        text => Ok(format!("{text}{}", note.unwrap_or_default())),
    }
}

fn decode(Page { content_type, body, .. }: &Page) -> String {
    static CHARSET: LazyLock<Option<Regex>> =
        LazyLock::new(|| pattern(r#"(?i)charset\s*=\s*["']?([\w:.-]+)"#));
    let declared = |text: &str| {
        Encoding::for_label(CHARSET.as_ref()?.captures(text)?.get(1)?.as_str().as_bytes())
    };
    let start = String::from_utf8_lossy(body.get(..HEAD_BYTES).unwrap_or(body));
    let in_page = || {
        declared(&start).filter(|_| content_type.contains("html")).map(Encoding::output_encoding)
    };
    let encoding = declared(content_type).or_else(in_page).unwrap_or(UTF_8);
    encoding.decode(body).0.replace("\r\n", "\n")
}

fn markdown(html: &str, url: &str) -> Option<String> {
    let document = Some(html)
        .filter(|html| looks_tame(html) && has_few_attributes(html))
        .map(Document::from)?;
    let mut level: Vec<NodeRef<'_>> = vec![document.root()];
    for _ in 0..MAX_DEPTH {
        level = level.iter().flat_map(NodeRef::children).collect();
    }
    if !level.is_empty() {
        return None;
    }
    let config = Config { text_mode: TextMode::Markdown, ..Config::default() };
    let article =
        Readability::with_document(document, Some(url), Some(config)).ok()?.parse().ok()?;
    let title =
        Some(article.title.trim()).filter(|it| !it.is_empty()).map(|it| format!("# {it}\n\n"));
    Some(title.unwrap_or_default() + &article.text_content)
        .filter(|_| !article.text_content.trim().is_empty())
}

/// A count of the tags that are open at once, without a parser.
fn looks_tame(html: &str) -> bool {
    let (mut open, mut depth) = (HashMap::<String, usize>::new(), 0);
    html.split('<').skip(1).enumerate().all(|(number, tag)| {
        let name = tag.trim_start_matches('/').chars().take_while(char::is_ascii_alphanumeric);
        let name = name.collect::<String>().to_lowercase();
        if !name.is_empty() && !SHALLOW_TAGS.contains(&name.as_str()) {
            match (open.entry(name).or_default(), tag.starts_with('/')) {
                (0, true) => {}
                (count, true) => (*count, depth) = (*count - 1, depth - 1),
                (count, false) => (*count, depth) = (*count + 1, depth + 1),
            }
        }
        depth <= MAX_OPEN_TAGS && number <= MAX_TAGS
    })
}

/// Each attribute of a tag is compared with all before it.
fn has_few_attributes(html: &str) -> bool {
    static TAG: LazyLock<Option<Regex>> =
        LazyLock::new(|| pattern(r#"(?i)</?[a-z](?:=\s*"[^"]*"|=\s*'[^']*'|[^>])*"#));
    let gaps = |tag: &str| {
        tag.matches(|it: char| it.is_ascii_whitespace() || "/\"'".contains(it)).count() as u64
    };
    // The data of a drawing is one attribute, however many gaps it has.
    let attributes =
        |tag: &str| tag.split('"').step_by(2).map(|outside| gaps(outside) + 1).sum::<u64>();
    let tags = TAG.iter().flat_map(|tag| tag.find_iter(html));
    tags.map(|tag| attributes(tag.as_str()).pow(2)).sum::<u64>() <= MAX_COMPARISONS
}

pub(crate) fn without_tags(html: &str) -> String {
    static MARKUP: LazyLock<Option<Regex>> = LazyLock::new(|| {
        pattern(
            r"(?is)<script[^<>]*>.*?(?:</script>|\z)|<style[^<>]*>.*?(?:</style>|\z)|(</?(?:b|em|i|strong)>)|</?[a-z!][^<>]*>",
        )
    });
    let gap = |found: &regex::Captures<'_>| if found.get(1).is_some() { "" } else { " " };
    let text = MARKUP.as_ref().map_or(html.into(), |markup| markup.replace_all(html, gap));
    // Only for its entities: with no `<` left, it has no depth.
    Document::from(text.replace('<', "&lt;"))
        .text()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(content_type: &str, body: impl Into<Vec<u8>>) -> Result<String, String> {
        let url = "https://example.test/a/".parse().unwrap();
        readable(
            Page { url, content_type: content_type.to_owned(), body: body.into(), is_cut: false },
            &Masker::new([("KEY", "sk_live_0123_456789")]).unwrap(),
        )
        .await
    }

    #[tokio::test]
    async fn an_article_is_kept_as_markdown_and_what_stands_around_it_is_not() {
        let words = "It costs 3.50 (a lot), and is well-made. ".repeat(20);
        let html = format!(
            "<title>Tea</title><nav><a href=/>Menu</a></nav><script>track()</script><article><h2>Brewing</h2>\
             <p>{words}See <a href=more>this</a>.</p><ul><li>Boil</li></ul><pre><code>a.b(\"\\.\")</code></pre></article>"
        );
        let text = read("text/html", html).await.unwrap();
        for kept in [
            "# Tea",
            "## Brewing",
            "3.50 (a lot)",
            "[this](https://example.test/a/more)",
            "- Boil",
            "a.b(\"\\.\")",
        ] {
            assert!(text.contains(kept), "{kept} in {text}");
        }
        assert!(!text.contains("Menu") && !text.contains("track"), "{text}");
    }

    #[tokio::test]
    async fn a_page_is_read_in_its_own_encoding() {
        assert_eq!(
            read("text/html", b"<meta charset=shift_jis><p>\x8c\xea".as_slice()).await.unwrap(),
            "語"
        );
        assert_eq!(
            read("text/plain; charset=latin1", b"caf\xe9".as_slice()).await.unwrap(),
            "café"
        );
        assert_eq!(read("application/json", "\u{feff}[\"語\"]\r\n").await.unwrap(), "[\"語\"]");
        assert!(read("audio/mpeg", "ID3\0").await.unwrap_err().contains("audio/mpeg"));
    }

    #[tokio::test]
    async fn a_secret_is_masked_before_it_is_escaped() {
        let text = read("text/html", "<p>Use sk_live_0123_456789.</p>").await.unwrap();
        assert!(text.contains("masked-secret") && !text.contains("0123"), "{text}");
    }

    #[test]
    fn a_tag_with_very_many_attributes_is_not_parsed() {
        let many = "a ".repeat(20_000);
        assert!(!has_few_attributes(&format!("<p x=\">\" {many}>")));
        assert!(has_few_attributes(&format!("<path d=\"{many}\">{many}")));
    }

    #[tokio::test]
    async fn no_depth_of_nesting_loses_the_text() {
        for depth in [MAX_DEPTH - 10, MAX_OPEN_TAGS - 10, 100_000] {
            let html = format!("{}deep &amp; down", "<blockquote>".repeat(depth));
            assert!(read("text/html", html).await.unwrap().contains("deep & down"));
        }
    }
}
