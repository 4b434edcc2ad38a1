//! Runs shell text as under `set -e -o pipefail`, but for SIGPIPE: a command whose reader has seen
//! enough, as `head` or `grep -q` has, has not failed.

use tree_sitter::Node;

use super::syntax::{children, parse};
use crate::text::with_insertions;

/// An old `sh` has no `pipefail`.
const OPTIONS: &str = "(set -o pipefail) 2>/dev/null && set -o pipefail; set -e; ";

/// Each stage of a pipeline has a shell of its own, so these traps end with it. `xargs` reports any signal as 125,
/// and `read -t 0` succeeds on a pipe whose reader has gone.
const BEFORE_WRITER: &str = "{ trap 'exit 0' PIPE; \
    trap 'case $? in 141) exit 0;; 125) ! read -t 0 <&1 2>/dev/null || exit 0;; esac' EXIT; ";
const AFTER_WRITER: &str = "; }";

/// Every command stays on its line.
pub fn strictly(text: &str) -> String {
    let tree = parse(text).ok().filter(|it| !it.root_node().has_error());
    let (mut waiting, mut insertions) =
        (Vec::from_iter(tree.iter().map(|it| it.root_node())), vec![]);
    while let Some(node) = waiting.pop() {
        let inner = children(node);
        for pair in inner.windows(2).filter(|_| node.kind() == "pipeline") {
            if let [writer, pipe] = pair
                && matches!(pipe.kind(), "|" | "|&")
                && let start = last_stage(*writer).start_byte()
                // The traps would change what it reads.
                && !text.get(start..writer.end_byte()).is_some_and(|it| it.contains("$?"))
            {
                insertions.extend([(start, BEFORE_WRITER), (writer.end_byte(), AFTER_WRITER)]);
            }
        }
        waiting.extend(inner);
    }
    OPTIONS.to_owned() + &with_insertions(text, insertions)
}

/// The grammar puts all of `a && b 2>&1` before a pipe, of which only `b` belongs to it.
fn last_stage(mut node: Node<'_>) -> Node<'_> {
    loop {
        let inner = match node.kind() {
            "redirected_statement" => node.child_by_field_name("body"),
            "list" | "pipeline" | "negated_command" => children(node).pop(),
            _ => None,
        };
        match inner {
            Some(inner) => node = inner,
            None => return node,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_ends_it_and_a_reader_that_has_had_enough_is_none() {
        let cases = [
            ("false\necho on", "", 1),
            ("cat /missing | wc -c; echo on", "0\n", 1),
            ("echo a | (exit 3) | cat; echo on", "", 3),
            ("seq 3 | while read -r n; do false; echo $n; done | cat", "", 1),
            ("echo y | xargs yes | head -1; echo on", "y\non\n", 0),
            ("(exit 125) | cat; echo on", "", 125),
            ("yes | head -1; echo on", "y\non\n", 0),
            ("yes | cat 2>&1 | head -1 && echo on", "y\non\n", 0),
            ("while :; do echo y; done | head -1", "y\n", 0),
            ("x=\"$(yes | head -1)\"; echo $x `yes | head -1`", "y y\n", 0),
            ("if yes | grep -q y; then echo found; fi", "found\n", 0),
            ("! yes | grep -q y || echo found", "found\n", 0),
            ("cd /usr && yes 2>&1 \\\n | head -1; pwd", "y\n/usr\n", 0),
            ("cat <<EOF | tr a b\na | c\nEOF", "b | c\n", 0),
            ("cat /missing | cat || echo $? | cat", "1\n", 0),
            ("case b in a | b) echo 'a | b';; esac", "a | b\n", 0),
        ];
        for (text, printed, status) in cases {
            let ended =
                std::process::Command::new("bash").args(["-c", &strictly(text)]).output().unwrap();
            let output = String::from_utf8_lossy(&ended.stdout);
            assert_eq!(
                (output.trim_start(), ended.status.code()),
                (printed, Some(status)),
                "{text}"
            );
        }
    }
}
