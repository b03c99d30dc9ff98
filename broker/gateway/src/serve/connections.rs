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

use super::health;
use super::in_place::in_place;
use crate::app::App;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For a request's headers, and so for an idle connection. Longer than proxies keep theirs.
const HEADERS: Duration = Duration::from_secs(120);
/// For the request on a connection that was accepted just before the listener closed.
const LAST_REQUEST: Duration = Duration::from_millis(100);
/// A proxy may send a call on an idle connection just as we close it, and can't repeat it. So it is given
/// this long to use each one up instead.
const PROXY_GRACE: Duration = Duration::from_secs(2);

pub struct Connections {
    app: Arc<App>,
    routes: TowerToHyperService<Router>,
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Connections {
    pub fn new(app: Arc<App>, routes: Router, tls: Option<TlsAcceptor>) -> Arc<Self> {
        let routes = TowerToHyperService::new(routes);
        Arc::new(Self {
            app,
            routes,
            tls,
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Accepts until the gateway is told to stop.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self
            .app
            .stopping
            .run_until_cancelled(listener.accept())
            .await
        {
            match accepted {
                Ok((stream, peer)) => self.start(stream, peer),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
        // Closing the listener would reset these, after their clients may have sent a call.
        while let Some(Ok((stream, peer))) =
            tokio::task::unconstrained(listener.accept()).now_or_never()
        {
            self.start(stream, peer);
        }
        drop(listener);
        sleep(LAST_REQUEST).await;
    }

    /// Lets each connection finish its response, and waits for that.
    pub async fn close(&self) {
        self.tasks.close();
        if self.app.options.behind_proxy {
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
            let refusal = self.app.site.refusal(request.headers());
            if let Some(why) = refusal.filter(|_| !health::is_probe(request.uri().path())) {
                return Either::Left(ready(Ok::<_, Infallible>(
                    (StatusCode::FORBIDDEN, why).into_response(),
                )));
            }
            request.extensions_mut().insert(ConnectInfo(peer));
            Either::Right(self.routes.call(request).map_ok(|mut response| {
                if self.app.stopping.is_cancelled() {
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
