//! A Daytona sandbox for each run, over its REST API.

mod http;
mod toolbox;
mod wire;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use kiroku_schemas::Digest;
use kiroku_schemas::model::{BaseUrl, VariableName};
use reqwest::{Method, StatusCode};
use serde::de::IgnoredAny;

use self::http::{Endpoint, send};
use self::wire::{
    AccessToken, Granted, Lifecycle, NetworkPolicy, NewSandbox, Renewed, Sandbox, Status,
};
use super::transport::{Layout, Plan, ScriptOutput, Tell, Transport};
use crate::{ExecutorError, Setup};

const DEFAULT_KEY: &str = "DAYTONA_API_KEY";
const DEFAULT_URL: &str = "https://api.daytona.com";

/// From the last time that it was opened.
const DEFAULT_LIFETIME_SECONDS: u32 = 7 * 24 * 60 * 60;
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
const BOOT_POLL: Duration = Duration::from_millis(250);
const MAX_KNOWN_TOOLBOXES: usize = 1000;

pub(super) struct Daytona {
    api: Endpoint,
    toolboxes: Mutex<HashMap<String, Endpoint>>,
}

impl Daytona {
    pub(super) fn new(setup: &Setup) -> Result<Self, ExecutorError> {
        let variable =
            setup.settings.api_key_env.as_ref().map_or(DEFAULT_KEY, VariableName::as_str);
        let key = setup.variable(variable).ok_or_else(|| {
            ExecutorError::Setup(format!(
                "the executor `{}` needs a key, and {variable} is not set; export it, or put it in the home's .env",
                setup.name
            ))
        })?;
        let usual = || {
            BaseUrl::try_from(
                setup.variable("DAYTONA_V2_API_URL").unwrap_or(DEFAULT_URL).to_owned(),
            )
        };
        let root = (setup.settings.api_url.clone().map_or_else(usual, Ok))
            .map_err(|why| ExecutorError::Setup(format!("DAYTONA_V2_API_URL is wrong: {why}")))?;
        Ok(Self {
            api: Endpoint::new(root.endpoint(""), root.is_loopback(), key)?,
            toolboxes: Mutex::default(),
        })
    }

    fn toolboxes(&self) -> MutexGuard<'_, HashMap<String, Endpoint>> {
        self.toolboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn create(&self, plan: &Plan, replaced: Option<&str>) -> Result<String, ExecutorError> {
        let settings = &plan.setup.settings;
        let (allow_domains, allow_cidrs) = plan.allowed_hosts()?.unwrap_or_default();
        let new = NewSandbox {
            labels: plan.labels().into(),
            image: settings.image.as_deref(),
            // One of its cores is two CPUs.
            cores_max: settings.cpus.map(|cpus| cpus.ceil() / 2.0),
            memory_max_mib: settings.memory_mib.map(u32::from),
            persistent: true,
            network_policy: (!settings.network.is_open()).then_some(NetworkPolicy {
                block_all: true,
                allow_domains,
                allow_cidrs,
            }),
            lifecycle_policy: lifecycle(plan),
        };
        // The same request gets the same sandbox, so a crash in the middle of it makes no second one.
        let request = serde_json::to_vec(&(&new, replaced)).unwrap_or_default();
        let key = format!("{}-{:.8}", plan.name, Digest::of(&request));
        let create = self.api.with_body(Method::POST, &["sandboxes"], &new);
        Ok(send::<Sandbox>(create.header("Idempotency-Key", key)).await?.id)
    }

    /// Waits until the sandbox runs, and wakes it if it sleeps. Otherwise gives the reason for its end.
    async fn wake(&self, id: &str) -> Result<Result<Sandbox, Option<String>>, ExecutorError> {
        let started = Instant::now();
        while started.elapsed() < BOOT_TIMEOUT {
            let sandbox: Sandbox =
                match send(self.api.request(Method::GET, &["sandboxes", id], &[])).await {
                    Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) => {
                        return Ok(Err(None));
                    }
                    found => found?,
                };
            let verb = match sandbox.status {
                Status::Running => return Ok(Ok(sandbox)),
                Status::Deleting | Status::Deleted | Status::Failed | Status::Lost => {
                    return Ok(Err(sandbox.error));
                }
                Status::Paused => Some("resume"),
                Status::Stopped => Some("start"),
                Status::Changing => None,
            };
            if let Some(verb) = verb {
                send::<IgnoredAny>(self.api.request(Method::POST, &["sandboxes", id, verb], &[]))
                    .await?;
            }
            tokio::time::sleep(BOOT_POLL).await;
        }
        Err(ExecutorError::Unreachable(format!(
            "the Daytona sandbox {id} has not started in {} s",
            BOOT_TIMEOUT.as_secs()
        )))
    }

    /// With a new token.
    async fn reach_toolbox(&self, id: &str) -> Result<Endpoint, ExecutorError> {
        let sandbox = self.wake(id).await?.map_err(|_| ExecutorError::Gone)?;
        let mint = self.api.with_body(
            Method::POST,
            &["sandboxes", id, "access-token"],
            &serde_json::Map::new(),
        );
        let AccessToken { access_token } = send(mint).await?;
        let toolbox =
            sandbox.toolbox_proxy_url.and_then(|url| self.api.toolbox(&url, id, access_token));
        let toolbox = toolbox.ok_or_else(|| {
            ExecutorError::Unreachable(format!(
                "the Daytona sandbox {id} has no toolbox that can be reached safely"
            ))
        })?;
        let mut known = self.toolboxes();
        if known.len() >= MAX_KNOWN_TOOLBOXES {
            known.clear();
        }
        known.insert(id.to_owned(), toolbox.clone());
        Ok(toolbox)
    }
}

/// A sandbox that is paused keeps its files and processes.
fn lifecycle(plan: &Plan) -> Lifecycle {
    let lifetime = plan.setup.settings.lifetime_seconds.map_or(DEFAULT_LIFETIME_SECONDS, u32::from);
    Lifecycle {
        idle_expiry_seconds: plan.idle_seconds().min(lifetime),
        on_idle_timeout: "pause",
        timeout_seconds: lifetime,
        on_timeout: "delete",
    }
}

/// An organisation's plan may cap the lifetime, and its workspace then goes early.
fn warn_if_cut_short(plan: &Plan, granted: Option<&Granted>, tell: Tell<'_>) {
    let wanted = lifecycle(plan).timeout_seconds;
    if let Some(Granted { timeout_seconds: Some(seconds), timeout_at }) = granted
        && *seconds < i64::from(wanted)
    {
        let when = timeout_at.as_ref().map(|it| format!(", at {it}")).unwrap_or_default();
        tell(format!(
            "Daytona deletes this sandbox and its files after {seconds} s{when}, and not the {wanted} s of `{}`",
            plan.setup.setting("lifetime_seconds")
        ));
    }
}

#[async_trait]
impl Transport for Daytona {
    fn layout(&self, plan: &Plan) -> Layout {
        plan.far_layout("workspace".to_owned())
    }

    async fn provide(
        &self,
        plan: &Plan,
        known: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        if let Some(id) = known
            && self.wake(id).await?.is_ok()
        {
            let renew = self.api.with_body(
                Method::PATCH,
                &["sandboxes", id, "lifecycle-policy"],
                &lifecycle(plan),
            );
            warn_if_cut_short(plan, send::<Renewed>(renew).await?.lifecycle_policy.as_ref(), tell);
            return Ok(id.to_owned());
        }
        let id = self.create(plan, known).await?;
        let woken = self.wake(&id).await?;
        warn_if_cut_short(
            plan,
            woken.as_ref().ok().and_then(|it| it.lifecycle_policy.as_ref()),
            tell,
        );
        if let Err(why) = woken {
            // Otherwise its key would bring the same one back for ever.
            self.remove(plan, &id).await?;
            let why = why.unwrap_or_else(|| "it gives no reason".to_owned());
            return Err(ExecutorError::Setup(format!("Daytona could not start a sandbox: {why}")));
        }
        Ok(id)
    }

    async fn exchange(
        &self,
        _: &Plan,
        id: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        let known = self.toolboxes().get(id).cloned();
        if let Some(toolbox) = known
            && let Ok(process) = toolbox.begin().await
        {
            return toolbox.converse(&process, input).await;
        }
        // Its token may have expired, or the sandbox be asleep or gone.
        let toolbox = self.reach_toolbox(id).await?;
        let process = toolbox.begin().await.map_err(http::Failure::for_now)?;
        toolbox.converse(&process, input).await
    }

    async fn remove(&self, _: &Plan, id: &str) -> Result<(), ExecutorError> {
        self.toolboxes().remove(id);
        match send::<IgnoredAny>(self.api.request(Method::DELETE, &["sandboxes", id], &[])).await {
            Err(failure) if failure.status != Some(StatusCode::NOT_FOUND) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}
