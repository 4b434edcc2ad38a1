//! A container for each run.

mod container;
mod engine;
mod pull;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerStateStatusEnum as Status, ContainerSummaryStateEnum, ExecConfig};
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use futures::StreamExt as _;
use tokio::io::AsyncWriteExt as _;
use tokio::sync::Mutex;

use self::engine::Engine;
use super::transport::{
    BOOTSTRAP, CONTAINER_STATE, Found, Layout, Plan, ScriptOutput, Tell, Transport,
};
use crate::ExecutorError;

const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

#[derive(Default)]
pub(super) struct Docker {
    engine: Mutex<Option<Arc<Engine>>>,
    /// Runs that all lack the image wait for one pull.
    pulling: Mutex<()>,
}

fn status_of<T>(outcome: &Result<T, Error>) -> Option<u16> {
    match outcome {
        Err(Error::DockerResponseServerError { status_code, .. }) => Some(*status_code),
        _ => None,
    }
}

impl Docker {
    async fn engine(&self, plan: &Plan) -> Result<Arc<Engine>, ExecutorError> {
        let mut known = self.engine.lock().await;
        match known.as_ref().filter(|engine| engine.is_connected()) {
            Some(engine) => Ok(engine.clone()),
            None => Ok(known.insert(Arc::new(Engine::connect(plan).await?)).clone()),
        }
    }

    async fn create(
        &self,
        engine: &Engine,
        plan: &Plan,
        tell: Tell<'_>,
    ) -> Result<(), ExecutorError> {
        let body = container::describe(plan, engine)?;
        let options =
            CreateContainerOptions { name: Some(plan.name.0.clone()), ..Default::default() };
        let create = || engine.client.create_container(Some(options.clone()), body.clone());
        let mut created = create().await;
        if status_of(&created) == Some(NOT_FOUND) {
            let _alone = self.pulling.lock().await;
            pull::ensure(engine, body.image.as_deref().unwrap_or_default(), tell).await?;
            created = create().await;
        }
        created.map(drop).map_err(|error| engine.fault("make a container", &error))
    }
}

#[async_trait]
impl Transport for Docker {
    fn layout(&self, plan: &Plan) -> Layout {
        if plan.setup.settings.works_here() {
            return plan.mounted_layout();
        }
        let (state, temp) = (CONTAINER_STATE.to_owned(), "/tmp".to_owned());
        Layout { state, temp, ..plan.far_layout(String::new()) }
    }

    async fn provide(
        &self,
        plan: &Plan,
        known: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        let (engine, name) = (self.engine(plan).await?, &plan.name.0);
        let found = engine.client.inspect_container(name, None).await;
        let status = match found {
            Err(_) if status_of(&found) == Some(NOT_FOUND) => None,
            Err(error) => return Err(engine.fault("look at a container", &error)),
            Ok(container) => container.state.and_then(|state| state.status),
        };
        let started = match status {
            Some(Status::RUNNING) => Ok(()),
            Some(Status::PAUSED) => engine.client.unpause_container(name).await,
            Some(Status::CREATED) => engine.client.start_container(name, None).await,
            _ => {
                // It may have ended, and the run may have one from before its settings changed.
                for old in
                    status.map(|_| name.as_str()).into_iter().chain(known.filter(|old| old != name))
                {
                    self.remove(plan, old).await?;
                }
                self.create(&engine, plan, tell).await?;
                engine.client.start_container(name, None).await
            }
        };
        if let Err(error) = started {
            let _ = self.remove(plan, name).await;
            return Err(engine.fault("start a container", &error));
        }
        Ok(name.clone())
    }

    async fn exchange(
        &self,
        plan: &Plan,
        name: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        let engine = self.engine(plan).await?;
        let exec = ExecConfig {
            cmd: Some(["sh", "-c", BOOTSTRAP].map(str::to_owned).into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let exec = engine.client.create_exec(name, exec).await;
        // The container may be ending, in which case the next try finds it gone.
        let lost = |error: Error| {
            ExecutorError::Unreachable(engine.fault("run a command", &error).to_string())
        };
        match status_of(&exec) {
            Some(CONFLICT) if engine.client.unpause_container(name).await.is_ok() => {
                return self.exchange(plan, name, input).await;
            }
            Some(NOT_FOUND | CONFLICT) => return Err(ExecutorError::Gone),
            _ => {}
        }
        let started =
            engine.client.start_exec(&exec.map_err(lost)?.id, None).await.map_err(lost)?;
        let mut heard = ScriptOutput::default();
        if let StartExecResults::Attached { mut output, input: mut stdin } = started {
            let send = async { stdin.write_all(input).await.and(stdin.shutdown().await) };
            let listen = async {
                while let Some(Ok(piece)) = output.next().await.filter(|_| !heard.is_too_long()) {
                    match piece {
                        LogOutput::StdOut { message } => heard.output.extend_from_slice(&message),
                        other => heard.errors.extend_from_slice(other.as_ref()),
                    }
                }
            };
            // The script may end without reading all of its input.
            tokio::select! {
                () = listen => {}
                () = async { _ = send.await; std::future::pending().await } => {}
            }
        }
        Ok(heard)
    }

    async fn holds_nothing(&self, plan: &Plan, name: &str) -> bool {
        let Ok(engine) = self.engine(plan).await else { return false };
        let (changes, container) = tokio::join!(
            engine.client.container_changes(name),
            engine.client.inspect_container(name, None)
        );
        let (Ok(changes), Ok(container)) = (changes, container) else { return false };
        let mounts = container.mounts.unwrap_or_default();
        let targets = mounts.iter().filter_map(|mount| mount.destination.as_deref());
        // Docker itself adds these, and the folders that lead to them.
        let added: Vec<&str> = targets.chain(container::OWN_FILES).collect();
        let is_added = |path: &str| added.iter().any(|added| Path::new(added).starts_with(path));
        let has_volume = mounts.iter().any(|mount| mount.name.is_some());
        plan.setup.settings.works_here()
            && !has_volume
            && changes.unwrap_or_default().iter().all(|change| is_added(&change.path))
    }

    async fn remove(&self, plan: &Plan, name: &str) -> Result<(), ExecutorError> {
        let engine = self.engine(plan).await?;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = engine.client.remove_container(name, Some(options)).await;
        match status_of(&removed) {
            // The engine is removing it already.
            Some(CONFLICT) => engine.wait_until_removed(name).await,
            Some(NOT_FOUND) => Ok(()),
            _ => removed.map_err(|error| engine.fault("remove a container", &error)),
        }
    }

    async fn list_sandboxes(&self, plan: &Plan) -> Result<Vec<Found>, ExecutorError> {
        let engine = self.engine(plan).await?;
        let [(installation, ours), _] = plan.labels();
        let labels = vec![format!("{installation}={ours}")];
        let filters = Some(HashMap::from([("label".to_owned(), labels)]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = engine.client.list_containers(Some(options)).await;
        let listed = listed.map_err(|error| engine.fault("list containers", &error))?.into_iter();
        Ok(listed
            .filter_map(|it| {
                let run = it.labels?.get("kiroku.run")?.parse().ok()?;
                let is_running = it.state == Some(ContainerSummaryStateEnum::RUNNING);
                Some(Found { run, handle: it.id?, is_running })
            })
            .collect())
    }
}
