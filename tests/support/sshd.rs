//! A real sshd of a test's own, started for each connection, so that the test holds every socket.

use std::fs;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::Process;

pub(crate) struct Sshd {
    /// It has the server's `sshd_config`, and the client's `config`, `key` and `known_hosts`.
    pub(crate) folder: PathBuf,
    /// The home on the far side.
    pub(crate) home: PathBuf,
    pub(crate) port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    connections: Mutex<Vec<TcpStream>>,
    is_down: AtomicBool,
}

impl Sshd {
    /// The client knows it as `far`.
    pub(crate) fn start(root: &Path) -> Self {
        let (folder, home) = (root.join("sshd"), root.join("far home"));
        [&folder, &home].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        for key in ["host", "key"] {
            let mut generate = Command::new("ssh-keygen");
            generate.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key));
            Process::start(&mut generate).wait().exits(0);
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, at) = (listener.local_addr().unwrap().port(), folder.display());
        let host_key = fs::read_to_string(folder.join("host.pub")).unwrap();
        let files = [
            (
                "sshd_config",
                format!(
                    "HostKey \"{at}/host\"\nAuthorizedKeysFile \"{at}/key.pub\"\nStrictModes no\nUsePAM no\n\
                     PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv \"HOME={}\"\n",
                    home.display()
                ),
            ),
            (
                "config",
                format!(
                    "Host far 127.0.0.1\nHostName 127.0.0.1\nPort {port}\nIdentityFile \"{at}/key\"\nIdentitiesOnly yes\n\
                     UserKnownHostsFile \"{at}/known_hosts\"\nGlobalKnownHostsFile /dev/null\n"
                ),
            ),
            ("known_hosts", format!("[127.0.0.1]:{port} {host_key}")),
        ];
        files.into_iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());

        let (shared, settings) = (Arc::new(Shared::default()), folder.join("sshd_config"));
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let Some(shared) = weak.upgrade() else { return };
                if !shared.is_down.load(Ordering::SeqCst) {
                    let end = || OwnedFd::from(connection.try_clone().unwrap());
                    let mut sshd = Command::new("/usr/sbin/sshd");
                    sshd.args(["-i", "-e", "-f"]).arg(&settings).env_clear();
                    let mut sshd =
                        sshd.stdin(end()).stdout(end()).stderr(Stdio::null()).spawn().unwrap();
                    shared.connections.lock().unwrap().push(connection.try_clone().unwrap());
                    std::thread::spawn(move || (sshd.wait(), connection.shutdown(Shutdown::Both)));
                }
            }
        });
        Self { folder, home, port, shared }
    }

    /// How many there have ever been.
    pub(crate) fn connections(&self) -> usize {
        self.shared.connections.lock().unwrap().len()
    }

    /// Cuts every connection, and takes no new one until it is told to.
    pub(crate) fn go_down(&self) {
        self.shared.is_down.store(true, Ordering::SeqCst);
        for connection in self.shared.connections.lock().unwrap().iter() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub(crate) fn come_up(&self) {
        self.shared.is_down.store(false, Ordering::SeqCst);
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.go_down();
    }
}
