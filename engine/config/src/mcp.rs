//! What types cannot say of `[mcp]`.

use kiroku_schemas::settings::McpSettings;

use crate::{Home, SettingsError};

const MAX_NAME_BYTES: usize = 32;

/// Makes its folder absolute. An error comes with the key that it is about.
pub(crate) fn check(
    name: &str,
    server: &mut McpSettings,
    home: &Home,
) -> Result<(), (&'static str, SettingsError)> {
    let fault = |key, message: &str, hint: &str| Err((key, SettingsError::new(message, hint)));
    if name != tidy_name(name) || name.is_empty() {
        return fault(
            "",
            "this is not a name for an MCP server",
            "use up to 32 ASCII letters, digits, `-` and `_`, with no `__` and no `_` at the end",
        );
    }
    let misplaced = match (&server.command, &server.url) {
        (Some(_), None) => (!server.headers.is_empty()).then_some(("command", "headers")),
        (None, Some(_)) if !server.args.is_empty() => Some(("url", "args")),
        (None, Some(_)) => (!server.env.templates().is_empty()).then_some(("url", "env")),
        _ => {
            let hint = "add command = \"program\" or url = \"https://…\", and not both";
            return fault(
                "url",
                &format!("the MCP server `{name}` needs a `command` or a `url`"),
                hint,
            );
        }
    };
    if let Some((kind, key)) = misplaced {
        return fault(key, &format!("a server with a `{kind}` takes no `{key}`"), "remove it");
    }
    server.command = server
        .command
        .as_deref()
        .map(|it| home.expand(it.as_ref()).map_or(it.to_owned(), |it| it.display().to_string()));
    server.cwd.iter_mut().try_for_each(|it| home.settle(it)).map_err(|error| ("cwd", error))
}

/// As a part of tools' names, where `__` ends it.
pub fn tidy_name(name: &str) -> String {
    let words = name
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '-')
        .filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("_");
    kiroku_schemas::text::head(&joined, MAX_NAME_BYTES).trim_end_matches('_').to_owned()
}
