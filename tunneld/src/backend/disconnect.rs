//! The ways in which a connection fails or ends, and what each calls for. No I/O.

use std::time::Duration;

use broker_dial::DialError;
use broker_disk::state::ConnectionState;
use broker_liveness::Lost;
use broker_schema::close;
use http::StatusCode;
use tokio_tungstenite::tungstenite;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

/// A connection that lasted this long after the backend's hello was a success, however it ended.
const STABLE: Duration = Duration::from_secs(1);

/// Why there is no connection. The user sees it as `last_error`.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{url} didn't answer within {} s", .limit.as_secs())]
    TimedOut { url: String, limit: Duration },
    /// The upgrade request could not be made of our settings.
    #[error(transparent)]
    BadRequest(tungstenite::Error),
    #[error("{url} is not ready ({status})")]
    NotReady { url: String, status: StatusCode },
    #[error("{url} has no tunnel ({status}). Check that it is the gateway's own URL")]
    NoTunnel { url: String, status: StatusCode },
    #[error(
        "the gateway doesn't go by the name in {url} (421). Use its --public-url, or have the proxy pass on the Host"
    )]
    WrongHost { url: String },
    #[error("{url} gave no WebSocket ({cause}). Check the URL, and whether it is http or https")]
    NoWebSocket {
        url: String,
        cause: tungstenite::Error,
    },
    #[error(
        "{url} rejected the credential ({how}). Check the key and the device id, or run: broker ctl login --backend {url}"
    )]
    Rejected { url: String, how: String },
    #[error("the backend needs another protocol ({detail}). Upgrade broker")]
    OtherProtocol { detail: String },
    #[error(
        "{}: another daemon has this device id. Stop it, or give one of them another --device-id",
        close::REPLACED
    )]
    Replaced,
    #[error("the backend closed the connection ({code} {reason:?})")]
    Closed { code: CloseCode, reason: String },
    /// A `tunnel_error` that names no server, ready to show.
    #[error("{0}")]
    BackendError(String),
    #[error(transparent)]
    Lost(Lost),
    #[error("the backend has been silent for 6 s with calls in flight")]
    SilentInUse,
    #[error("the backend broke the protocol: {0}")]
    BadPacket(broker_link::ProtocolError),
    #[error("the backend sent text that is not UTF-8")]
    NotUtf8,
    #[error("the connection broke: {0}")]
    Broke(tungstenite::Error),
    #[error("the connection ended")]
    Ended,
}

/// What to do without a connection.
#[derive(Debug, PartialEq)]
pub enum Recovery {
    /// Dial again at once.
    RedialNow,
    /// Dial again after the shortest wait.
    RedialSoon,
    /// Dial again after a longer wait than the last.
    BackOff,
    /// The backend has refused us. That may have been a proxy, or a gateway that has since got its
    /// database back, so dial again, but rarely.
    Refused(ConnectionState),
}

impl Disconnect {
    /// The upgrade request was answered with `status`, and not with a WebSocket.
    pub fn from_status(url: &str, status: StatusCode) -> Self {
        let url = url.to_owned();
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let how = status.as_str().into();
            Self::Rejected { url, how }
        } else if status == StatusCode::MISDIRECTED_REQUEST {
            Self::WrongHost { url }
        } else if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            Self::NotReady { url, status }
        } else {
            Self::NoTunnel { url, status }
        }
    }

    /// The backend closed the WebSocket. The protocol tells its refusals apart only by their reasons.
    pub fn from_close(url: &str, frame: Option<CloseFrame>) -> Self {
        let (code, reason) = match &frame {
            Some(frame) => (frame.code, frame.reason.as_str()),
            None => (CloseCode::Normal, ""),
        };
        match (code, reason) {
            (CloseCode::Policy, close::CREDENTIAL_REVOKED | close::INSTALLATION_REVOKED) => {
                Self::Rejected {
                    url: url.into(),
                    how: reason.into(),
                }
            }
            (CloseCode::Policy, close::REPLACED) => Self::Replaced,
            (CloseCode::Policy, _) if reason.starts_with(close::VERSION_MISMATCH) => {
                Self::OtherProtocol {
                    detail: reason.into(),
                }
            }
            _ => Self::Closed {
                code,
                reason: reason.into(),
            },
        }
    }

    /// Whether the link can't be resumed after this.
    pub fn ends_link(&self) -> bool {
        matches!(
            self,
            Self::Rejected { .. }
                | Self::OtherProtocol { .. }
                | Self::Replaced
                | Self::BackendError(_)
                | Self::BadPacket(_)
                | Self::NotUtf8
        )
    }

    /// `greeted_for` is the time since the backend's hello, if there was one.
    pub fn recovery(&self, greeted_for: Option<Duration>) -> Recovery {
        match self {
            Self::Rejected { .. } => Recovery::Refused(ConnectionState::NeedsReauth),
            Self::OtherProtocol { .. } => Recovery::Refused(ConnectionState::NeedsUpgrade),
            // Back off even after a long connection. Otherwise two daemons with one device id would
            // replace each other every second.
            Self::Replaced => Recovery::BackOff,
            _ if greeted_for.is_some_and(|time| time > STABLE) => Recovery::RedialNow,
            Self::Closed {
                code: CloseCode::Normal | CloseCode::Away | CloseCode::Restart,
                ..
            } => Recovery::RedialSoon,
            _ => Recovery::BackOff,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "https://gateway.example";
    const LONG: Option<Duration> = Some(Duration::from_secs(60));

    fn closed(code: CloseCode, reason: &str) -> Disconnect {
        let reason = reason.into();
        Disconnect::from_close(URL, Some(CloseFrame { code, reason }))
    }

    #[test]
    fn only_a_rejected_credential_or_another_protocol_is_a_refusal() {
        for rejected in [
            Disconnect::from_status(URL, StatusCode::UNAUTHORIZED),
            Disconnect::from_status(URL, StatusCode::FORBIDDEN),
            closed(CloseCode::Policy, "client credential revoked"),
            closed(CloseCode::Policy, "client installation revoked"),
        ] {
            let expected = Recovery::Refused(ConnectionState::NeedsReauth);
            assert_eq!(rejected.recovery(LONG), expected, "{rejected}");
        }
        assert_eq!(
            closed(CloseCode::Policy, "protocol_version mismatch: 3").recovery(None),
            Recovery::Refused(ConnectionState::NeedsUpgrade)
        );
        for other in [
            Disconnect::from_status(URL, StatusCode::NOT_FOUND),
            Disconnect::from_status(URL, StatusCode::BAD_GATEWAY),
            closed(CloseCode::Policy, "some other rule"),
            closed(CloseCode::Error, "client credential revoked"),
        ] {
            assert_eq!(other.recovery(None), Recovery::BackOff, "{other}");
        }
    }

    #[test]
    fn the_wait_is_short_after_a_clean_close_and_none_after_a_connection_that_lasted() {
        let clean = Disconnect::from_close(URL, None);
        assert_eq!(clean.recovery(None), Recovery::RedialSoon);
        assert_eq!(Disconnect::Ended.recovery(LONG), Recovery::RedialNow);
        assert_eq!(Disconnect::Ended.recovery(Some(STABLE)), Recovery::BackOff);
    }

    #[test]
    fn being_replaced_backs_off_even_after_a_long_connection() {
        let replaced = closed(CloseCode::Policy, "connection replaced");
        assert_eq!(replaced.recovery(LONG), Recovery::BackOff);
    }
}
