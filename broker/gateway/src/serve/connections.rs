//! Accepting connections, and ending them gracefully.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::in_place::in_place;
use super::occupancy::Occupancy;
use super::peer_account::PeerAccounts;
use super::probes;
use crate::health::LAST_REQUEST;
use crate::lanes;
use crate::rate_limit::{Rate, RateLimiter, network};
use crate::site::Site;
use crate::store::OWNERS_TOKEN_PREFIX;
use crate::web::{Caller, credential};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's headers, and so for an idle connection.
const HEADERS: Duration = Duration::from_secs(120);
/// If we close an idle connection before a proxy does, a call may be lost on it. Google's load
/// balancer keeps one for 600 s, Cloudflare for 900 s and Envoy for 3,600 s.
const HEADERS_BEHIND_PROXY: Duration = Duration::from_secs(4200);
/// A connection keeps its buffers at the largest size that they have had. This also limits a
/// request's headers.
const BUFFER: usize = 64 << 10;
/// What each request costs a stranger who is past [`Rate::STRANGER`].
const STRANGER_DELAY: Duration = Duration::from_secs(1);

/// A proxy may send a call on an idle connection just as we close it, and can't repeat it. So it is
/// given this long to use each one up instead.
const PROXY_GRACE: Duration = Duration::from_secs(2);

pub struct Connections {
    site: Arc<Site>,
    stop: CancellationToken,
    routes: TowerToHyperService<Router>,
    tls: Option<TlsAcceptor>,
    /// Only the gateway of `broker up` asks which account connects.
    accounts: Option<PeerAccounts>,
    /// Cancelled in the last step of stopping, when open connections may take no more requests.
    closing: CancellationToken,
    tasks: TaskTracker,
    occupancy: Arc<Occupancy>,
    limiter: RateLimiter,
}

impl Connections {
    pub fn new(
        site: Arc<Site>,
        stop: CancellationToken,
        routes: Router,
        tls: Option<TlsAcceptor>,
        accounts: Option<PeerAccounts>,
        descriptor_limit: usize,
    ) -> Arc<Self> {
        let routes = TowerToHyperService::new(routes);
        Arc::new(Self {
            site,
            stop,
            routes,
            tls,
            accounts,
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            occupancy: Occupancy::new(descriptor_limit),
            limiter: RateLimiter::default(),
        })
    }

    /// Accepts until the gateway is told to stop.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        let next = async || {
            let vacancy = self.occupancy.vacancy().await;
            let (stream, peer) = listener.accept().await?;
            std::io::Result::Ok((stream, peer, vacancy))
        };
        while let Some(accepted) = self.stop.run_until_cancelled(next()).await {
            match accepted {
                Ok((stream, peer, vacancy)) => self.start(stream, peer, vacancy),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
        // Closing the listener would reset the connections in its backlog, whose clients may
        // already have sent a call. So those are accepted first.
        while let Some(Ok((stream, peer, vacancy))) =
            tokio::task::unconstrained(next()).now_or_never()
        {
            self.start(stream, peer, vacancy);
        }
        drop(listener);
        sleep(LAST_REQUEST).await;
    }

    /// Lets each connection finish its response, and waits for that.
    pub async fn close(&self) {
        self.tasks.close();
        if self.site.is_behind_proxy() {
            let _ = timeout(PROXY_GRACE, self.tasks.wait()).await;
        }
        self.closing.cancel();
        self.tasks.wait().await;
    }

    fn start(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr, vacancy: OwnedSemaphorePermit) {
        let _ = stream.set_nodelay(true);
        let stream = self.occupancy.admit(stream, peer.ip(), vacancy);
        let caller = stream.caller.clone();
        let this = self.clone();
        let payer = caller.clone();
        let payer = move || payer.account();
        match &self.tls {
            None => {
                let task = in_place(this.serve(stream, peer, caller));
                lanes::spawn(self.tasks.track_future(task), payer);
            }
            Some(tls) => {
                // Boxed, so that the connection's task doesn't keep room for the handshake all its
                // life.
                let handshake = Box::pin(timeout(HANDSHAKE, tls.accept(stream)));
                let task = async move {
                    if let Some(Ok(Ok(stream))) = this.closing.run_until_cancelled(handshake).await
                    {
                        in_place(this.serve(stream, peer, caller)).await;
                    }
                };
                lanes::spawn(self.tasks.track_future(task), payer);
            }
        }
    }

    /// The guard is here rather than on the routes, so that no route can be added outside it.
    async fn answer(
        &self,
        mut request: Request<Incoming>,
        peer: SocketAddr,
        is_other_account: bool,
        caller: &Arc<Caller>,
    ) -> Result<Response, Infallible> {
        caller.begin_request();
        let path = request.uri().path();
        let is_probe = probes::is_probe(path);
        let address = self.site.address(peer.ip(), request.headers());
        let mut response = match self.site.refusal(path, request.headers()) {
            Some(refusal) if !is_probe => refusal.into_response(),
            _ if is_other_account && has_owners_token(&request) => {
                let why = "This token works only from the account that runs broker. For another account, make one on the dashboard.\n";
                (StatusCode::FORBIDDEN, why).into_response()
            }
            _ => {
                request.extensions_mut().insert(ConnectInfo(peer));
                request.extensions_mut().insert(caller.clone());
                self.routes.call(request).await?
            }
        };
        let has_credential =
            caller.end_request(response.status() == StatusCode::SWITCHING_PROTOCOLS);
        if !has_credential
            && !is_probe
            && self
                .limiter
                .admit(Rate::STRANGER, network(address))
                .is_err()
        {
            sleep(STRANGER_DELAY).await;
        }
        if self.stop.is_cancelled() {
            response
                .headers_mut()
                .entry(header::CONNECTION)
                .or_insert(HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
        caller: Arc<Caller>,
    ) {
        let is_other_account = self
            .accounts
            .as_ref()
            .is_some_and(|accounts| !accounts.is_ours(peer));
        let guarded = service_fn(|request| self.answer(request, peer, is_other_account, &caller));
        let idle_limit = if self.site.is_behind_proxy() {
            HEADERS_BEHIND_PROXY
        } else {
            HEADERS
        };
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(idle_limit)
            .max_buf_size(BUFFER);
        let mut connection = pin!(
            http.serve_connection(TokioIo::new(stream), guarded)
                .with_upgrades()
        );
        let served = async {
            let ended = self.closing.run_until_cancelled(connection.as_mut()).await;
            if ended.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        };
        caller.eviction.run_until_cancelled(served).await;
    }
}

fn has_owners_token(request: &Request<Incoming>) -> bool {
    let prefix = format!("{OWNERS_TOKEN_PREFIX}_");
    credential(request.headers(), "bearer").is_some_and(|token| token.starts_with(&prefix))
}
