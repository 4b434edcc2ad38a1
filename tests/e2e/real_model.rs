//! llama.cpp's server with a small real model. It proves the wire format, and says nothing about
//! how well an agent works. `tests/run --full` sets it up.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use crate::support::*;

fn is_healthy(port: u16) -> std::io::Result<bool> {
    let (mut connection, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    connection.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
    connection.read_to_string(&mut answer)?;
    Ok(answer.contains(" 200 "))
}

#[test]
#[ignore = "needs the downloads of `tests/run --full`"]
fn a_real_model_makes_a_real_tool_call_and_answers_from_its_result_on_each_api() {
    let tools = PathBuf::from(std::env::var_os("KIROKU_TEST_TOOLS").unwrap());
    let world = World::scripted(vec![]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = world.command(tools.join("llama/bin/llama-server").to_str().unwrap());
    server.arg("-m").arg(tools.join("smol.gguf")).args([
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "-c",
        "8192",
    ]);
    server.args([
        "--no-webui",
        "--jinja",
        "--chat-template-file",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_model/template.jinja"),
    ]);
    let server = Process::start(&mut server);
    wait_until("llama.cpp has loaded the model", || is_healthy(port).unwrap_or(false));

    let listed = format!("base_url = 'http://127.0.0.1:{port}/v1', id = 'smol.gguf'");
    world.configure(&format!("models.smol = {{ {listed}, params = {{ max_tokens = 1 }} }}"));
    world.kiroku(&["run", "Hello", "--model", "smol"]);
    assert_has(&world.kiroku(&["events", "last", "--json"]).stdout, &["\"context_window\":8192"]);

    // The server does not list this id, so the model gets the usual tools.
    world.write("todo.txt", "feed the cat\n");
    for api in Api::ALL {
        let place =
            format!("api = '{}', base_url = 'http://127.0.0.1:{port}/v1', id = 'smol'", api.name());
        world.configure(&format!(
            "models.smol = {{ {place}, params = {{ temperature = 0, max_tokens = 100 }} }}"
        ));
        let run =
            world.json(&["run", "Read the file todo.txt", "--model", "smol", "--max-steps", "3"]);
        let transcript = world.kiroku(&["show", "last"]).stdout;
        writeln!(std::io::stderr(), "{transcript}").unwrap();
        assert_has(&transcript, &["→ read_file todo.txt", "1|feed the cat"]);
        assert_has(run["answer"].as_str().unwrap(), &["feed the cat"]);
        let usage = &run["usage"];
        assert!(
            usage["cached_tokens"].as_u64() > Some(1000) && usage.get("estimated").is_none(),
            "{usage}"
        );
        world.audit();
    }
    server.kill();
}
