//! Starting a program in its sandbox, with its proxy beside it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bubblewrap;
use crate::proxy::{self, Proxy, Rules, doorway};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) arguments: Vec<OsString>,
    pub(super) environment: BTreeMap<String, String>,
    /// For the process that starts it.
    pub(super) own_environment: Vec<(String, String)>,
    /// The first process only supervises, and takes all others with it when it is signalled.
    pub(super) supervised: bool,
    /// The bubblewrap that gives it a network of its own, and the rules of the one way out of that.
    pub(super) isolation: Option<(PathBuf, Rules)>,
}

impl Launch {
    pub(super) fn plain(environment: BTreeMap<String, String>) -> Self {
        Self {
            arguments: vec![],
            environment,
            own_environment: vec![],
            supervised: false,
            isolation: None,
        }
    }

    /// With no sandbox a command may use `sudo`, and some systems have bubblewrap run as root.
    pub(super) fn needs_no_privileges(&self) -> bool {
        let is_setuid = |program: &OsString| {
            Path::new(program).metadata().is_ok_and(|it| it.mode() & 0o4000 != 0)
        };
        match self.arguments.as_slice() {
            [bubblewrap, ..] if self.supervised => !is_setuid(bubblewrap),
            line => line.get(1).is_some_and(|it| it == super::CONFINE),
        }
    }

    /// This process must have only one thread. `enter` moves the new one into a private network,
    /// with the help of that bubblewrap.
    pub(super) fn spawn(
        &self,
        prepare: impl Fn(&mut Command) -> &mut Command,
        enter: impl Fn(&Path) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<(Child, Option<Arc<Proxy>>)> {
        let command = |line: &[OsString]| {
            let (program, arguments) = line.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let mut command = Command::new(program);
            prepare(command.args(arguments).env_clear().envs(&self.environment).process_group(0));
            io::Result::Ok(command)
        };
        let Some((isolator, rules)) = self.isolation.clone() else {
            let child = match self.supervised {
                true => bubblewrap::spawn_patiently(&self.arguments, command)?,
                false => command(&self.arguments)?.spawn()?,
            };
            return Ok((child, None));
        };
        let (address, is_needed) = (proxy::address_for(rules.call()), rules.allows_any());
        let (proxy, (outside, inside)) = (Proxy::new(rules)?, UnixStream::pair()?);
        let mut line = self.arguments.clone();
        bubblewrap::share_network(&mut line);
        let mut isolated = command(&line)?;
        // SAFETY: with one thread, no lock is held across the fork, so the child may do anything.
        #[allow(unsafe_code)]
        unsafe {
            isolated.pre_exec(move || {
                enter(&isolator).and_then(|()| doorway::send(address, None, &inside))
            });
        }
        match isolated.spawn() {
            Ok(child) => {
                // If this fails, the command has no network, and must still be watched.
                let _ = doorway::receive(&outside).and_then(|(doorway, _)| proxy.serve(doorway));
                Ok((child, Some(proxy)))
            }
            Err(error) if is_needed => {
                Err(io::Error::other(format!("its private network cannot be entered: {error}")))
            }
            Err(_) => Ok((command(&self.arguments)?.spawn()?, None)),
        }
    }
}
