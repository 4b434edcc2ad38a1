//! What the model is told when a command runs into the sandbox's walls.

use serde_json::json;

use crate::sandbox::in_each_sandbox;
use crate::support::*;

// A host that is reached over SSH has no walls.
mod a_hint_comes_though_a_pipe_hides_the_status_and_not_for_a_files_words {
    crate::support::on_each_executor!(
        a_hint_comes_though_a_pipe_hides_the_status_and_not_for_a_files_words:
        bubblewrap Bubblewrap, landlock Landlock, docker Docker, modal Modal, daytona Daytona,
        #[ignore = "needs tests/run --full"] apptainer Apptainer
    );
}
fn a_hint_comes_though_a_pipe_hides_the_status_and_not_for_a_files_words(on: On) {
    let world = on.scripted(vec![
        sh("busybox wget -qO- http://127.0.0.1:$(cat port)/ 2>&1 | tail -n 1"),
        sh("busybox wget -qO- http://127.0.0.1:$(cat port)/ 2>/dev/null | head"),
        sh("sh install.sh 2>&1 | tail -n 1"),
        sh("cat install.sh | head"),
        sh("grep -r resolution . | sort; false"),
    ]);
    // The port stays ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    world.write("port", socket.local_addr().unwrap().port().to_string());
    world.write("install.sh", "echo 'Temporary failure in name resolution' >&2; exit 1\n");
    let results = world.results();
    for result in &results[..3] {
        assert_has(result, &["[exit status 0]\n[The sandbox has no network"]);
    }
    assert!(results[3].ends_with("exit 1\n[exit status 0]"), "{}", results[3]);
    assert!(results[4].ends_with("exit 1\n[exit status 1]"), "{}", results[4]);
}

#[test]
fn a_file_out_of_reach_gets_its_hint_behind_a_pipe_and_in_the_background() {
    let late = "until [ -e go ]; do sleep 0.05; done; cat ../user/diary | head";
    let replies = vec![
        sh("cat ../user/diary | head"),
        sh("cat log | head"),
        call("terminal", json!({ "command": late, "background": true })),
        sh("touch go"),
        call("process", json!({ "action": "wait" })),
    ];
    in_each_sandbox(replies, |world| {
        world.write("../user/diary", "private");
        world.write("log", "cat: ../user/diary: Permission denied\n");
        let results = world.results();
        for result in [&results[0], &results[4]] {
            assert_has(result, &["[exit status 0]", "executors.local.read"]);
        }
        assert!(results[1].ends_with("denied\n[exit status 0]"), "{}", results[1]);
    });
}
