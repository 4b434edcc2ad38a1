//! HTTP: what a command asks of the proxy, and requests that are passed on one by one.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt as _;
use http::header::{ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt as _, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kiroku_schemas::events::Blocked;
use kiroku_schemas::network::Endpoint;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::rustls::pki_types::ServerName;

use super::dial::{self, Route, unreachable};
use super::inside::{Loan, is_inside};
use super::masking::Blotter;
use super::{BUFFER_BYTES, Failure, HANDSHAKE_TIMEOUT, Proxy, credentials, tunnel};

type Reply = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// These are about one connection, and are not passed on to the next.
const HOP_HEADERS: [&str; 6] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

fn server() -> hyper::server::conn::http1::Builder {
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
    server.preserve_header_case(true).auto_date_header(false);
    server
}

/// A connection from the command. `place` is held for as long as it lasts.
pub(super) async fn serve(proxy: Arc<Proxy>, client: TcpStream, place: Arc<OwnedSemaphorePermit>) {
    let answer = |request| answer(proxy.clone(), request, place.clone());
    let _ =
        server().serve_connection(TokioIo::new(client), service_fn(answer)).with_upgrades().await;
}

/// The requests inside a tunnel, which may be for its host alone.
pub(super) async fn serve_inside(
    proxy: &Proxy,
    client: impl AsyncRead + AsyncWrite + Unpin,
    to: &Endpoint,
    is_tls: bool,
) {
    let answer = |request| forward(proxy, request, to, is_tls);
    let _ = server().serve_connection(TokioIo::new(client), service_fn(answer)).await;
}

async fn answer(
    proxy: Arc<Proxy>,
    request: Request<Incoming>,
    place: Arc<OwnedSemaphorePermit>,
) -> Result<Reply, &'static str> {
    let is_tls = request.uri().scheme() != Some(&Scheme::HTTP);
    let Some(to) = request.uri().authority().and_then(|it| endpoint(it, is_tls)) else {
        return Ok(reply(StatusCode::BAD_REQUEST, "This is a proxy, and that names no host.\n"));
    };
    if request.method() != Method::CONNECT {
        if let Some(doorway) = proxy.doorway.get().filter(|_| !is_tls && is_inside(&to))
            && let Ok((server, loan)) = doorway.inside.connect(to.port).await
        {
            return hand_back(request, server, loan).await.ok_or("no reply");
        }
        return forward(&proxy, request, &to, is_tls).await;
    }
    Ok(match tunnel::prepare(&proxy, &to).await {
        Ok(server) => {
            tokio::spawn(async move {
                let client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
                tunnel::carry(&proxy, client, server, &to).await;
                Some(place)
            });
            reply(StatusCode::OK, "")
        }
        Err(failure) => proxy.note(&to, failure),
    })
}

/// To a server in the same sandbox, so no rule applies.
async fn hand_back(mut request: Request<Incoming>, server: TcpStream, loan: Loan) -> Option<Reply> {
    drop_hop_headers(request.headers_mut());
    *request.uri_mut() = request.uri().path_and_query()?.clone().into();
    Some(send(server, request, loan).await.ok()?.map(|body| body.boxed_unsync()))
}

fn endpoint(authority: &Authority, is_tls: bool) -> Option<Endpoint> {
    Endpoint::new(authority.host(), authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 }))
}

fn reply(status: StatusCode, text: &str) -> Reply {
    let body = Full::new(Bytes::from(text.to_owned())).map_err(|never| match never {});
    let mut reply = Response::new(body.boxed_unsync());
    *reply.status_mut() = status;
    reply
}

impl Proxy {
    /// Records it, and words it for the command.
    pub(super) fn note(&self, to: &Endpoint, failure: Failure) -> Reply {
        match failure {
            Failure::Refused(reason, address) => {
                self.ledger.refuse(to, reason, address.as_ref());
                reply(StatusCode::FORBIDDEN, &format!("The sandbox does not allow {to}.\n"))
            }
            Failure::Unreachable(why) => {
                reply(StatusCode::BAD_GATEWAY, &format!("The sandbox cannot reach {to}: {why}.\n"))
            }
        }
    }

    /// An attempt is recorded though it fails.
    pub(super) fn attempted<T>(
        &self,
        to: &Endpoint,
        made: Result<T, Failure>,
    ) -> Result<T, Failure> {
        made.inspect_err(|it| {
            if matches!(it, Failure::Unreachable(_)) {
                self.ledger.attempt(to);
            }
        })
    }
}

/// With no reply from the host, the connection is closed: `curl -o` would save a reply of the
/// proxy's own as the file, and succeed.
async fn forward(
    proxy: &Proxy,
    request: Request<Incoming>,
    to: &Endpoint,
    is_tls: bool,
) -> Result<Reply, &'static str> {
    match pass_on(proxy, request, to, is_tls).await {
        Ok(reply) => Ok(reply),
        // Which says why a certificate is not trusted.
        Err(failure @ Failure::Unreachable(_)) if is_tls => Ok(proxy.note(to, failure)),
        Err(failure) => {
            proxy.note(to, failure);
            Err("no reply")
        }
    }
}

async fn pass_on(
    proxy: &Proxy,
    request: Request<Incoming>,
    to: &Endpoint,
    is_tls: bool,
) -> Result<Reply, Failure> {
    let (mut head, body) = request.into_parts();
    let scheme = if is_tls { "https" } else { "http" };
    let route = proxy.attempted(to, dial::route(&proxy.rules, to, scheme).await)?;
    let named = head.headers.get_all(HOST).iter().map(|it| it.as_bytes().try_into().ok());
    let mut named = named.chain(head.uri.authority().cloned().map(Some));
    let is_this = |it: Authority| {
        Endpoint::new(it.host(), it.port_u16().unwrap_or(to.port)).as_ref() == Some(to)
    };
    if head.method == Method::CONNECT || !named.all(|it| it.is_some_and(is_this)) {
        return Err(Blocked::NameMismatch.into());
    }

    let path = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let all = &proxy.rules.credentials;
    drop_hop_headers(&mut head.headers);
    let has_key = credentials::fill_in(all, (to, is_tls), &path, &mut head.headers)?;
    let may_echo = all.iter().any(|it| it.is_for(to, true));
    if may_echo {
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let target = match &route {
        Route::Through(outer) if !is_tls => {
            head.headers.extend(outer.basic_auth().map(|it| (PROXY_AUTHORIZATION, it.clone())));
            format!("http://{to}{path}")
        }
        _ => path,
    };
    head.uri = target.parse().map_err(|it| unreachable(&it))?;

    let request = Request::from_parts(head, body);
    let answered = if is_tls {
        let tls = proxy.tls.as_ref().ok_or(Blocked::OtherProtocol)?;
        let server = proxy.ledger.allow(to, proxy.attempted(to, route.connect(to).await)?);
        // TLS by itself reads 4 KiB at a time.
        let server = BufReader::with_capacity(BUFFER_BYTES, server);
        let name = ServerName::try_from(to.name()).map_err(|it| unreachable(&it))?;
        let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.connector.connect(name, server));
        send(opened.await.map_err(|it| unreachable(&it))??, request, ()).await
    } else {
        let server = proxy.attempted(to, route.connect_to_next().await)?;
        send(proxy.ledger.allow(to, server), request, ()).await
    };
    let mut reply = answered.map_err(|it| unreachable(&it))?;
    drop_hop_headers(reply.headers_mut());
    if !may_echo {
        return Ok(reply.map(|body| body.boxed_unsync()));
    } else if has_key && reply.headers().get_all(CONTENT_ENCODING).iter().any(|it| it != "identity")
    {
        return Err(Blocked::UnreadableReply.into());
    }
    let blotter = Blotter::of(all).map_err(|it| unreachable(&it))?;
    reply.headers_mut().values_mut().for_each(|it| blotter.blot_header(it));
    reply.extensions_mut().remove::<ReasonPhrase>();
    Ok(reply.map(|body| {
        let pieces = blotter.blot_stream(body.into_data_stream());
        StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
    }))
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named = headers.get_all(CONNECTION).iter().flat_map(HeaderValue::to_str);
    let named: Vec<_> = named.flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}

/// `held` is dropped once the connection has been.
async fn send(
    server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Incoming>,
    held: impl Send + 'static,
) -> Result<Response<Incoming>, hyper::Error> {
    let mut client = hyper::client::conn::http1::Builder::new();
    let handshake = client.preserve_header_case(true).handshake(TokioIo::new(server));
    let (mut sender, connection) = handshake.await?;
    tokio::spawn(async move {
        let _ = connection.await;
        drop(held);
    });
    sender.send_request(request).await
}
