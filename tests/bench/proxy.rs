//! A large download through the sandbox's proxy, beside the same with the whole network granted.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;

use serde_json::json;

use crate::gauges::{median, scratch};
use crate::kiroku::Home;
use crate::model::Model;

const MIB: usize = 2048;
const TRIALS: usize = 7;
const KEY: &str = "the-key-of-this-benchmark";

/// Answers every request with zeros, as fast as it can.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let piece = vec![0; 1 << 20];
        for mut client in listener.incoming().flatten() {
            if BufReader::new(&client).lines().map_while(Result::ok).any(|it| it.is_empty()) {
                write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", MIB << 20).unwrap();
                (0..MIB).for_each(|_| client.write_all(&piece).unwrap());
            }
        }
    });
    address
}

pub(crate) async fn measure(model: &Model) {
    let (state, workspace, host) = (scratch(), scratch(), serve());
    std::fs::write(state.path().join(".env"), format!("BENCH_KEY={KEY}")).unwrap();
    let settings = format!(
        "models.script = {{ api = 'scripted', script = 'script.json' }}
         executors.direct.network = true
         executors.listed.network = ['{host}']
         executors.keyed.credentials = ['key']
         credentials.key = {{ env = 'BENCH_KEY', hosts = ['{host}'] }}"
    );
    let (home, mut direct) = (Home::new(state.path(), model, &settings), None);
    for (name, executor, option) in [
        ("direct", "direct", ""),
        ("plain HTTP through the proxy", "listed", ""),
        ("through a tunnel, as TLS goes", "listed", "--proxytunnel"),
        ("with a credential, and so searched for the key", "keyed", ""),
    ] {
        let command = format!(
            "curl -fsS {option} -o /dev/null -w '%{{speed_download}}\\n' http://{host}/ >> {executor}{option}"
        );
        let download = json!({ "call": [{ "name": "terminal", "args": { "command": command } }] });
        std::fs::write(
            home.path.join("script.json"),
            json!([download, { "say": "done" }]).to_string(),
        )
        .unwrap();
        let folder = workspace.path().to_str().unwrap();
        for _ in 0..TRIALS {
            home.kiroku(&[
                "run",
                "go",
                "--model",
                "script",
                "--executor",
                executor,
                "--workspace",
                folder,
            ])
            .await;
        }
        let speeds =
            std::fs::read_to_string(workspace.path().join(format!("{executor}{option}"))).unwrap();
        let speed = median(speeds.lines().map(|it| it.parse::<f64>().unwrap()));
        println!(
            "  {name}: {:.0} MB/s, {:.2} of direct",
            speed / 1e6,
            speed / *direct.get_or_insert(speed)
        );
    }
}
