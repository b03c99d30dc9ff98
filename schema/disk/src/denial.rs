//! Something that a server's sandbox denied it, the command that would allow it, and the file in
//! which each server's denials are kept for its owner.

use std::fmt;
use std::path::Path;

use broker_text::shell_word;
use serde::{Deserialize, Serialize};

use crate::stored::VersionedFile;

/// Files and folders in which common tools keep keys, passwords and tokens.
#[rustfmt::skip]
const CREDENTIAL_NAMES: [&str; 28] = [
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", "gcloud", "gh", "glab-cli", ".netrc",
    ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".env", ".password-store", "keyrings", "keychains",
    ".mozilla", "google-chrome", "chromium", ".claude", ".claude.json", ".codex", ".gemini",
    ".terraform.d", ".config", ".m2",
];
const CREDENTIAL_WORDS: [&str; 10] = [
    "credential",
    "secret",
    "token",
    "password",
    "_history",
    "id_rsa",
    "id_ed25519",
    ".key",
    ".pem",
    ".env.",
];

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

    pub fn path(&self) -> Option<&Path> {
        match self.kind {
            DenialKind::Host | DenialKind::Processes => None,
            _ => Some(Path::new(&self.subject)),
        }
    }

    /// The option of `server grant` that lifts it, and that option's value.
    pub fn option(&self) -> (&'static str, String) {
        let subject = self.subject.clone();
        match self.kind {
            DenialKind::Read => ("--read", subject),
            DenialKind::Write | DenialKind::Protected => ("--write", subject),
            DenialKind::Socket => ("--socket", subject),
            DenialKind::Host => ("--host", subject),
            DenialKind::Processes => {
                let cap: u32 = subject.parse().unwrap_or(1);
                ("--processes", cap.saturating_mul(2).to_string())
            }
        }
    }

    pub fn command(&self, server: &str) -> String {
        let (option, value) = self.option();
        format!(
            "broker ctl server grant {server} {option} {}",
            shell_word(&value)
        )
    }

    /// What the owner should know before lifting it. A server can get any denial that it likes
    /// shown, just by trying.
    pub fn caution(&self) -> Option<&'static str> {
        match self.kind {
            DenialKind::Protected => Some("Your own tools would run it outside the sandbox"),
            DenialKind::Socket => Some("The server could do all that the program behind it offers"),
            DenialKind::Read | DenialKind::Write if self.may_hold_credentials() => {
                Some("It may hold keys or credentials")
            }
            DenialKind::Host if self.subject.starts_with("169.254.") => {
                Some("Clouds serve a machine's credentials there")
            }
            _ => None,
        }
    }

    fn may_hold_credentials(&self) -> bool {
        let path = self.subject.to_lowercase();
        let last = path.rsplit('/').next().unwrap_or_default();
        // `.config` as a whole holds credentials, but most of what is in it holds none.
        let is_listed =
            |name: &str| CREDENTIAL_NAMES.contains(&name) && (name != ".config" || name == last);
        path.split('/').any(is_listed) || CREDENTIAL_WORDS.iter().any(|word| last.contains(word))
    }

    /// A few sentences for the owner, which end with the command.
    pub fn advice(&self, server: &str) -> String {
        let caution = self
            .caution()
            .map_or(String::new(), |caution| format!(" {caution}."));
        format!(
            "{server} was denied {self}.{caution} To allow that, run on the device: {}",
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
            DenialKind::Write | DenialKind::Protected => write!(formatter, "writing {subject}"),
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

/// One server's denials that its rule has not lifted since.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Denials {
    /// The oldest first.
    pub denied: Vec<Denied>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Denied {
    #[serde(flatten)]
    pub denial: Denial,
    /// In RFC 3339. Each process that is denied it sets this once, at its first attempt.
    pub time: String,
    /// Runtimes try this as a matter of course, so it is shown only beside a failure.
    pub is_routine: bool,
}

impl VersionedFile for Denials {}

impl Denials {
    const MAX: usize = 64;

    /// Returns whether it is new. When there is no room, a routine denial goes before any other.
    pub fn add(&mut self, denied: Denied) -> bool {
        let earlier = self
            .denied
            .extract_if(.., |other| other.denial == denied.denial)
            .count();
        if self.denied.len() >= Self::MAX {
            let routine = self.denied.iter().position(|other| other.is_routine);
            self.denied.remove(routine.unwrap_or(0));
        }
        self.denied.push(denied);
        earlier == 0
    }

    /// Those that are worth the owner's attention by themselves.
    pub fn notable(&self) -> impl Iterator<Item = &Denial> {
        let notable = self.denied.iter().filter(|denied| !denied.is_routine);
        notable.map(|denied| &denied.denial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_pointed_out_and_ordinary_files_are_not() {
        let warns = |path: &str| Denial::new(DenialKind::Read, path).caution().is_some();
        for path in
            "/h/.ssh/config /h/.kube /h/.config /h/.config/gh/hosts.yml /p/.env.local /p/tls.KEY"
                .split(' ')
        {
            assert!(warns(path), "{path}");
        }
        for path in [
            "/h/notes/a.txt",
            "/h/.config/git/ignore",
            "/h/tokenizer/readme",
        ] {
            assert!(!warns(path), "{path}");
        }
    }

    #[test]
    fn routine_denials_cannot_crowd_out_another() {
        let denied = |subject: usize, is_routine| Denied {
            denial: Denial::new(DenialKind::Read, subject),
            time: String::new(),
            is_routine,
        };
        let mut denials = Denials::default();
        assert!(denials.add(denied(0, false)) && !denials.add(denied(0, false)));
        (1..200).for_each(|subject| assert!(denials.add(denied(subject, true))));
        assert_eq!(
            (denials.denied.len(), denials.notable().count()),
            (Denials::MAX, 1)
        );
    }
}
