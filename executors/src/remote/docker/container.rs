//! What a run's container is made with.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, Mount, MountTmpfsOptions, MountType,
};

use super::super::remote_script::Script;
use super::super::transport::{CONTAINER_STATE, Plan};
use super::engine::Engine;
use crate::blocking_io;
use crate::local::mounts::{self, Source};
use crate::{ExecutorError, Setup};

const DEFAULT_MEMORY_MIB: u32 = 4096;
const DEFAULT_CPUS: f64 = 2.0;
const DEFAULT_PROCESSES: u32 = 1024;

/// What the engine adds to an image, beside mount points.
pub(super) const OWN_FILES: [&str; 3] =
    [CONTAINER_STATE, "/sbin/docker-init", "/usr/sbin/docker-init"];

pub(super) fn describe(plan: &Plan, engine: &Engine) -> Result<ContainerCreateBody, ExecutorError> {
    let (setup, info) = (&plan.setup, &engine.info);
    let settings = &setup.settings;
    let (mounts, user) = if settings.works_here() {
        let mounts =
            blocking_io(|| mounts::of_container(setup))?.into_iter().map(translate).collect();
        let is_rootless = info.security_options.iter().flatten().any(|it| it.contains("rootless"));
        // There, root in the container is the user outside.
        (mounts, Some(if is_rootless { "0:0".to_owned() } else { owner(setup)? }))
    } else {
        (vec![], None)
    };

    // An engine refuses more CPUs than it has, and any limit on them that it cannot keep.
    let most_cpus =
        info.ncpu.and_then(|count| u32::try_from(count).ok()).map_or(f64::MAX, f64::from);
    let cpus = settings.cpus.or((info.cpu_cfs_quota != Some(false)).then_some(DEFAULT_CPUS));
    let memory = i64::from(settings.memory_mib.map_or(DEFAULT_MEMORY_MIB, u32::from)) << 20;
    let words = |words: &[&str]| Some(words.iter().map(|word| (*word).to_owned()).collect());
    let host_config = HostConfig {
        mounts: Some(mounts),
        tmpfs: Some(HashMap::from([(CONTAINER_STATE.to_owned(), "mode=1777".to_owned())])),
        network_mode: (!settings.has_direct_network()).then(|| "none".to_owned()),
        cap_drop: words(&["ALL"]),
        security_opt: words(&["no-new-privileges"]),
        memory: Some(memory),
        memory_swap: Some(memory),
        nano_cpus: cpus.map(|cpus| (cpus.min(most_cpus) * 1e9) as i64),
        pids_limit: Some(settings.processes.map_or(DEFAULT_PROCESSES, u32::from).into()),
        init: Some(true),
        // With the janitor as its main process, this reaps it with no Kiroku running.
        auto_remove: Some(true),
        ..HostConfig::default()
    };
    Ok(ContainerCreateBody {
        image: settings.image.clone(),
        entrypoint: words(&["sh", "-c"]),
        cmd: Some(vec![Script::janitor(CONTAINER_STATE, plan.idle_seconds()).text()]),
        healthcheck: Some(HealthConfig { test: words(&["NONE"]), ..HealthConfig::default() }),
        working_dir: Some("/".to_owned()),
        user,
        labels: Some(plan.labels().into()),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    })
}

/// Whose the files in the workspace are to be: this user's, or for root those of its owner.
fn owner(setup: &Setup) -> Result<String, ExecutorError> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    if !user.is_root() {
        return Ok(format!("{}:{}", user.as_raw(), group.as_raw()));
    }
    let workspace = setup.workspace.metadata().map_err(ExecutorError::at(&setup.workspace))?;
    for private in [setup.private_temp(), setup.container_home()] {
        std::os::unix::fs::lchown(&private, Some(workspace.uid()), Some(workspace.gid()))
            .map_err(ExecutorError::at(&private))?;
    }
    Ok(format!("{}:{}", workspace.uid(), workspace.gid()))
}

fn translate(mounts::Mount { target, source }: mounts::Mount) -> Mount {
    let text = |path: &Path| Some(path.to_string_lossy().into_owned());
    let mount = Mount { target: text(&target), typ: Some(MountType::BIND), ..Mount::default() };
    match source {
        Source::Writable(source) => Mount { source: text(&source), ..mount },
        Source::Readable(source) => Mount { source: text(&source), read_only: Some(true), ..mount },
        Source::Cover => {
            let closed = MountTmpfsOptions { mode: Some(0o555), ..MountTmpfsOptions::default() };
            Mount { typ: Some(MountType::TMPFS), tmpfs_options: Some(closed), ..mount }
        }
    }
}
