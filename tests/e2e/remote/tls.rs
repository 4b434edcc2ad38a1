//! The server's own TLS, with certificates that OpenSSL has made as the manual says.

use super::*;

fn make_certificate(world: &World, name: &str) {
    let manual = include_str!("../../../docs/server.md");
    let command = manual
        .split("```sh\n")
        .find(|it| it.starts_with("openssl"))
        .unwrap()
        .split("\nkiroku")
        .next()
        .unwrap();
    let script =
        format!("{} && cp cert.pem {name}", command.replace("kiroku.example.com", "localhost"));
    Process::start(world.command("sh").args(["-c", &script])).wait().exits(0);
}

#[test]
fn the_server_speaks_tls_and_takes_a_renewed_certificate() {
    let world = world();
    make_certificate(&world, "first.pem");
    let serve = |flags: &[&str]| Process::start(world.serve_command("127.0.0.1:0").args(flags));
    assert_has(
        &serve(&["--tls-cert", "cert.pem"]).wait().exits(2).stderr,
        &["both a certificate and its key"],
    );
    assert_has(
        &serve(&["--tls-cert", "key.pem", "--tls-key", "cert.pem"]).wait().exits(2).stderr,
        &["key.pem cannot be used as the certificate"],
    );
    let server = Server::once_listening(serve(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]));
    let url = server.url.replace("127.0.0.1", "localhost");
    let run = |url: &str, trusted: Option<&str>| {
        let mut laptop = laptop(url, TOKEN);
        trusted.inspect(|name| {
            laptop.set("SSL_CERT_FILE", world.workspace.join(name).to_str().unwrap())
        });
        laptop.kiroku(&["run", "hello"])
    };
    assert_eq!(run(&url, Some("first.pem")).exits(0).stdout, "heard hello.\n");
    assert_has(&run(&url, None).exits(1).stderr, &["certificate", "SSL_CERT_FILE"]);
    assert_has(&run(&url.replace("https", "http"), None).exits(1).stderr, &["with https://"]);
    assert_has(&run(&format!("{url}/v1"), None).exits(2).stderr, &["ends in /v1"]);

    make_certificate(&world, "second.pem");
    run(&url, Some("second.pem")).exits(0);
    run(&url, Some("first.pem")).exits(1);
}
