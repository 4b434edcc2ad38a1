//! Which values count as secrets. No child process gets one unasked, whatever is decided here;
//! this is about masking those that turn up anyway, in a file or a prompt.

use std::collections::BTreeMap;
use std::path::Path;

use kiroku_schemas::masker::{MIN_SECRET_CHARS, Masker, PLACEHOLDER};
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::{McpSettings, Settings};
use kiroku_schemas::variables::variables_in;

use crate::SettingsError;
use crate::credentials::header_texts;

const TELLING_WORDS: [&str; 13] = [
    "APIKEY",
    "AUTHORIZATION",
    "CREDENTIALS",
    "KEY",
    "PASS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PAT",
    "PW",
    "PWD",
    "SECRET",
    "TOKEN",
];

/// In a header's name they tell of a secret too.
const HEADER_WORDS: [&str; 2] = ["AUTH", "COOKIE"];

/// Words in the name of an ordinary setting.
#[rustfmt::skip]
const HARMLESS_WORDS: &[&str] = &[
    "BRANCH", "BUCKET", "CHANNEL", "DIR", "DOMAIN", "EDITOR", "EMAIL", "ENV", "ENVIRONMENT", "FILE", "FOLDER",
    "FORMAT", "HOST", "HOSTNAME", "LANG", "LANGUAGE", "LC", "LEVEL", "LOCALE", "LOG", "MODE", "MODEL", "NAME",
    "NAMESPACE", "ORG", "PATH", "PROFILE", "PROJECT", "REGION", "REPO", "REPOSITORY", "TIMEZONE", "TZ", "USER",
    "USERNAME", "VERSION", "ZONE",
];

/// What people give as the key of a server that needs none.
#[rustfmt::skip]
const NO_KEYS: &[&str] = &[
    "123", "abc", "any", "anything", "dummy", "empty", "foo", "key", "lm-studio", "local", "n/a", "na",
    "no", "no-key", "none", "not-needed", "null", "ollama", "test", "unused", "vllm", "xxx",
];

/// A shorter value turns up in ordinary text too often to be masked on suspicion alone.
pub const MIN_SUSPECT_CHARS: usize = 12;
/// The same for one that was handed to Kiroku under a name such as `PASSWORD`.
const MIN_ENTRUSTED_CHARS: usize = 6;

pub(crate) fn masker(
    settings: &Settings,
    variables: &BTreeMap<String, String>,
    dotenv: &BTreeMap<String, String>,
) -> Result<Masker, SettingsError> {
    let keys = settings.models.values().filter_map(|model| model.api_key_env.as_ref());
    let keys = keys.chain(settings.executors.values().filter_map(|it| it.api_key_env.as_ref()));
    let declared: Vec<&str> = keys
        .chain(&settings.web.api_key_env)
        .chain(&settings.secrets)
        .chain(settings.credentials.values().map(|it| &it.env))
        .chain(settings.mcp.values().filter_map(|it| it.oauth.client_secret_env.as_ref()))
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
        !text.contains("${") && (has_telling_name(name) || has_word(name, &HEADER_WORDS))
    });
    let pasted = pasted.map(|(name, text)| (*name, text.strip_prefix("Bearer ").unwrap_or(text)));

    // A value in `.env` stays a secret when the environment overrides it.
    let all = variables.iter().chain(dotenv).map(|(name, value)| (name.as_str(), value.as_str()));
    let mut secrets = vec![];
    for (name, value) in all.map(|(name, value)| (name, value.trim())) {
        let (length, is_telling) = (value.chars().count(), has_telling_name(name));
        let is_entrusted = dotenv.contains_key(name) || granted.contains(&name);
        let is_listed = settings.secrets.iter().any(|it| it.as_str() == name);
        let is_stand_in = length == 1 || NO_KEYS.contains(&value.to_lowercase().as_str());
        let is_secret = match declared.contains(&name) {
            _ if value.is_empty() || (is_stand_in && !is_listed) => false,
            true if length < MIN_SECRET_CHARS || format!("{PLACEHOLDER}{name}").contains(value) => {
                return Err(SettingsError::new(
                    format!(
                        "{name} is named as a secret, but is too short or too common a word to be masked"
                    ),
                    format!(
                        "give it a longer value, of {MIN_SECRET_CHARS} characters at least; or, if it is no secret, do not name it in the settings"
                    ),
                ));
            }
            true => true,
            _ if value.starts_with('/') && Path::new(value).exists() => false,
            _ if length < MIN_SUSPECT_CHARS => {
                is_telling && is_entrusted && may_be_a_password(value)
            }
            _ => {
                is_telling
                    || (is_entrusted && !has_word(name, HARMLESS_WORDS) && looks_like_key(value))
                    || (is_entrusted && has_password(value))
            }
        };
        secrets.extend(is_secret.then_some((name, value)));
    }
    let own = variables.get(crate::DATABASE_URL).map(|url| (crate::DATABASE_URL, url));
    let texts = own
        .into_iter()
        .chain(dotenv.iter().map(|(name, value)| (name.as_str(), value)))
        .chain(templates.iter().map(|(name, text)| (*name, text)));
    let urls: Vec<_> =
        texts.filter_map(|(name, text)| Some((name, url::Url::parse(text).ok()?))).collect();
    let passwords = urls.iter().filter_map(|(name, url)| Some((*name, url.password()?)));
    let passwords: Vec<_> = passwords
        .filter(|(_, password)| !password.starts_with('$'))
        .map(|(name, password)| (name, as_in_url(password)))
        .collect();
    let passwords = passwords.iter().map(|(name, password)| (*name, password.as_str()));
    let pasted =
        pasted.filter(|(_, text)| text.len() >= MIN_SUSPECT_CHARS || may_be_a_password(text));
    Masker::new(secrets.into_iter().chain(passwords).chain(pasted)).map_err(too_long)
}

/// Those in a project's own `.env`, where most values are ordinary settings that the agent has to read.
pub fn project_secrets(text: &str) -> Vec<(String, String)> {
    let secret = |(name, value): (String, String)| {
        let is_random = |piece: &str| {
            piece.len() >= 20
                && piece.contains(char::is_numeric)
                && piece.contains(char::is_alphabetic)
        };
        let is_plain = has_word(&name, &["PUBLIC", "PUBLISHABLE"])
            || value.starts_with(['$', '/'])
            || value.starts_with("./");
        match url::Url::parse(&value).ok().and_then(|url| url.password().map(as_in_url)) {
            Some(password) => (!password.contains('$')).then_some((name, password)),
            None if is_plain => None,
            None => {
                let has_token = value.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random);
                ((has_telling_name(&name) && is_distinct(&value)) || has_token)
                    .then_some((name, value))
            }
        }
    };
    // A key that is commented out is often still live.
    let comments = text.lines().filter(|line| line.trim_start().starts_with('#'));
    let texts = comments.map(|line| line.trim_start_matches(['#', ' ', '\t'])).chain([text]);
    texts.flat_map(crate::dotenv::entries).filter_map(|it| secret(it.variable?)).collect()
}

/// Whether it names such a file, or has a line like one's.
pub fn may_show_project_secret(text: &str) -> bool {
    let names_a_file = text.match_indices(".env").any(|(at, _)| {
        !text.get(at..).is_some_and(|rest| rest.starts_with(".environ"))
            && !text.get(..at).is_some_and(|before| before.ends_with("process"))
    });
    let sets_one = |(at, _): (usize, &str)| {
        text.get(..at).is_some_and(|name| TELLING_WORDS.iter().any(|word| name.ends_with(word)))
    };
    names_a_file || text.match_indices('=').any(sets_one)
}

/// One that could be an ordinary word is masked only where it stands in a URL.
fn as_in_url(password: &str) -> String {
    if is_distinct(password) { password.to_owned() } else { format!(":{password}@") }
}

/// Whether ordinary text is unlikely to have it.
fn is_distinct(value: &str) -> bool {
    let is_one_word = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    value.len() >= MIN_SUSPECT_CHARS || (!is_one_word && may_be_a_password(value))
}

fn may_be_a_password(short: &str) -> bool {
    short.len() >= MIN_ENTRUSTED_CHARS && !PLACEHOLDER.contains(short) && !NO_KEYS.contains(&short)
}

fn has_password(value: &str) -> bool {
    url::Url::parse(value).is_ok_and(|url| url.password().is_some())
}

pub(crate) fn too_long(error: impl std::fmt::Display) -> SettingsError {
    SettingsError::new(format!("secrets cannot be masked: {error}"), "unset the very long ones")
}

/// Each text of an MCP server's settings that may name a variable, with its own name if it has one.
fn templates(server: &McpSettings) -> impl Iterator<Item = (&str, String)> {
    let env = server.env.templates().into_iter().map(|(name, text)| (name.as_str(), text));
    let headers = server.headers.iter().map(|(name, text)| (name.as_str(), text.clone()));
    env.chain(headers).chain(server.url.iter().chain(&server.args).map(|text| ("", text.clone())))
}

/// Also where words run together, as in `PGPASSWORD` and `privateKey`.
fn has_telling_name(name: &str) -> bool {
    let capitals = name.to_uppercase();
    let ends_so = TELLING_WORDS.iter().any(|word| word.len() > 4 && capitals.ends_with(word));
    name != "PWD" && (has_word(name, &TELLING_WORDS) || ends_so || name.ends_with("Key"))
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(|it: char| !it.is_alphabetic())
        .any(|word| words.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

fn looks_like_key(value: &str) -> bool {
    let is_plain_url = value.contains("://") && !value.contains('@');
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_zone = || value.contains('/') && jiff::tz::TimeZone::get(value).is_ok();
    let is_address = || {
        let ending = value.split_once('@').and_then(|(_, domain)| domain.rsplit_once('.'));
        !value.contains(':')
            && ending.is_some_and(|(_, it)| it.chars().all(|it| it.is_ascii_lowercase()))
    };
    !(is_plain_url || is_path || value.contains(char::is_whitespace) || is_zone() || is_address())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_whatever_their_name_and_ordinary_values_are_not() {
        let settings = "secrets = ['DECLARED', 'PIN']\nmodels.l.api_key_env = 'LOCAL_KEY'\nmodels.m.api_key_env = 'ODD'\nexecutors.local.env = ['GRANTED', 'AWS_REGION']";
        let cases = [
            ("DECLARED", false, "a phrase with spaces", true),
            ("ODD", false, "value-of-the-odd-one", true),
            ("GRANTED", false, "value-that-is-granted", true),
            ("GITHUB_TOKEN", false, "value-of-a-token", true),
            ("ANYTHING", true, "value-in-dotenv", true),
            ("DATABASE", true, "postgres://me:pw@host/db", true),
            ("PIN", false, "4821", true),
            ("DB_PASSWORD", true, "hunter2", true),
            ("LOCAL_KEY", false, "ollama", false),
            ("USE_TOKEN", true, "true", false),
            ("TZ", true, "Europe/Amsterdam", false),
            ("OFFICE", true, "America/New_York", false),
            ("NOTIFY", true, "team@example.org", false),
            ("AWS_PROFILE", true, "production-admin", false),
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

    #[test]
    fn a_projects_secrets_are_found_under_any_spelling_and_in_comments() {
        let names =
            ["PGPASSWORD", "MYSQL_PWD", "DB_PW", "jwtSecret", "privateKey", "KEY2", "# OLD_TOKEN"];
        let others = ["MAX_TOKENS", "MONKEY", "PUBLIC_KEY", "# NOTE"];
        let text = names.iter().chain(&others).map(|name| format!("{name}=made-up-value\n"));
        let mut found: Vec<_> =
            project_secrets(&text.collect::<String>()).into_iter().map(|it| it.0).collect();
        found.rotate_left(1);
        assert_eq!(found, names.map(|it| it.trim_start_matches("# ")));
    }

    #[test]
    fn a_named_secret_that_cannot_be_masked_is_refused() {
        for value in ["42", "secret"] {
            let (settings, variables) =
                (toml::from_str("secrets = ['PIN']").unwrap(), [("PIN".into(), value.into())]);
            let refusal = masker(&settings, &variables.into(), &BTreeMap::new()).err().unwrap();
            assert!(refusal.to_string().contains("PIN is named as a secret"));
        }
    }
}
