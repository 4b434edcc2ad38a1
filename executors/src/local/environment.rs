//! The variables that commands get, and the private home that makes everyday tools work.

use std::collections::BTreeMap;

use std::io::Write as _;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::policy::Policy;
use super::{LocalSetup, Sandbox, toolchains};
use crate::ExecutorError;
use crate::setup::NETWORK_VARIABLES;
use kiroku_files::nofollow::{Missing, open_folder, open_in, place_link};

#[rustfmt::skip]
const PASSED_ON: &[&str] = &[
    "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "PYENV_VERSION", "RUSTUP_TOOLCHAIN",
    "TZ", "USER",
];

/// Whether this variable of Kiroku's has a bearing on how a sandbox is set up.
pub fn is_for_sandboxes(name: &str) -> bool {
    let others = &["CARGO_HOME", "HOME", "XDG_CONFIG_HOME"];
    [PASSED_ON, toolchains::ROOT_VARIABLES, NETWORK_VARIABLES, others]
        .iter()
        .any(|it| it.contains(&name))
}

/// Makes the private folders, and returns the environment of every command.
pub(super) fn prepare_folders(
    setup: &LocalSetup,
    policy: &Policy,
) -> Result<BTreeMap<String, String>, ExecutorError> {
    let places = setup.places();
    let temp = setup.private_temp().join(super::SCRATCH);
    open_folder(&temp, Missing::Force).map_err(ExecutorError::at(&temp))?;

    let text = |path: &Path| path.to_string_lossy().into_owned();
    let inherit = |name: &str| Some((name.to_owned(), setup.variables.get(name)?.clone()));
    let mut variables = BTreeMap::from([
        ("PATH".to_owned(), "/usr/local/bin:/usr/bin:/bin".to_owned()),
        ("HOME".to_owned(), text(&places.home)),
        ("TMPDIR".to_owned(), text(&places.temp)),
    ]);
    variables
        .extend(PASSED_ON.iter().chain(toolchains::ROOT_VARIABLES).copied().filter_map(inherit));
    if setup.sandbox == Sandbox::None {
        variables.extend(inherit("CARGO_HOME"));
    } else {
        open_folder(&places.home, Missing::Create).map_err(ExecutorError::at(&places.home))?;
        // Commands can do what they like with their home, and that must not keep the next from running.
        let _ = prepare_home(setup, policy, &places.home);
        if setup.variable("PYENV_ROOT").is_some()
            || setup.variable("PATH").is_some_and(|it| it.contains("pyenv/shims"))
        {
            variables.extend(
                quiet_pyenv(&places.home).ok().map(|it| ("PYENV_HOOK_PATH".to_owned(), text(&it))),
            );
        }
    }
    let reaches_crates =
        || "index.crates.io".parse().is_ok_and(|it| setup.settings.network.covers(&it));
    if setup.settings.has_direct_network() {
        let wanted = NETWORK_VARIABLES.iter().copied().filter_map(inherit);
        // A proxy's address may hold a password.
        variables.extend(wanted.filter(|(_, value)| !value.contains('@')));
    } else if let Some(cargo) = toolchains::cargo_home(setup).filter(|_| !reaches_crates()) {
        // No crate can be downloaded, so build from the crates that the user already has.
        variables.insert("CARGO_HOME".to_owned(), text(&cargo));
        variables.insert("CARGO_NET_OFFLINE".to_owned(), "true".to_owned());
    }
    variables
        .extend(setup.command_variables().map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(variables)
}

/// Links in what may be reached of the user's home, so that `~/notes` and `~/.rustup` are found.
fn prepare_home(setup: &LocalSetup, policy: &Policy, home: &Path) -> std::io::Result<()> {
    let in_user_home =
        |path: &'_ Path| Some(path.strip_prefix(setup.user_home()?).ok()?.to_owned());
    // Cargo must be able to fill its own caches once it has the network.
    let is_cache =
        |path: &Path| path == Path::new(".cargo/registry") || path == Path::new(".cargo/git");
    for path in &policy.named {
        let nested = policy.named.iter().any(|other| {
            other != path && path.starts_with(other) && Some(&**other) != setup.user_home()
        });
        if let Some(relative) =
            in_user_home(path).filter(|it| !nested && it.file_name().is_some() && !is_cache(it))
        {
            place_link(&home.join(relative), path)?;
        }
    }
    setup.git_settings().write(home, |path| policy.is_as_the_user_made_it(path))
}

/// After each `pip install`, pyenv rewrites its shims, and fails the command since it cannot write
/// them here. Returns the folder of a hook that turns that off.
fn quiet_pyenv(home: &Path) -> std::io::Result<PathBuf> {
    const HOOK: &str = "pyenv-rehash() { :; }; export -f pyenv-rehash\n";
    let hooks = home.join(".pyenv-hooks");
    let folder = open_folder(&hooks.join("exec"), Missing::Force)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK;
    open_in(&folder, "no-rehash.bash".as_ref(), flags)?.write_all(HOOK.as_bytes())?;
    Ok(hooks)
}
