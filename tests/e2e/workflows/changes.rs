//! Retrying with another file, or from a step.

use super::*;

fn write(world: &World, pay: &str, inner: &str, last: &str) {
    world.write(
        "flow.yaml",
        format!(
            "steps:
  pay: {{ shell: echo pay >> log{pay} }}
  parts: {{ needs: pay, workflow: inner.yaml }}
  last: {{ needs: parts, shell: echo last >> log; {last} }}"
        ),
    );
    world.write("inner.yaml", format!("steps: {{ a: {{ shell: echo a >> log }}, b: {{ needs: a, shell: echo {inner} >> log }} }}"));
}

#[test]
fn steps_that_have_not_changed_stand() {
    let world = without_model("");
    write(&world, "", "b", "false");
    world.kiroku(&RUN).exits(1);
    let retry = |flags: &[&str]| {
        world.write("log", "");
        world.json(&[&["workflow", "retry", "last"], flags].concat());
        lines(&world, "log").join(" ")
    };
    write(&world, ", retries: 3", "b", "true");
    assert_eq!(retry(&["--file", "flow.yaml"]), "last");
    write(&world, "", "mended", "true");
    assert_eq!(retry(&["--file", "flow.yaml"]), "mended last");
    assert_eq!(retry(&["--from", "parts"]), "a mended last");
    assert_has(
        &world.kiroku(&["workflow", "retry", "last", "--from", "part"]).exits(2).stderr,
        &["`parts`"],
    );
    world.audit();
}
