//! The port inside a sandbox's network, and how it is handed to the proxy outside.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt as _;
use std::os::unix::net::UnixStream;

use rustix::io::FdFlags;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};

use super::inside::{Inside, SOCKETS};

pub(crate) struct Doorway {
    pub(super) listener: TcpListener,
    pub(super) inside: Inside,
    /// The kernel's counts for that network.
    counters: File,
    unrouted_before: u64,
}

/// Opens the port in this process's network, and sends it. `lifeline` goes with it.
pub(crate) fn send(
    address: SocketAddr,
    lifeline: Option<BorrowedFd<'_>>,
    to: &UnixStream,
) -> io::Result<()> {
    let (listener, counters) = (TcpListener::bind(address)?, File::open("/proc/self/net/snmp")?);
    let before = unrouted(&counters).unwrap_or(0).to_be_bytes();
    let sockets =
        (0..SOCKETS).map(|_| rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None));
    let mut own = vec![OwnedFd::from(listener), counters.into()];
    own.extend(sockets.collect::<Result<Vec<_>, _>>()?);
    let all: Vec<_> = own.iter().map(OwnedFd::as_fd).chain(lifeline).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3 + SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&all));
    rustix::net::sendmsg(to, &[IoSlice::new(&before)], &mut control, SendFlags::empty())?;
    Ok(())
}

pub(crate) fn receive(from: &UnixStream) -> io::Result<(Doorway, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3 + SOCKETS))];
    let (mut control, mut before) = (RecvAncillaryBuffer::new(&mut space), [0; 8]);
    let data = &mut [IoSliceMut::new(&mut before)];
    rustix::net::recvmsg(from, data, &mut control, RecvFlags::empty())?;
    let Some(RecvAncillaryMessage::ScmRights(mut all)) = control.drain().next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let (listener, counters) = all.next().zip(all.next()).ok_or(io::ErrorKind::InvalidData)?;
    let sockets: Vec<_> = all.by_ref().take(SOCKETS).collect();
    for descriptor in sockets.iter().chain([&listener, &counters]) {
        rustix::io::fcntl_setfd(descriptor, FdFlags::CLOEXEC)?;
    }
    let doorway = Doorway {
        listener: listener.into(),
        inside: Inside::new(sockets),
        counters: counters.into(),
        unrouted_before: u64::from_be_bytes(before),
    };
    Ok((doorway, all.next()))
}

impl Doorway {
    /// The network has no route, so each attempt to pass the proxy by adds to this.
    pub(super) fn direct_attempts(&self) -> u64 {
        unrouted(&self.counters).unwrap_or(0).saturating_sub(self.unrouted_before)
    }
}

/// The file begins with a line of names and a line of numbers.
fn unrouted(counters: &File) -> Option<u64> {
    let mut bytes = [0; 1024];
    let length = counters.read_at(&mut bytes, 0).ok()?;
    let mut lines = str::from_utf8(bytes.get(..length)?).ok()?.lines().map(str::split_whitespace);
    let mut pairs = lines.next()?.zip(lines.next()?);
    pairs.find(|(name, _)| *name == "OutNoRoutes")?.1.parse().ok()
}
