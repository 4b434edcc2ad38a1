//! The home's `.env`. Values are taken literally, since keys may hold a `$`, and an error never
//! quotes its line, which may hold a key. The usual crates do both.

use std::collections::BTreeMap;

use kiroku_schemas::model::VariableName;

use super::SettingsError;

pub(crate) fn parse(text: &str) -> Result<BTreeMap<String, String>, SettingsError> {
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let malformed = || {
        SettingsError::new(
            "this is not `NAME=value`",
            "write one variable a line, and close any quotes",
        )
    };
    lines
        .map(|(number, line)| assignment(line).ok_or_else(|| malformed().on_line(Some(number))))
        .collect()
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let value = match value.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), quoted)) => {
            let (value, rest) = quoted.split_once(quote)?;
            (rest.is_empty() || rest.trim_start().starts_with('#')).then_some(value)?
        }
        _ => value.split(" #").next()?.trim(),
    };
    VariableName::is_valid(name.trim()).then(|| (name.trim().to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_people_write_them() {
        let parsed =
            parse("# keys\n\nA=a$b#c\nexport B = \"b # c\" # why\nC='é\"'\nD=d # why\nE=\n")
                .unwrap();
        assert_eq!(parsed.values().collect::<Vec<_>>(), ["a$b#c", "b # c", "é\"", "d", ""]);
    }

    #[test]
    fn a_bad_line_is_placed_and_not_quoted() {
        for line in ["sk-secret", "KEY=\"sk-secret", "MY KEY=sk-secret", "KEY='sk-'secret"] {
            let error = parse(&format!("A=1\n{line}")).unwrap_err();
            assert!(error.line == Some(2) && !error.to_string().contains("secret"), "{line}");
        }
    }
}
