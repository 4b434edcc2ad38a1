//! Finds the programs and libraries that everyday work needs to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::LocalSetup;

/// Version managers and package caches in a home folder. None of them keeps credentials.
#[rustfmt::skip]
const IN_HOME: &[&str] = &[
    ".asdf", ".bun", ".deno", ".local/lib", ".local/share/fnm", ".local/share/mise",
    ".local/share/pipx", ".local/share/uv/python", ".local/share/uv/tools", ".nvm", ".pyenv",
    ".rbenv", ".rustup", ".sdkman", ".volta",
];

/// Variables that name a toolchain's folder. They are passed on too.
#[rustfmt::skip]
pub(super) const ROOT_VARIABLES: &[&str] = &[
    "ASDF_DATA_DIR", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RBENV_ROOT",
    "RUSTUP_HOME", "VIRTUAL_ENV", "VOLTA_HOME",
];

/// What a `bin` folder's programs keep beside it.
const BESIDE_BIN: &[&str] = &["include", "lib", "lib64", "libexec", "pyvenv.cfg", "share"];

pub(super) fn discover(setup: &LocalSetup) -> Vec<PathBuf> {
    let home = setup.user_home();
    let mut found: Vec<PathBuf> =
        home.iter().flat_map(|home| IN_HOME.iter().map(|path| home.join(path))).collect();
    found.extend(
        ROOT_VARIABLES.iter().filter_map(|name| setup.variables.get(*name)).map(PathBuf::from),
    );
    for folder in search_path(&setup.variables) {
        let manager =
            folder.ancestors().find(|above| IN_HOME.iter().any(|known| above.ends_with(known)));
        found.extend(manager.map(Path::to_owned));
        // `~/.local/share` and the like hold the user's data, not a toolchain's.
        let prefix =
            folder.parent().filter(|prefix| Some(*prefix) != home && !prefix.ends_with(".local"));
        if let Some(prefix) = prefix.filter(|_| folder.ends_with("bin")) {
            found.extend(BESIDE_BIN.iter().map(|name| prefix.join(name)));
        }
        found.push(folder);
    }
    if let Some(cargo) = cargo_home(setup) {
        found.extend([cargo.join("registry"), cargo.join("git")]);
        let config = cargo.join("config.toml");
        if std::fs::read_to_string(&config).is_ok_and(|text| !text.contains("token")) {
            found.push(config);
        }
    }
    found.retain(|path| {
        path.is_absolute()
            && path.parent().is_some()
            && !home.is_some_and(|home| home.starts_with(path))
    });
    found
}

pub(super) fn cargo_home(setup: &LocalSetup) -> Option<PathBuf> {
    let named = setup.variables.get("CARGO_HOME").map(PathBuf::from);
    named.or_else(|| Some(setup.user_home()?.join(".cargo"))).filter(|folder| folder.is_dir())
}

fn search_path(variables: &BTreeMap<String, String>) -> impl Iterator<Item = PathBuf> {
    variables
        .get("PATH")
        .into_iter()
        .flat_map(std::env::split_paths)
        .filter(|folder| folder.is_absolute())
}

/// Finds a program to run outside the sandbox, and so not in a place that the agent can write to.
pub(super) fn find_program(
    name: &str,
    variables: &BTreeMap<String, String>,
    writable: &[&Path],
) -> Option<PathBuf> {
    let is_safe = |path: &Path| {
        !writable.iter().any(|root| path.starts_with(root) && root.parent().is_some())
    };
    search_path(variables).map(|folder| folder.join(name)).find(|path| {
        is_safe(path) && path.canonicalize().is_ok_and(|real| real.is_file() && is_safe(&real))
    })
}
