//! How a secret may be spelled by the programs that it passes through.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD;

/// A shorter part of a secret could be in any text.
pub const MIN_PART_CHARS: usize = 12;

/// The signs that URL encoders leave as they are: none, RFC 3986's, Python's, a form's and JavaScript's two.
const KEPT_IN_URLS: [&str; 6] = ["", "-._~", "-._~/", "-._*", "-._~!*'()", "-._~!*'();/?:@&=+$,#"];
/// The signs that JSON encoders write as `\u` and a number: Go's, Gson's and .NET's.
const NUMBERED_IN_JSON: [&str; 3] = ["<>&", "<>&='", "<>&'+`"];

/// As it is, in a JSON string, in a URL, in HTML and in Base64.
pub fn forms_of(value: &str) -> Vec<String> {
    let mut forms = vec![value.to_owned()];
    forms.extend(encoded_lines(value).map(str::to_owned).chain(in_base64(value)));
    if !value.bytes().all(|it| it.is_ascii_alphanumeric()) {
        forms.extend(in_json(value).into_iter().chain(in_urls(value)).chain(in_html(value)));
    }
    forms.sort();
    forms.dedup();
    forms
}

fn escaped(text: &str, signs: &str, spell: impl Fn(u32) -> String) -> String {
    text.chars().map(|it| if signs.contains(it) { spell(it.into()) } else { it.into() }).collect()
}

fn in_json(value: &str) -> Vec<String> {
    let json = serde_json::Value::from(value).to_string();
    let plain = json.get(1..json.len() - 1).unwrap_or(value);
    let numbered = NUMBERED_IN_JSON.iter().flat_map(|signs| {
        [
            escaped(plain, signs, |it| format!("\\u{it:04x}")),
            escaped(plain, signs, |it| format!("\\u{it:04X}")),
        ]
    });
    numbered.chain([plain.to_owned(), plain.replace('/', "\\/")]).collect()
}

fn in_urls(value: &str) -> Vec<String> {
    let encode = |kept: &str, is_upper: bool| -> String {
        let spell = |byte: u8| match byte {
            _ if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) => {
                char::from(byte).into()
            }
            _ if is_upper => format!("%{byte:02X}"),
            _ => format!("%{byte:02x}"),
        };
        value.bytes().map(spell).collect()
    };
    let all = KEPT_IN_URLS.iter().flat_map(|kept| [encode(kept, true), encode(kept, false)]);
    all.flat_map(|it| [it.replace("%20", "+"), it])
        .chain([crate::text::percent_encoded(value)])
        .collect()
}

fn in_html(value: &str) -> [String; 3] {
    let named = value
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;");
    [
        escaped(&named, "/='", |it| format!("&#x{it:X};")),
        escaped(&named, "+'", |it| format!("&#{it};")),
        named,
    ]
}

/// The letters that depend on it alone, for each of the three places at which it can begin in a
/// longer text, as after `user:`; in both alphabets.
fn in_base64(value: &str) -> impl Iterator<Item = String> {
    let at = |offset: usize| {
        let text = BASE64_STANDARD_NO_PAD.encode("\0".repeat(offset) + value);
        Some(text.get((offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6)?.to_owned())
    };
    let all = (0..3).filter_map(at).filter(|it| it.len() >= MIN_PART_CHARS);
    all.flat_map(|it| [it.replace('+', "-").replace('/', "_"), it])
}

/// The body of a key that spans lines, which `grep` and `head` show a line at a time.
fn encoded_lines(value: &str) -> impl Iterator<Item = &str> {
    let lines = value.split(['\n', '\r', '"']).flat_map(|it| it.split("\\n")).map(str::trim);
    lines.filter(move |line| {
        (line.len() >= MIN_PART_CHARS && line.len() < value.len())
            && line.chars().all(|it| it.is_ascii_alphanumeric() || "+/=".contains(it))
            && line.contains(|it: char| it.is_ascii_uppercase() || it.is_ascii_digit())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_known_as_common_encoders_write_it() {
        let forms = forms_of("sk-a/b+c=");
        for spelled in [
            r"sk-a\/b+c=",
            r"sk-a/b\u002Bc=",
            r"sk-a/b+c\u003d",
            "sk-a/b%2Bc%3D",
            "sk-a%2Fb%2Bc%3D",
            "sk-a%2fb%2bc%3d",
            "sk%2Da%2Fb%2Bc%3D",
            "sk-a&#x2F;b+c&#x3D;",
            "sk-a/b&#43;c=",
        ] {
            assert!(forms.iter().any(|it| it == spelled), "{spelled}");
        }
    }
}
