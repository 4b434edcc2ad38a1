//! Recognises a call that a model has written out in its reply, in place of making it. Such text is never run.

use std::sync::LazyLock;

use regex::Regex;

use super::Registry;

/// The forms in which chat templates spell a call. Each captures a tool's name, and the last an argument's too.
const FORMS: [&str; 3] = [
    r#"["'](?:name|tool)["']\s*:\s*["']([[:word:]-]+)["']\s*,\s*["'](?:arguments|args|parameters|input)["']"#,
    r#"(?:<tool_call>\s*|<function=|<invoke name="|\[TOOL_CALLS\]\s*)([[:word:]-]+)"#,
    r#"([[:word:]-]+)(?:\(|\s*\{)[\s{"']*([[:word:]]+)["']?\s*[=:]"#,
];

impl Registry {
    pub fn finds_call_in(&self, text: &str) -> bool {
        static PATTERNS: LazyLock<Vec<Regex>> =
            LazyLock::new(|| FORMS.into_iter().flat_map(Regex::new).collect());
        let is_call = |found: regex::Captures<'_>| {
            let Some(entry) = found.get(1).and_then(|it| self.entries.get(it.as_str())) else {
                return false;
            };
            let takes =
                |it: &str| entry.schema.offered.pointer(&format!("/properties/{it}")).is_some();
            found.get(2).is_none_or(|argument| takes(argument.as_str()))
        };
        // Most answers are spared the cost of compiling them.
        text.contains(['{', '<', '[', '='])
            && PATTERNS.iter().any(|it| it.captures_iter(text).any(is_call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_talk_of_tools_and_from_other_code() {
        let registry = Registry::built_in(&Default::default(), &Default::default());
        let calls = [
            "<tool_call>\n{\"name\": \"terminal\", \"arguments\": {\"command\": \"ls\"}}",
            "```json\n{'name': 'read_file', 'parameters': {'path': 'a'}}\n```",
            "<function=terminal>\n<parameter=command>ls</parameter>",
            "<invoke name=\"write_file\">",
            "[TOOL_CALLS]terminal[ARGS]{}",
            "I will run terminal(command=\"ls\") now.",
            "read_file {\"path\": \"a\"}",
            "patch({path: 'a'})",
        ];
        let others = [
            "I ran it in the terminal (twice), with read_file.",
            "{\"name\": \"get_weather\", \"arguments\": {}}",
            "{\"name\": \"memory\", \"size\": 4}",
            "process(data=rows)",
            "```sh\nls\n```",
        ];
        assert_eq!(calls.map(|text| registry.finds_call_in(text)), [true; 8]);
        assert_eq!(others.map(|text| registry.finds_call_in(text)), [false; 5]);
    }
}
