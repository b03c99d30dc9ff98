//! Accepting connections, and ending them gracefully.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::response::IntoResponse;
use futures_util::future::{Either, ready};
use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderValue, Request, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::in_place::in_place;
use super::probes;
use crate::health::LAST_REQUEST;
use crate::site::Site;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's headers, and so for an idle connection. Longer than proxies keep theirs.
const HEADERS: Duration = Duration::from_secs(120);

/// A proxy may send a call on an idle connection just as we close it, and can't repeat it. So it is
/// given this long to use each one up instead.
const PROXY_GRACE: Duration = Duration::from_secs(2);

pub struct Connections {
    site: Arc<Site>,
    stop: CancellationToken,
    routes: TowerToHyperService<Router>,
    tls: Option<TlsAcceptor>,
    /// Cancelled in the last step of stopping, when open connections may take no more requests.
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Connections {
    pub fn new(
        site: Arc<Site>,
        stop: CancellationToken,
        routes: Router,
        tls: Option<TlsAcceptor>,
    ) -> Arc<Self> {
        let routes = TowerToHyperService::new(routes);
        Arc::new(Self {
            site,
            stop,
            routes,
            tls,
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Accepts until the gateway is told to stop.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, peer)) => self.start(stream, peer),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
        // Closing the listener would reset the connections in its backlog, whose clients may
        // already have sent a call. So those are accepted first.
        while let Some(Ok((stream, peer))) =
            tokio::task::unconstrained(listener.accept()).now_or_never()
        {
            self.start(stream, peer);
        }
        drop(listener);
        sleep(LAST_REQUEST).await;
    }

    /// Lets each connection finish its response, and waits for that.
    pub async fn close(&self, behind_proxy: bool) {
        self.tasks.close();
        if behind_proxy {
            let _ = timeout(PROXY_GRACE, self.tasks.wait()).await;
        }
        self.closing.cancel();
        self.tasks.wait().await;
    }

    fn start(self: &Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let _ = stream.set_nodelay(true);
        let this = self.clone();
        match &self.tls {
            None => self.tasks.spawn(in_place(this.serve(stream, peer))),
            Some(tls) => {
                // Boxed, so that the connection's task doesn't keep room for the handshake all its
                // life.
                let handshake = Box::pin(timeout(HANDSHAKE, tls.accept(stream)));
                self.tasks.spawn(async move {
                    if let Some(Ok(Ok(stream))) = this.closing.run_until_cancelled(handshake).await
                    {
                        in_place(this.serve(stream, peer)).await;
                    }
                })
            }
        };
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        peer: SocketAddr,
    ) {
        // Here rather than on the routes, so that no route can be added outside the guard.
        let guarded = service_fn(|mut request: Request<Incoming>| {
            let refusal = self.site.refusal(request.headers());
            if let Some(why) = refusal.filter(|_| !probes::is_probe(request.uri().path())) {
                return Either::Left(ready(Ok::<_, Infallible>(
                    (StatusCode::FORBIDDEN, why).into_response(),
                )));
            }
            request.extensions_mut().insert(ConnectInfo(peer));
            Either::Right(self.routes.call(request).map_ok(|mut response| {
                if self.stop.is_cancelled() {
                    response
                        .headers_mut()
                        .entry(header::CONNECTION)
                        .or_insert(HeaderValue::from_static("close"));
                }
                response
            }))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADERS);
        let mut connection = pin!(
            http.serve_connection(TokioIo::new(stream), guarded)
                .with_upgrades()
        );
        if self
            .closing
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
