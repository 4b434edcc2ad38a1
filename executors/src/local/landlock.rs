//! Confinement without namespaces: Landlock for files, and a seccomp filter for what it leaves open.
//! A helper process restricts itself and then becomes the shell.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible as _, Ruleset, RulesetAttr as _,
    RulesetCreated, RulesetCreatedAttr as _, RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use serde::{Deserialize, Serialize};

use super::policy::{Access, Policy};
use super::seccomp::refuse;

/// Before this (Linux 6.2), any file could be truncated.
const OLDEST_ABI: u8 = 3;
const SCOPES_ABI: u8 = 6;
/// From this on, Landlock itself keeps Unix sockets outside the sandbox out of reach.
const UNIX_SOCKETS_ABI: u8 = 9;

const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

#[derive(Serialize, Deserialize)]
struct Rules {
    abi: u8,
    /// `None` if only files are restricted.
    network: Option<bool>,
    grants: Vec<(PathBuf, Access)>,
}

/// The newest usable ABI, no newer than `pinned`.
pub(super) fn probe(pinned: Option<u8>) -> Result<u8, String> {
    let newest = pinned.unwrap_or(u8::MAX).min(UNIX_SOCKETS_ABI);
    let usable = (OLDEST_ABI..=newest).rev().find(|abi| ruleset(*abi, true).is_ok());
    usable.ok_or_else(|| {
        format!("Landlock of ABI {OLDEST_ABI} (Linux 6.2) or later is not available")
    })
}

pub(super) fn arguments(
    abi: u8,
    policy: &Policy,
    network: Option<bool>,
) -> io::Result<Vec<OsString>> {
    let grants = policy.grants.iter().map(|(path, grant)| (path.clone(), grant.access)).collect();
    let rules = serde_json::to_string(&Rules { abi, network, grants })?;
    Ok(vec![super::own_program().into(), super::CONFINE.into(), rules.into()])
}

pub(super) fn main() -> ExitCode {
    let Err(error) = become_shell();
    let _ = writeln!(io::stderr(), "the sandbox could not be set up: {error}");
    ExitCode::from(126)
}

fn become_shell() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(2);
    let (rules, shell) = arguments.next().zip(arguments.next()).ok_or("no shell was named")?;
    let rules: Rules = serde_json::from_slice(rules.as_encoded_bytes())?;
    // Without its keeper, nothing would hold the shell to its deadline.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    restrict_files(&rules)?;
    if rules.network.is_some() {
        restrict_calls(&rules)?;
    }
    // Root too: with no new privileges, which Landlock has set, `exec` cannot bring them back.
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    Err(Command::new(shell).args(arguments).exec().into())
}

fn ruleset(abi: u8, is_scoped: bool) -> Result<RulesetCreated, RulesetError> {
    let version = ABI::from(i32::from(abi));
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessFs::from_all(version))?;
    if abi >= SCOPES_ABI && is_scoped { ruleset.scope(Scope::from_all(version))? } else { ruleset }
        .create()
}

fn restrict_files(rules: &Rules) -> Result<(), RulesetError> {
    let version = ABI::from(i32::from(rules.abi));
    let (read, write) = (AccessFs::from_read(version), AccessFs::from_all(version));
    let hidden = rules.grants.iter().filter(|(_, access)| *access == Access::Hidden);
    let hidden: Vec<&Path> = hidden.map(|(path, _)| path.as_path()).collect();

    // Best effort from here on only drops rights that do not apply to a plain file.
    let mut ruleset =
        ruleset(rules.abi, rules.network.is_some())?.set_compatibility(CompatLevel::BestEffort);
    ruleset = ruleset.add_rules(path_beneath_rules(DEVICES, write))?;
    ruleset = ruleset.add_rules(path_beneath_rules(["/proc"], read))?;
    for (path, access) in rules.grants.iter().filter(|(_, access)| *access != Access::Hidden) {
        let rights = if *access == Access::Write { write } else { read };
        ruleset = ruleset.add_rules(path_beneath_rules(around(path, &hidden), rights))?;
        if path.is_dir() {
            ruleset = ruleset.add_rules(path_beneath_rules([path], AccessFs::ReadDir))?;
        }
    }
    ruleset.restrict_self().map(drop)
}

/// Landlock has no rule that takes a right away. So a folder with something hidden in it is granted
/// piece by piece, and nothing new can be made directly in it.
fn around(path: &Path, hidden: &[&Path]) -> Vec<PathBuf> {
    if hidden.contains(&path) {
        return vec![];
    }
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        return vec![path.to_owned()];
    }
    let entries = path.read_dir().into_iter().flatten().flatten();
    let real = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    real.flat_map(|entry| around(&entry.path(), hidden)).collect()
}

fn restrict_calls(rules: &Rules) -> Result<(), Box<dyn Error>> {
    let when = |argument, comparison, value: i32| {
        let condition = SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            comparison,
            value.unsigned_abs().into(),
        );
        SeccompRule::new(vec![condition?])
    };
    // io_uring makes sockets without the calls below, and the kernel's keyrings hold keys.
    let mut refused =
        [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]
            .map(|call| (call, vec![]))
            .to_vec();
    if rules.abi < UNIX_SOCKETS_ABI {
        refused.push((libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_UNIX)?]));
        // One end of a datagram pair can be aimed at any socket.
        let kinds = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|kind| when(1, SeccompCmpOp::MaskedEq(0xf), kind));
        refused.push((libc::SYS_socketpair, kinds.into_iter().collect::<Result<_, _>>()?));
    }
    refuse(refused, libc::EACCES)?;
    if rules.network == Some(false) {
        refuse(
            vec![(libc::SYS_socket, vec![when(0, SeccompCmpOp::Ne, libc::AF_UNIX)?])],
            libc::ENETUNREACH,
        )?;
    }
    Ok(())
}
