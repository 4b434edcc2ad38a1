//! Runs a model's `api_key_command`. Like a plugin it is the user's own program, outside any sandbox.

use std::time::Duration;

use kiroku_config::{Config, MIN_SUSPECT_CHARS, names_variable};
use kiroku_executors::local::Program;
use kiroku_schemas::NodeId;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::tail;
use tokio::io::{AsyncRead, AsyncReadExt as _};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MAX_COMPLAINT_BYTES: usize = 1000;

/// Of one model's keys. Each makes masking slower, and the older ones have long expired.
const MASKED_KEYS: usize = 64;

/// The key, which is masked from now on, or else what the command did instead.
pub(super) async fn run_key_command(
    config: &Config,
    model: &str,
    command: &str,
    limit: Duration,
) -> Result<String, String> {
    let masker = config.masker();
    let granted = config
        .variables()
        .iter()
        .filter(|(name, value)| names_variable(command, name) || !masker.finds_secret(value));
    let program = Program {
        confinement: None,
        node: NodeId(crate::clock::new_id()),
        command: ["/bin/sh", "-c", command].map(str::to_owned).into(),
        environment: granted.map(|(name, value)| (name.clone(), value.clone())).collect(),
        // Not the workspace, where a run could have put a script of its own.
        folder: config.home.root().to_owned(),
        input: Some(String::new()),
    };
    let late = |_| format!("has not finished in {} s", limit.as_secs());
    let (status, output, errors) =
        tokio::time::timeout(limit, run(program)).await.map_err(late)??;

    let (name, key) = (format!("models.{model}.api_key_command"), output.trim());
    if status != 0 {
        // What it has printed may be a key all the same.
        let printed = Masker::new(
            key.split_whitespace()
                .filter(|it| it.len() >= MIN_SUSPECT_CHARS)
                .map(|it| (name.as_str(), it)),
        );
        let both = printed.and_then(|it| it.joined(&masker)).map_err(|it| it.to_string())?;
        let said = both.mask(&errors);
        return Err(format!(
            "has ended with status {status}: {}",
            tail(said.trim(), MAX_COMPLAINT_BYTES)
        ));
    } else if key.is_empty() {
        return Err("has printed nothing".to_owned());
    } else if !key.chars().all(|it| it.is_ascii_graphic()) {
        return Err("has printed more than a key; it must print one word of ASCII".to_owned());
    }
    config
        .add_secret(&name, key, MASKED_KEYS)
        .map_err(|why| format!("has printed a key that cannot be masked: {why}"))?;
    Ok(key.to_owned())
}

/// Its status, output and errors. Dropping the future ends it, and all that it has started.
async fn run(program: Program) -> Result<(i32, String, String), String> {
    let mut child = program.start().await.map_err(failed)?;
    let _lifeline = child.stdin.take();
    let (output, errors) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    Ok((child.wait().await.map_err(failed)?.code().unwrap_or(-1), output, errors))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let mut bytes = vec![];
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut bytes).await.map_err(failed)?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_BYTES {
        return Err(format!("has printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn failed(error: std::io::Error) -> String {
    format!("could not be run: {error}")
}
