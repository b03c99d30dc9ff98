//! What can go wrong, in words fit for the client's user.

use std::fmt::Display;
use std::io::Write;

use broker_text::{head, printable};

/// A failure. It never holds a secret, and is cloned to every call that waited on the same flow.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("can't reach {0}: {1}")]
    Unreachable(String, String),
    /// The request may have arrived.
    #[error("no answer came from {0}: {1}")]
    Broken(String, String),
    /// The call was not run, for want of authorization.
    #[error("authorization failed: {0}")]
    Authorization(String),
    /// A setting, file or answer that can't be used.
    #[error("{0}")]
    Invalid(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Turns an authorization flow's error into that of the call that waited for the flow. Even if
    /// one of the flow's own requests broke, the call was not run, so its outcome must not be
    /// reported as unknown.
    pub(crate) fn in_flow(self) -> Self {
        match self {
            Self::Authorization(_) => self,
            other => Self::Authorization(other.to_string()),
        }
    }
}

impl From<broker_disk::files::FileError> for Error {
    fn from(error: broker_disk::files::FileError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// An [`Error::Invalid`], from the arguments of `format!`.
macro_rules! invalid {
    ($($words:tt)*) => { $crate::error::Error::Invalid(format!($($words)*)) };
}
pub(crate) use invalid;

/// The start of a peer's text, for a message.
pub(crate) fn excerpt(text: &str) -> &str {
    head(text.trim(), 300)
}

/// One line on stderr. Peers' text is in it, so nothing that a terminal would obey gets through.
pub(crate) fn say(message: impl Display) {
    let line = printable(&message.to_string());
    // A client may close our stderr, and the bridge works without it.
    let _ = writeln!(std::io::stderr(), "broker connect: {line}");
}
