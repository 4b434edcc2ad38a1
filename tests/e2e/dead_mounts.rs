//! A workspace on a mount that never answers holds up only its own runs.

use std::io::Write as _;
use std::net::TcpStream;

use serde_json::json;

use crate::queue::obedient;
use crate::support::*;

/// Of each kind, and more than the server has threads for tasks.
const STUCK: usize = 3;

/// Nobody reads what the kernel asks of this file system.
const MOUNT: &str =
    "exec 9<>/dev/fuse && mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead dead";

fn waiting_threads(server: &Server) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.pid().as_raw_pid()));
    let places =
        threads.unwrap().flatten().flat_map(|it| std::fs::read_to_string(it.path().join("wchan")));
    places.filter(|it| it.starts_with("fuse")).count()
}

#[test]
fn other_runs_go_on() {
    let mut world = obedient();
    world.set("TOKIO_WORKER_THREADS", "2");
    let folders: Vec<_> =
        (0..2 * STUCK).map(|it| world.workspace.join(format!("dead/{it}"))).collect();
    folders.iter().try_for_each(std::fs::create_dir_all).unwrap();
    let (queued, posted) = folders.split_at(STUCK);
    for folder in queued {
        world.kiroku(&["submit", "--workspace", folder.to_str().unwrap(), "true"]).exits(0);
    }
    let unshare = |script: &str| {
        let mut command = world.command("unshare");
        let script = format!("{MOUNT} && {script}");
        Process::start(
            command.env("KIROKU_TOKEN", TOKEN).args(["-Urm", "sh", "-c", &script, BINARY]),
        )
    };
    if unshare("true").wait().code != Some(0) {
        return skip("a dead mount, for lack of FUSE or of user namespaces");
    }
    let server = Server::once_listening(unshare(r#"exec "$0" serve --listen 127.0.0.1:0"#));
    let post = |folder| {
        let body = json!({ "prompt": "true", "workspace": folder }).to_string();
        let address = server.url.trim_start_matches("http://");
        let mut connection = TcpStream::connect(address).unwrap();
        let head = format!(
            "Host: {address}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}",
            body.len()
        );
        write!(connection, "POST /v1/runs HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
        connection
    };
    let _unanswered: Vec<_> = posted.iter().map(post).collect();
    wait_until("all of them wait for the mount", || waiting_threads(&server) >= 2 * STUCK);

    let run = server.wait(&server.submit(json!({ "prompt": "echo fine" })));
    assert_has(run["answer"].as_str().unwrap(), &["fine"]);
}
