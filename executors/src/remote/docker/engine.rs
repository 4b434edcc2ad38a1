//! The connection to a Docker engine, as `DOCKER_HOST` and its companions describe it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::SystemInfo;
use bollard::query_parameters::WaitContainerOptions;
use bollard::{API_DEFAULT_VERSION as VERSION, Docker};
use futures::StreamExt as _;
use kiroku_schemas::text::root_cause;
use openssh::ForwardType;

use super::super::ssh::Master;
use super::super::transport::Plan;
use crate::{ExecutorError, Setup};

const SOCKET: &str = "/var/run/docker.sock";
const TIMEOUT_SECONDS: u64 = 120;

pub(super) struct Engine {
    pub(super) client: Docker,
    pub(super) info: SystemInfo,
    host: String,
    tunnel: Option<Master>,
}

impl Engine {
    pub(super) async fn connect(plan: &Plan) -> Result<Self, ExecutorError> {
        let host = host_of(&plan.setup);
        let unreachable = |error: &dyn std::error::Error| unreachable(&host, error);
        let mut tunnel = None;
        let client = match host.split_once("://") {
            Some(("unix", path)) => Docker::connect_with_unix(path, TIMEOUT_SECONDS, VERSION),
            Some(("ssh", target)) => {
                let (login, path) = target.split_at(target.find('/').unwrap_or(target.len()));
                let master =
                    tunnel.insert(Master::connect(plan, &format!("ssh://{login}"), None).await?);
                let (near, far) =
                    (master.folder.join("docker"), if path.len() > 1 { path } else { SOCKET });
                let forward =
                    master.session.request_port_forward(ForwardType::Local, &*near, Path::new(far));
                forward.await.map_err(|error| unreachable(&error))?;
                Docker::connect_with_unix(&near.to_string_lossy(), TIMEOUT_SECONDS, VERSION)
            }
            Some((scheme @ ("tcp" | "http" | "https"), _)) => {
                if scheme == "https" || plan.setup.variable("DOCKER_TLS_VERIFY").is_some() {
                    let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"]
                        .map(|file| certificates(&plan.setup).join(file));
                    Docker::connect_with_ssl(&host, &key, &cert, &ca, TIMEOUT_SECONDS, VERSION)
                } else {
                    Docker::connect_with_http(&host, TIMEOUT_SECONDS, VERSION)
                }
            }
            _ => {
                let why = format!(
                    "DOCKER_HOST is `{host}`; it must start with unix://, tcp:// or ssh://"
                );
                return Err(ExecutorError::Setup(why));
            }
        };
        let greet = async {
            let client = client?.negotiate_version().await?;
            Ok::<_, Error>((client.info().await?, client))
        };
        let (info, client) = greet.await.map_err(|error| unreachable(&error))?;
        Ok(Self { client, info, host, tunnel })
    }

    pub(super) fn is_connected(&self) -> bool {
        self.tunnel.as_ref().is_none_or(Master::is_alive)
    }

    /// Waits for a container that is being removed to be gone.
    pub(super) async fn wait_until_removed(&self, name: &str) -> Result<(), ExecutorError> {
        let options = WaitContainerOptions { condition: "removed".to_owned() };
        let mut wait = self.client.wait_container(name, Some(options));
        let gone = tokio::time::timeout(Duration::from_secs(TIMEOUT_SECONDS), wait.next()).await;
        gone.map(drop).map_err(|error| unreachable(&self.host, &error))
    }

    pub(super) fn fault(&self, action: &str, error: &Error) -> ExecutorError {
        match error {
            // A conflict is with another process's work on the same container, and passes.
            Error::DockerResponseServerError { status_code: 409 | 503, message } => {
                ExecutorError::Unreachable(format!("Docker cannot {action}: {message}"))
            }
            Error::DockerResponseServerError { message, .. }
            | Error::DockerStreamError { error: message } => {
                let way_out = if message.contains("bind source path does not exist") {
                    "; if the engine is on another machine, set `workdir`, which mounts nothing"
                } else {
                    ""
                };
                ExecutorError::Setup(format!("Docker cannot {action}: {}{way_out}", message.trim()))
            }
            _ => unreachable(&self.host, error),
        }
    }
}

fn unreachable(host: &str, error: &dyn std::error::Error) -> ExecutorError {
    ExecutorError::Unreachable(format!(
        "the Docker engine at {host} cannot be reached ({}); check that it runs and that you may use it, or set DOCKER_HOST",
        root_cause(error)
    ))
}

fn host_of(setup: &Setup) -> String {
    setup.variable("DOCKER_HOST").map(str::to_owned).unwrap_or_else(|| {
        let rootless =
            setup.variable("XDG_RUNTIME_DIR").map(|it| Path::new(it).join("docker.sock"));
        let desktop = setup.user_home().map(|home| home.join(".docker/run/docker.sock"));
        let podman = [setup.variable("XDG_RUNTIME_DIR"), Some("/run")]
            .map(|it| Some(Path::new(it?).join("podman/podman.sock")));
        let mut sockets =
            [Some(SOCKET.into()), rootless, desktop].into_iter().chain(podman).flatten();
        format!("unix://{}", sockets.find(|it| it.exists()).unwrap_or(SOCKET.into()).display())
    })
}

fn certificates(setup: &Setup) -> PathBuf {
    let usual = || setup.user_home().unwrap_or(Path::new("/")).join(".docker");
    setup.variable("DOCKER_CERT_PATH").map_or_else(usual, PathBuf::from)
}
