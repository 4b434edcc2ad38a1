//! A large download through the sandbox's proxy, beside the same with the whole network granted.

use std::io::{BufRead as _, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use serde_json::json;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::gauges::{median, scratch};
use crate::kiroku::Home;
use crate::model::Model;

const MIB: usize = 2048;
const TRIALS: usize = 7;
const KEY: &str = "the-key-of-this-benchmark";

/// As an archive looks to the search for a key.
fn send_noise(mut client: impl Read + Write) {
    if BufReader::new(&mut client).lines().map_while(Result::ok).any(|it| it.is_empty()) {
        let mut piece = vec![0; 1 << 20];
        fastrand::Rng::with_seed(1).fill(&mut piece);
        write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", MIB << 20).unwrap();
        (0..MIB).for_each(|_| client.write_all(&piece).unwrap());
        client.flush().unwrap();
    }
}

/// Answers every request as fast as it can.
fn serve(tls: Option<Arc<ServerConfig>>) -> String {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            match tls.clone().map(|it| ServerConnection::new(it).unwrap()) {
                Some(tls) => send_noise(StreamOwned::new(tls, client)),
                None => send_noise(client),
            }
        }
    });
    address
}

pub(crate) async fn measure(model: &Model) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.2".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    download(model, "https", &serve(Some(tls.into())), &identity.cert.pem()).await;
    download(model, "http", &serve(None), "").await;
}

async fn download(model: &Model, scheme: &str, host: &str, certificate: &str) {
    let (state, workspace) = (scratch(), scratch());
    let trusted = state.path().join("host.pem");
    std::fs::write(&trusted, certificate).unwrap();
    let variables = format!("BENCH_KEY={KEY}\nNODE_EXTRA_CA_CERTS={}", trusted.display());
    std::fs::write(state.path().join(".env"), variables).unwrap();
    let settings = format!(
        "models.script = {{ api = 'scripted', script = 'script.json' }}
         executors.direct.network = true
         executors.listed.network = ['{host}']
         executors.keyed.credentials = ['key']
         credentials.key = {{ env = 'BENCH_KEY', hosts = ['{host}'] }}"
    );
    let (home, mut direct) = (Home::new(state.path(), model, &settings), None);
    for (name, executor) in [
        ("direct", "direct"),
        ("through the proxy", "listed"),
        ("with a credential, and so searched for the key", "keyed"),
    ] {
        let command = format!(
            "curl -fsSk -o /dev/null -w '%{{speed_download}}\\n' {scheme}://{host}/ >> {executor}"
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
        let speeds = std::fs::read_to_string(workspace.path().join(executor)).unwrap();
        let speed = median(speeds.lines().map(|it| it.parse::<f64>().unwrap()));
        println!(
            "  {scheme}, {name}: {:.0} MB/s, {:.2} of direct",
            speed / 1e6,
            speed / *direct.get_or_insert(speed)
        );
    }
}
