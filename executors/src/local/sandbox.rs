//! Which confinement this machine offers, and the command line that starts a shell inside it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use kiroku_schemas::settings::{ExecutorSettings, SandboxChoice};
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use super::{LocalSetup, bubblewrap, toolchains};
use crate::{ExecutorError, script};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sandbox {
    Bubblewrap(PathBuf),
    Landlock {
        abi: u8,
    },
    None,
    /// For stopping and collecting commands where none can be started.
    Unavailable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) arguments: Vec<OsString>,
    /// The first process only supervises, and takes all others with it when it is signalled.
    pub(super) supervised: bool,
    /// The bubblewrap that would give it a network of its own, with nothing but loopback.
    pub(super) isolator: Option<PathBuf>,
}

impl Sandbox {
    /// Tries what the settings ask for. It never falls back on having no sandbox.
    pub async fn detect(
        settings: &ExecutorSettings,
        workspace: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, ExecutorError> {
        let bubblewrap = async {
            let program =
                toolchains::find_program("bwrap", variables, &writable(workspace, settings));
            let program = program.ok_or("bubblewrap (`bwrap`) is not installed")?;
            bubblewrap::probe(&program).await.map(|()| Self::Bubblewrap(program))
        };
        #[cfg(target_os = "linux")]
        let landlock =
            || super::landlock::probe(settings.landlock_abi).map(|abi| Self::Landlock { abi });
        #[cfg(not(target_os = "linux"))]
        let landlock = || Err("Landlock needs Linux".to_owned());
        match settings.sandbox {
            SandboxChoice::None => Ok(Self::None),
            SandboxChoice::Bubblewrap => bubblewrap.await,
            SandboxChoice::Landlock => landlock(),
            SandboxChoice::Auto => bubblewrap
                .await
                .or_else(|first| landlock().map_err(|second| format!("{first}, and {second}"))),
        }
        .map_err(ExecutorError::NoConfinement)
    }

    pub(super) fn launch(
        &self,
        setup: &LocalSetup,
        policy: &Policy,
    ) -> Result<Launch, ExecutorError> {
        let mut arguments = match self {
            Self::Bubblewrap(program) => {
                bubblewrap::arguments(program, policy, setup.settings.network)
                    .map_err(ExecutorError::at(&setup.private_temp()))?
            }
            #[cfg(target_os = "linux")]
            Self::Landlock { abi } => {
                super::landlock::arguments(*abi, policy, setup.settings.network)
                    .map_err(ExecutorError::at(&setup.workspace))?
            }
            #[cfg(not(target_os = "linux"))]
            Self::Landlock { .. } => {
                return Err(ExecutorError::NoConfinement("Landlock needs Linux".to_owned()));
            }
            Self::None => vec![],
            Self::Unavailable => {
                return Err(ExecutorError::NoConfinement("none was set up".to_owned()));
            }
        };
        arguments.extend([shell(), "-c", script::BOOTSTRAP, "sh"].map(OsString::from));
        Ok(Launch {
            arguments,
            supervised: matches!(self, Self::Bubblewrap(_)),
            isolator: match self {
                Self::Bubblewrap(program) if !setup.settings.network => Some(program.clone()),
                _ => None,
            },
        })
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bubblewrap(_) => f.write_str("bubblewrap"),
            Self::Landlock { abi } => write!(f, "Landlock (ABI {abi}) with seccomp"),
            Self::None | Self::Unavailable => f.write_str("no sandbox"),
        }
    }
}

pub(super) fn shell() -> &'static str {
    let bash = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    bash.unwrap_or("/bin/sh")
}

/// The user's folders that commands can change.
pub(super) fn writable<'a>(workspace: &'a Path, settings: &'a ExecutorSettings) -> Vec<&'a Path> {
    settings.write.iter().map(PathBuf::as_path).chain([workspace]).collect()
}
