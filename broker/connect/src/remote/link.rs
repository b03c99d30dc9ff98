//! One session with a legacy server, from its `initialize` until the server forgets it.

use std::sync::OnceLock;

use broker_mcp::{Object, headers};
use http::HeaderValue;
use tokio::sync::SetOnce;
use url::Url;

use crate::Request;

#[derive(Default)]
pub struct Link {
    session: Option<HeaderValue>,
    /// Where messages are posted in the transport of 2024, whose answers all come on one stream.
    pub endpoint: Option<Url>,
    version: OnceLock<HeaderValue>,
    /// Set once the server has had `notifications/initialized`, which no request may overtake, and the
    /// session's stream has been tried.
    pub confirmed: SetOnce<()>,
    pub ended: SetOnce<()>,
}

impl Link {
    pub fn streamable(mut session: Option<HeaderValue>) -> Self {
        session.iter_mut().for_each(|id| id.set_sensitive(true));
        Self {
            session,
            ..Self::default()
        }
    }

    pub fn of_2024(endpoint: Url) -> Self {
        Self {
            endpoint: Some(endpoint),
            ..Self::default()
        }
    }

    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    /// Notes the revision in the result of `initialize`.
    pub fn agree(&self, result: &Object) {
        if let Some(version) = result.str("protocolVersion") {
            self.version.get_or_init(|| headers::encode(&version));
        }
    }

    /// Makes `request` part of this session.
    pub fn mark(&self, mut request: Request) -> Request {
        request
            .headers
            .extend(self.session.clone().map(|id| (headers::SESSION, id)));
        request.headers.extend(
            self.version
                .get()
                .map(|version| (headers::VERSION, version.clone())),
        );
        request
    }

    pub fn confirm(&self) {
        let _ = self.confirmed.set(());
    }

    /// Ends its streams, and says whether this was the first to do so.
    pub fn end(&self) -> bool {
        self.confirm();
        self.ended.set(()).is_ok()
    }
}
