//! The way back into the sandbox's own loopback, for clients that ignore `NO_PROXY`, such as
//! BusyBox's `wget`. A socket stays in the network in which it was made, so a few are made there
//! and used again and again.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use kiroku_schemas::network::Endpoint;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// More requests at once wait for their turn.
pub(super) const SOCKETS: usize = 8;

pub(super) struct Inside {
    idle: Arc<Mutex<Vec<OwnedFd>>>,
    room: Arc<Semaphore>,
}

/// Gives the socket back. It must outlive the connection.
pub(super) struct Loan {
    socket: Option<OwnedFd>,
    idle: Arc<Mutex<Vec<OwnedFd>>>,
    _place: OwnedSemaphorePermit,
}

/// Whether a command means its own sandbox by that.
pub(crate) fn is_inside(endpoint: &Endpoint) -> bool {
    ["localhost", "127.0.0.1", "0.0.0.0"].contains(&endpoint.name().as_str())
}

impl Inside {
    pub(super) fn new(sockets: Vec<OwnedFd>) -> Self {
        Self { room: Arc::new(Semaphore::new(sockets.len())), idle: Arc::new(Mutex::new(sockets)) }
    }

    pub(super) async fn connect(&self, port: u16) -> io::Result<(TcpStream, Loan)> {
        let place = self.room.clone().acquire_owned().await.map_err(io::Error::other)?;
        let socket = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let loan = Loan { socket, idle: self.idle.clone(), _place: place };
        let copy = loan.socket.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
        let copy = std::net::TcpStream::from(copy);
        copy.set_nonblocking(true)?;
        let to = (Ipv4Addr::LOCALHOST, port).into();
        Ok((TcpSocket::from_std_stream(copy).connect(to).await?, loan))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        let _ = self.socket.as_ref().map(rustix::net::connect_unspec);
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.socket.take());
    }
}
