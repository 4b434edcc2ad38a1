//! What follows `CONNECT`. The first bytes must be for the host that was named.

use std::io::{self, Cursor};

use kiroku_schemas::events::Blocked;
use kiroku_schemas::network::Endpoint;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::rustls::server::Acceptor;

use super::{BUFFER_BYTES, Failure, HANDSHAKE_TIMEOUT, Proxy, dial, requests};

const TLS_HANDSHAKE: u8 = 0x16;
const METHODS: [&str; 7] = ["DELETE ", "GET ", "HEAD ", "OPTIONS ", "PATCH ", "POST ", "PUT "];

enum Protocol {
    /// With the name that it asks for.
    Tls(Option<String>),
    Http,
    Other,
}

/// Connects before the command is told yes, so that it hears of a host that is down.
pub(super) async fn prepare(proxy: &Proxy, to: &Endpoint) -> Result<TcpStream, Failure> {
    let connect = async { dial::route(&proxy.rules, to, "https").await?.connect(to).await };
    proxy.attempted(to, connect.await)
}

pub(super) async fn carry(
    proxy: &Proxy,
    client: impl AsyncRead + AsyncWrite + Unpin,
    server: TcpStream,
    to: &Endpoint,
) {
    if let Err(failure) = try_carry(proxy, client, server, to).await {
        proxy.note(to, failure);
    }
}

async fn try_carry(
    proxy: &Proxy,
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    server: TcpStream,
    to: &Endpoint,
) -> Result<(), Failure> {
    let (is_free, mut first, mut greeting) = (proxy.rules.allows_any_protocol(to), vec![], [0]);
    let protocol = tokio::select! {
        heard = listen(&mut client, &mut first) => heard?,
        // In some protocols the server speaks first.
        Ok(1..) = server.peek(&mut greeting), if is_free => Protocol::Other,
        () = tokio::time::sleep(HANDSHAKE_TIMEOUT) => return Ok(()),
    };
    let (reader, writer) = tokio::io::split(client);
    let mut client = tokio::io::join(Cursor::new(first).chain(reader), writer);
    let has_credential = proxy.rules.credentials.iter().any(|it| it.is_for(to, true));
    match (protocol, proxy.tls.as_ref().filter(|_| has_credential)) {
        (Protocol::Tls(Some(name)), _) if Endpoint::new(&name, to.port).as_ref() != Some(to) => {
            return Err(Blocked::NameMismatch.into());
        }
        (Protocol::Other, _) if !is_free => return Err(Blocked::OtherProtocol.into()),
        // Each request gets a connection of its own, and a server may have room for only one.
        (Protocol::Tls(_), Some(tls)) => {
            drop(server);
            let acceptor = tls.acceptor(to).map_err(io::Error::other)?;
            let opened = acceptor.accept_with(client, |it| it.set_buffer_limit(Some(BUFFER_BYTES)));
            let client = tokio::time::timeout(HANDSHAKE_TIMEOUT, opened).await;
            requests::serve_inside(proxy, client.map_err(io::Error::from)??, to, true).await;
        }
        (Protocol::Http, _) => {
            drop(server);
            requests::serve_inside(proxy, client, to, false).await;
        }
        (Protocol::Tls(_) | Protocol::Other, _) => {
            let (server, size) = (&mut proxy.ledger.allow(to, server), BUFFER_BYTES);
            tokio::io::copy_bidirectional_with_sizes(&mut client, server, size / 4, size).await?;
        }
    }
    Ok(())
}

/// Reads into `first` until it can tell.
async fn listen(
    client: &mut (impl AsyncRead + Unpin),
    first: &mut Vec<u8>,
) -> io::Result<Protocol> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        first.reserve(4096);
        if client.read_buf(first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if METHODS.iter().any(|it| first.starts_with(it.as_bytes())) {
            return Ok(Protocol::Http);
        } else if first.first() != Some(&TLS_HANDSHAKE) {
            return Ok(Protocol::Other);
        }
        // It takes no more than a greeting's largest size.
        while let Some(mut rest @ [_, ..]) = first.get(fed..) {
            fed += acceptor.read_tls(&mut rest)?;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(hello)) => {
                    return Ok(Protocol::Tls(
                        hello.client_hello().server_name().map(str::to_owned),
                    ));
                }
                Err(_) => return Ok(Protocol::Other),
            }
        }
    }
}
