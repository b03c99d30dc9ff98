//! Talking to a server from before 2026: the handshake, and doing it again when a session is lost.

use std::sync::Arc;
use std::time::Duration;

use broker_mcp::{Era, Error, Method, code, headers};
use bytes::Bytes;

use super::Remote;
use super::call::{Call, Refusal, post, unknown_outcome};
use super::link::Link;
use crate::Request;

/// Some servers send a stream's headers only with its first event.
const STREAM_PATIENCE: Duration = Duration::from_secs(1);

impl Remote {
    pub(super) async fn initialize(&self, call: &Call) -> Result<(), Error> {
        let refusal = match self
            .send(post(self.shared.client.url(), &call.body))
            .await?
        {
            Ok(response) => {
                let link = self.adopt(Link::streamable(
                    response.headers().get(headers::SESSION).cloned(),
                ));
                return self.read_answer(call, response, Some(&link)).await;
            }
            Err(refusal) => refusal,
        };
        if matches!(refusal.status, 400 | 404 | 405)
            && refusal.error.code() != code::VERSION_UNSUPPORTED
            && let Some(link) = self.open_2024().await?
        {
            return self
                .post_call(call, &link)
                .await?
                .map_err(|refusal| refusal.error);
        }
        Err(refusal.error)
    }

    pub(super) async fn call_legacy(&self, call: &Call) -> Result<(), Error> {
        let mut link = self.confirmed_link().await;
        if !link.ended.initialized() {
            match self.post_call(call, &link).await? {
                Err(refusal) if is_lost(&link, &refusal) => {}
                outcome => return outcome.map_err(|refusal| refusal.error),
            }
        }
        self.renew(&link);
        let upstream = self
            .inbox
            .upstream()
            .ok_or_else(|| Error::unavailable("The bridge is closed"))?;
        if upstream.ready().await?.era() != Era::Legacy {
            return Err(Error::unavailable(
                "The server has moved to another revision. The call was not run",
            ));
        }
        link = self.confirmed_link().await;
        self.post_call(call, &link)
            .await?
            .map_err(|refusal| refusal.error)
    }

    pub(super) async fn tell_legacy(
        &self,
        link: Arc<Link>,
        method: &Method,
        body: Bytes,
    ) -> Result<(), Error> {
        let request = self.post_on(&link, &body);
        let outcome = match method {
            // Not worth a login.
            Method::Cancelled => {
                return Ok(self.shared.client.send_as_is(request).await.map(drop)?);
            }
            _ => self.send(request).await,
        };
        if *method == Method::Initialized {
            // Servers drop what they have for the session's stream until it is open, so calls wait for it.
            if link.endpoint.is_none() {
                tokio::spawn(self.clone().listen(link.clone()));
                let _ = tokio::time::timeout(STREAM_PATIENCE, link.confirmed.wait()).await;
            }
            link.confirm();
        }
        outcome?.map(drop).map_err(|refusal| refusal.error)
    }

    /// Makes `link` the session, in place of any other.
    pub(super) fn adopt(&self, link: Link) -> Arc<Link> {
        let link = Arc::new(link);
        if let Some(old) = self.shared.link.lock().unwrap().replace(link.clone()) {
            old.end();
        }
        link
    }

    /// Starts a new handshake, once, however many calls find that the server has forgotten `link`.
    pub(super) fn renew(&self, link: &Link) {
        link.end();
        let current = self
            .shared
            .link
            .lock()
            .unwrap()
            .take_if(|current| std::ptr::eq(&**current, link));
        if let (Some(_), Some(upstream)) = (current, self.inbox.upstream()) {
            upstream.reopen();
        }
    }

    /// A call that was made just before its session was lost gets one that has ended.
    async fn confirmed_link(&self) -> Arc<Link> {
        let link = self.link().unwrap_or_else(|| {
            let lost = Link::default();
            lost.end();
            Arc::new(lost)
        });
        link.confirmed.wait().await;
        link
    }

    async fn post_call(&self, call: &Call, link: &Link) -> Result<Result<(), Refusal>, Error> {
        match self.send(self.post_on(link, &call.body)).await? {
            Err(refusal) => Ok(Err(refusal)),
            Ok(response) if link.endpoint.is_none() => {
                self.read_answer(call, response, Some(link)).await.map(Ok)
            }
            Ok(response) => {
                let _keeps_the_connection = crate::web::small_body(response).await;
                link.ended.wait().await;
                Err(unknown_outcome("The server's event stream ended"))
            }
        }
    }

    fn post_on(&self, link: &Link, body: &Bytes) -> Request {
        link.mark(post(
            link.endpoint.as_ref().unwrap_or(self.shared.client.url()),
            body,
        ))
    }
}

/// The specification says 404. Servers written after the SDK's examples say 400, and name the cause.
pub(super) fn is_lost(link: &Link, refusal: &Refusal) -> bool {
    let names_the_session = || {
        matches!(refusal.error.code(), -32000 | code::INVALID_REQUEST)
            && refusal
                .error
                .to_string()
                .to_lowercase()
                .contains("session id")
    };
    (link.has_session() || link.endpoint.is_some())
        && (refusal.status == 404 || refusal.status == 400 && names_the_session())
}
