//! Something that a server's sandbox denied it, and the command that would allow it.

use std::fmt;

use broker_text::shell_word;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Denial {
    pub kind: DenialKind,
    /// A path, a host or a cap. The server chose it, so quote it wherever it is shown.
    pub subject: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DenialKind {
    Read,
    Write,
    /// A change to something in a write grant that the owner's tools would run.
    Protected,
    Socket,
    Host,
    /// One more process than the cap, which is the subject.
    Processes,
}

impl Denial {
    pub fn new(kind: DenialKind, subject: impl fmt::Display) -> Self {
        Self {
            kind,
            subject: subject.to_string(),
        }
    }

    /// The command that lifts it.
    pub fn command(&self, server: &str) -> String {
        let subject = shell_word(&self.subject);
        let option = match self.kind {
            DenialKind::Read => format!("--read {subject}"),
            DenialKind::Write | DenialKind::Protected => format!("--write {subject}"),
            DenialKind::Socket => format!("--socket {subject}"),
            DenialKind::Host => format!("--host {subject}"),
            DenialKind::Processes => {
                let cap: u32 = self.subject.parse().unwrap_or(1);
                format!("--processes {}", cap.saturating_mul(2))
            }
        };
        format!("broker ctl server grant {server} {option}")
    }

    /// Two sentences, for the owner.
    pub fn advice(&self, server: &str) -> String {
        format!(
            "{server} was denied {self}. To allow that, run on the device: {}",
            self.command(server)
        )
    }
}

/// Completes "It was denied".
impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let subject = shell_word(&self.subject);
        match self.kind {
            DenialKind::Read => write!(formatter, "reading {subject}"),
            DenialKind::Write => write!(formatter, "writing {subject}"),
            DenialKind::Protected => write!(
                formatter,
                "changing {subject}, which your own tools would run outside the sandbox"
            ),
            DenialKind::Socket => write!(formatter, "the socket {subject}"),
            DenialKind::Host => write!(formatter, "a connection to {subject}"),
            DenialKind::Processes => {
                write!(
                    formatter,
                    "another process, by its cap `processes = {subject}`"
                )
            }
        }
    }
}
