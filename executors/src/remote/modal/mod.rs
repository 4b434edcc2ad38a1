//! A Modal sandbox for each run. Modal has no Rust SDK and no public protocol, so this goes through
//! its Python one.

mod bridge;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine as _;
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::{Serialize, Serializer};
use tokio::sync::Mutex;

use self::bridge::{Answer, Bridge};
use super::remote_script::Script;
use super::transport::{BOOTSTRAP, Layout, Plan, ScriptOutput, Tell, Transport};
use crate::ExecutorError;

const DEFAULT_APP: &str = "kiroku";

#[derive(Default)]
pub(super) struct Modal {
    bridge: Mutex<Option<Arc<Bridge>>>,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Request<'a> {
    Provide {
        app: &'a str,
        name: &'a str,
        tags: BTreeMap<String, String>,
        image: Option<&'a str>,
        entrypoint: [&'a str; 3],
        /// The least and the most, which are the same.
        cpus: Option<[f64; 2]>,
        memory_mib: Option<[u32; 2]>,
        network: bool,
        /// The only names and ranges of addresses that it may reach.
        allowed: Option<(Vec<String>, Vec<String>)>,
    },
    Exchange {
        sandbox: &'a str,
        command: [&'a str; 3],
        #[serde(serialize_with = "in_base64")]
        input: &'a [u8],
    },
    Remove {
        sandbox: &'a str,
    },
}

impl Modal {
    async fn ask(&self, plan: &Plan, request: Request<'_>) -> Result<Answer, ExecutorError> {
        let mut known = self.bridge.lock().await;
        let bridge = match known.as_ref().filter(|bridge| bridge.is_alive()) {
            Some(bridge) => bridge.clone(),
            None => known.insert(Arc::new(Bridge::start(plan)?)).clone(),
        };
        drop(known);
        bridge.ask(&request).await
    }
}

#[async_trait]
impl Transport for Modal {
    fn layout(&self, plan: &Plan) -> Layout {
        plan.far_layout("workspace".to_owned())
    }

    async fn provide(
        &self,
        plan: &Plan,
        _: Option<&str>,
        _: Tell<'_>,
    ) -> Result<String, ExecutorError> {
        let (settings, state) = (&plan.setup.settings, self.layout(plan).state);
        // Modal's own idle timer does not see a command that has been detached.
        let mut prelude = Script::default();
        prelude.push("cd \"${HOME:-/}\" && ").call("mkdir -p", [&state]);
        let janitor = prelude.text() + &Script::janitor(&state, plan.idle_seconds()).text();
        let request = Request::Provide {
            app: settings.app.as_deref().unwrap_or(DEFAULT_APP),
            name: &plan.name.0,
            tags: plan.labels().into(),
            image: settings.image.as_deref(),
            entrypoint: ["sh", "-c", &janitor],
            cpus: settings.cpus.map(|cpus| [cpus; 2]),
            memory_mib: settings.memory_mib.map(|size| [size.get(); 2]),
            network: settings.network.is_open() || settings.needs_list(),
            allowed: plan.allowed_hosts()?,
        };
        Ok(self.ask(plan, request).await?.sandbox)
    }

    async fn exchange(
        &self,
        plan: &Plan,
        sandbox: &str,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        let request = Request::Exchange { sandbox, command: ["sh", "-c", BOOTSTRAP], input };
        let Answer { output, errors, .. } = self.ask(plan, request).await?;
        let [output, errors] = [output, errors].map(|text| BASE64.decode(text).unwrap_or_default());
        Ok(ScriptOutput { output, errors })
    }

    async fn remove(&self, plan: &Plan, sandbox: &str) -> Result<(), ExecutorError> {
        match self.ask(plan, Request::Remove { sandbox }).await {
            Ok(_) | Err(ExecutorError::Gone) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Straight into the line, since an input can be a whole file.
fn in_base64<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&Base64Display::new(bytes, &BASE64))
}
