//! Scripts that call tools.

use serde_json::{Value, json};

use crate::support::*;

mod two_hundred_calls {
    crate::support::on_each_executor!(take_one_step_and_wait_for_an_approval: bubblewrap Bubblewrap, landlock Landlock,
        #[ignore = "long; `tests/run --full` has it"] ssh Ssh, #[ignore = "long; `tests/run --full` has it"] modal Modal,
        #[ignore = "long; `tests/run --full` has it"] daytona Daytona);
}

fn script(code: &str) -> Reply {
    call("execute_code", json!({ "code": code }))
}

fn take_one_step_and_wait_for_an_approval(on: On) {
    let code = "
from hermes_tools import read_file, terminal, write_file
total = 0
for n in range(99):
    write_file(f'{n}.txt', f'{n}\\n')
    total += int(read_file(f'{n}.txt')['content'].split('|')[1])
    if n == 50:
        asked = terminal('echo approved; exit 3')
print(total, asked['output'], asked['exit_code'], read_file('none')['error'][:6])";
    let world = on.scripted(vec![script(code)]);
    world.configure("approvals.ask = ['echo*']");
    world.kiroku(&["run", "go"]).exits(3);
    assert_has(&world.kiroku(&["approvals"]).stdout, &["echo approved"]);
    world.kiroku(&["approve", "last"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(world.provider.results(), ["4851 approved 3 Error:\n[exit status 0]"]);
    assert_eq!(world.provider.count(), 2);
    let audit = world.json(&["audit", "--kind", "tool.dispatched", "--limit", "1000"]);
    assert_eq!(audit.as_array().unwrap().len(), 201);
    world.audit();
}

#[test]
fn a_crash_repeats_no_call_and_undo_takes_back_all_that_was_written() {
    let code = format!(
        "
from hermes_tools import terminal
open('own', 'a').write('before ')
terminal('echo one >> count')
terminal('echo two >> count; {}')
open('own', 'a').write('between ')
import os; os.system('{}')
terminal('echo three >> count')
open('last', 'w').write('after')",
        gated("inner"),
        gated("outer")
    );
    let calls =
        vec![("execute_code", json!({ "code": code })), ("read_file", json!({ "path": "last" }))];
    let world = World::scripted(vec![Reply::Call(calls)]);
    for (arguments, gate) in [(&["run", "go"][..], "inner"), (&["resume"], "outer")] {
        let process = world.spawn(arguments);
        world.wait_for(&format!("{gate}.reached"));
        process.kill();
        world.write(gate, "");
    }
    world.kiroku(&["resume"]).exits(0);
    assert_eq!([world.read("count"), world.read("own")], ["one\ntwo\nthree\n", "before between "]);
    assert_eq!(world.provider.results(), ["[exit status 0]", "1|after\n"]);
    world.audit();
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!(["count", "own", "last"].map(|it| world.has(it)), [false; 3]);
}

#[test]
fn the_rules_and_the_clock_hold_for_a_script() {
    let refused = "
import hermes_tools as tools
print(tools.terminal('date')['error'], tools.execute_code(code='1')['error'], tools.nothing()['error'], sep='\\n')
print(tools.search_files('needle')['matches'], tools.search_files('none')['matches'], tools.search_files('*.no', 'files')['files'])
print(tools.terminal('sleep 6')['exit_code'])
import os; os.mkdir('sub'); os.chdir('sub'); tools.write_file('at-10:30:00', 'pin\\npin')
found = tools.search_files('pin', limit=1)
print(found['matches'][0]['path'].endswith('sub/at-10:30:00'), found['matches'][0]['line'], found['truncated'])
while True: pass";
    let world =
        World::scripted(vec![call("execute_code", json!({ "code": refused, "timeout": 5 }))]);
    world.configure("approvals.deny = ['date']");
    world.write("hay", "a\nneedle\n");
    let said = [
        "forbids it",
        "cannot start another",
        "unknown tool",
        "'line': 2, 'content': 'needle'}] [] []\n0\n",
    ];
    assert_has(&world.results()[0], &[&said[..], &["True 1 True", "Timed out after 5 s"]].concat());
}

#[test]
fn a_cancel_ends_a_script_that_waits_for_an_approval() {
    let world = World::scripted(vec![script(
        "import hermes_tools\nhermes_tools.terminal('date')\nimport time; time.sleep(600)",
    )]);
    world.configure("approvals.ask = ['date']");
    world.kiroku(&["run", "go"]).exits(3);
    assert!(!world.running("hermes_tools.py").is_empty());
    world.kiroku(&["cancel", "last"]).exits(0);
    assert_eq!(world.running("hermes_tools.py"), [""; 0]);
    let outcomes = world.events("last").into_iter().filter(|it| it["kind"] == "tool.finished");
    let outcomes: Vec<Value> = outcomes.map(|it| it["facts"]["outcome"].clone()).collect();
    assert_eq!(outcomes, ["cancelled", "cancelled"]);
}
