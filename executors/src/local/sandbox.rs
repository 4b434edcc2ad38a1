//! Which confinement this machine offers, and the command line that starts a shell inside it.

use std::collections::BTreeMap;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kiroku_schemas::CallId;
use kiroku_schemas::settings::{ExecutorSettings, SandboxChoice};

use super::launch::Launch;
use super::policy::Policy;
use super::{LocalSetup, bubblewrap, toolchains};
use crate::ExecutorError;
use crate::blocking_io;
use crate::proxy::{self, Rules};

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

impl Sandbox {
    /// Tries what the settings ask for. It never falls back on having no sandbox.
    pub async fn detect(
        settings: &ExecutorSettings,
        workspace: &Path,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, ExecutorError> {
        let bubblewrap = async {
            let program = blocking_io(|| {
                toolchains::find_program("bwrap", variables, &writable(workspace, settings))
            });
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

    /// All but the program's own words, which are to follow.
    pub(super) fn launch(
        &self,
        setup: &LocalSetup,
        policy: &Policy,
        call: CallId,
        environment: BTreeMap<String, String>,
    ) -> Result<Launch, ExecutorError> {
        let (network, mut launch) =
            (setup.settings.has_direct_network(), Launch::plain(environment));
        launch.arguments = match self {
            Self::Bubblewrap(program) => {
                let rules = setup.has_proxy().then(|| Rules::of(setup, call));
                let certificates =
                    rules.as_ref().filter(|it| it.allows_any()).map(Rules::certificates);
                if let Some(rules) = rules {
                    launch.environment.extend(proxy::variables(&rules, bubblewrap::CERTIFICATES));
                    launch.own_environment = proxy::own_variables(setup);
                    launch.isolation = Some((program.clone(), rules));
                }
                launch.supervised = true;
                bubblewrap::arguments(program, policy, network, certificates.as_deref())
                    .map_err(ExecutorError::at(&setup.private_temp()))?
            }
            #[cfg(target_os = "linux")]
            Self::Landlock { abi } => super::landlock::arguments(*abi, policy, Some(network))
                .map_err(ExecutorError::at(&setup.workspace))?,
            #[cfg(not(target_os = "linux"))]
            Self::Landlock { .. } => {
                return Err(ExecutorError::NoConfinement("Landlock needs Linux".to_owned()));
            }
            Self::None => vec![],
            Self::Unavailable => {
                return Err(ExecutorError::NoConfinement("none was set up".to_owned()));
            }
        };
        Ok(launch)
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
    static BASH: LazyLock<Option<&str>> = LazyLock::new(|| {
        ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists())
    });
    BASH.unwrap_or("/bin/sh")
}

/// The user's folders that commands can change.
pub(super) fn writable<'a>(workspace: &'a Path, settings: &'a ExecutorSettings) -> Vec<&'a Path> {
    settings.write.iter().map(PathBuf::as_path).chain([workspace]).collect()
}
