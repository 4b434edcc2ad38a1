//! Which values count as secrets. No child process gets one unasked, whatever is decided here;
//! this is about masking those that turn up anyway, in a file or a prompt.

use std::collections::BTreeMap;
use std::path::Path;

use kiroku_schemas::masker::Masker;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{McpSettings, Settings};
use kiroku_tools::mcp::variables_in;

use super::SettingsError;
use super::credentials::header_texts;

const TELLING_WORDS: [&str; 9] = [
    "APIKEY",
    "AUTHORIZATION",
    "CREDENTIALS",
    "KEY",
    "PASSWD",
    "PASSWORD",
    "PAT",
    "SECRET",
    "TOKEN",
];

/// In a header's name they tell of a secret too.
const HEADER_WORDS: [&str; 2] = ["AUTH", "COOKIE"];

/// Words in the name of an ordinary setting.
const HARMLESS_WORDS: [&str; 3] = ["HOST", "MODEL", "REGION"];

pub(super) fn masker(
    settings: &Settings,
    variables: &BTreeMap<String, String>,
    dotenv: &BTreeMap<String, String>,
) -> Result<Masker, SettingsError> {
    let keys = settings.models.values().filter_map(|model| model.api_key_env.as_ref());
    let keys = keys.chain(settings.executors.values().filter_map(|it| it.api_key_env.as_ref()));
    let declared: Vec<&str> = keys
        .chain(&settings.web.api_key_env)
        .chain(&settings.secrets)
        .chain(settings.gateway.variables())
        .map(VariableName::as_str)
        .collect();
    let passed_on = settings
        .executors
        .values()
        .map(|it| &it.env)
        .chain(settings.plugins.values().map(|it| &it.env));
    let mut granted: Vec<&str> = passed_on.flatten().map(VariableName::as_str).collect();
    let of_servers = settings.mcp.values().flat_map(templates);
    let templates: Vec<_> = of_servers.chain(header_texts(settings, variables)).collect();
    granted.extend(templates.iter().flat_map(|(_, text)| variables_in(text)));
    // A key may stand in a server's settings as it is, as when they were pasted from another client's.
    let pasted = templates.iter().filter(|(name, text)| {
        !text.contains("${") && (has_word(name, &TELLING_WORDS) || has_word(name, &HEADER_WORDS))
    });
    let pasted = pasted.map(|(name, text)| (*name, text.strip_prefix("Bearer ").unwrap_or(text)));

    // A value in `.env` stays a secret when the environment overrides it.
    let all = variables.iter().chain(dotenv).map(|(name, value)| (name.as_str(), value.as_str()));
    let secrets = all.filter(|(name, value)| {
        let entrusted = dotenv.contains_key(*name) || granted.contains(name);
        let suspect = has_word(name, &TELLING_WORDS)
            || (entrusted && !has_word(name, &HARMLESS_WORDS) && looks_like_key(value));
        declared.contains(name)
            || (suspect && !(value.starts_with('/') && Path::new(value).exists()))
    });
    let own = variables.get(super::DATABASE_URL).map(|url| (super::DATABASE_URL, url));
    let texts = own.into_iter().chain(templates.iter().map(|(name, text)| (*name, text)));
    let urls: Vec<_> =
        texts.filter_map(|(name, text)| Some((name, url::Url::parse(text).ok()?))).collect();
    let passwords = urls.iter().filter_map(|(name, url)| Some((*name, url.password()?)));
    let passwords = passwords.filter(|(_, password)| !password.starts_with('$'));
    Masker::new(secrets.chain(passwords).chain(pasted)).map_err(too_long)
}

pub(super) fn too_long(error: impl std::fmt::Display) -> SettingsError {
    SettingsError::new(format!("secrets cannot be masked: {error}"), "unset the very long ones")
}

/// Each text of an MCP server's settings that may name a variable, with its own name if it has one.
fn templates(server: &McpSettings) -> impl Iterator<Item = (&str, String)> {
    let env = server.env.templates().into_iter().map(|(name, text)| (name.as_str(), text));
    let headers = server.headers.iter().map(|(name, text)| (name.as_str(), text.clone()));
    env.chain(headers).chain(server.url.iter().chain(&server.args).map(|text| ("", text.clone())))
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(['_', '-']).any(|word| words.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

fn looks_like_key(value: &str) -> bool {
    let is_plain_url = value.contains("://") && !value.contains('@');
    !is_plain_url && !value.starts_with('/') && !value.contains(char::is_whitespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_whatever_their_name_and_ordinary_values_are_not() {
        let settings = "secrets = ['DECLARED']\nmodels.m.api_key_env = 'ODD'\nexecutors.local.env = ['GRANTED', 'AWS_REGION']";
        let cases = [
            ("DECLARED", false, "a phrase with spaces", true),
            ("ODD", false, "value-of-the-odd-one", true),
            ("GRANTED", false, "value-that-is-granted", true),
            ("GITHUB_TOKEN", false, "value-of-a-token", true),
            ("ANYTHING", true, "value-in-dotenv", true),
            ("DATABASE", true, "postgres://me:pw@host/db", true),
            ("AWS_REGION", false, "ap-southeast-2", false),
            ("KIROKU_MODEL", true, "openai/some-model", false),
            ("OPENAI_BASE_URL", true, "http://127.0.0.1:8080/v1", false),
            ("KEYBOARD_LAYOUT", false, "colemak-wide-angle", false),
            ("SOME_KEY_FILE", false, env!("CARGO_MANIFEST_DIR"), false),
        ];
        let pairs = |dotenv| {
            cases
                .iter()
                .filter(move |case| case.1 == dotenv)
                .map(|case| (case.0.into(), case.2.into()))
                .collect()
        };
        let masker =
            masker(&toml::from_str(settings).unwrap(), &pairs(false), &pairs(true)).unwrap();
        for (name, _, value, is_secret) in cases {
            assert_eq!(masker.finds_secret(value), is_secret, "{name}");
        }
    }
}
