//! The sandbox of an MCP server or a plugin.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kiroku_schemas::CallId;
use kiroku_schemas::settings::CredentialSettings;

use super::launch::Launch;
use super::policy::{Access, Policy};
use super::{LocalSetup, Sandbox, bubblewrap, environment};
use crate::blocking_io;
use crate::{ExecutorError, Setup};

#[derive(Clone, Debug, PartialEq)]
pub struct Confinement {
    /// Its workspace is a folder that is the program's own.
    pub setup: Setup,
    pub credentials: BTreeMap<String, CredentialSettings>,
    /// It is confined as a command is. Otherwise only Kiroku's own files are kept from it.
    pub is_strict: bool,
}

impl Confinement {
    /// `own` are paths that the program is made of, and `granted` the variables that it is given.
    pub(super) async fn launch(
        &self,
        own: Vec<PathBuf>,
        granted: BTreeMap<String, String>,
    ) -> Result<Launch, ExecutorError> {
        let Self { setup, credentials, is_strict } = self.clone();
        let mut setup = setup.with_credentials(&credentials)?;
        let sandbox = Sandbox::detect(&setup.settings, &setup.workspace, &setup.variables).await?;
        if !is_strict {
            return blocking_io(|| around_kirokus_files(&setup, &sandbox, &own, granted));
        }
        setup.settings.read.extend(own.iter().cloned());
        setup.granted_paths.extend(own.iter().cloned());
        let setup = LocalSetup::new(setup, sandbox)?;
        blocking_io(|| {
            let policy = Policy::new(&setup);
            let mut all = granted;
            all.extend(environment::prepare_folders(&setup, &policy)?);
            // Several may be running at once, each with its own certificates.
            let call = CallId(fastrand::u16(..).into());
            setup.sandbox.launch(&setup, &policy, call, all)
        })
    }
}

fn around_kirokus_files(
    setup: &Setup,
    sandbox: &Sandbox,
    own: &[PathBuf],
    environment: BTreeMap<String, String>,
) -> Result<Launch, ExecutorError> {
    let (mut policy, home) = (Policy::default(), &setup.kiroku_home);
    policy.insert("/".into(), Access::Write);
    let workspaces = home.join("workspaces");
    std::fs::create_dir_all(&workspaces).map_err(ExecutorError::at(&workspaces))?;
    // A program may have been installed in the home, and the runs' files are what it works on.
    let in_home = |path: &Path| {
        let mut names = path.strip_prefix(home).ok()?.iter();
        let top = home.join(names.next()?);
        Some(if top.ends_with("plugins") { top.join(names.next()?) } else { top })
    };
    for path in own.iter().filter_map(|it| in_home(&it.canonicalize().ok()?)).chain([workspaces]) {
        policy.insert(path, Access::Write);
    }
    for path in setup.own_files.iter().chain([home]).filter_map(|it| it.canonicalize().ok()) {
        policy.insert(path, Access::Hidden);
    }
    let mut launch = Launch::plain(environment);
    launch.supervised = matches!(sandbox, Sandbox::Bubblewrap(_));
    launch.arguments = match sandbox {
        Sandbox::Bubblewrap(program) => bubblewrap::around_the_hidden(program, &policy),
        #[cfg(target_os = "linux")]
        Sandbox::Landlock { abi } => super::landlock::arguments(*abi, &policy, None),
        _ => return Err(ExecutorError::NoConfinement("none was set up".to_owned())),
    }
    .map_err(ExecutorError::at(home))?;
    Ok(launch)
}
