//! The guard of a server whose rule has `tools`. This file is the spawner's side of it.
//!
//! The guard parses what the network sent, so it is a process of its own that holds only the pipes: it
//! has neither the keeper's power to signal nor the server's secrets. We trust it no further than that.

mod guard;
mod relay;
mod strict;

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use broker_disk::Places;
use broker_disk::stored::{Pins, VersionedFile};
use broker_ipc::Message;
use broker_policy::{Launch, Tools};
use broker_sandbox::Account;
use broker_text::head;
pub use guard::{Guard, Verdict};
use nix::unistd::Pid;
pub(crate) use relay::run;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Result;
use crate::helper::Helper;
use broker_disk::log;

/// The most that one server's pinned definitions may take.
const MAX_PINNED: usize = 8 << 20;

/// Comes with the client's two pipes, the server's two, and the log.
#[derive(Serialize, Deserialize)]
struct Brief {
    server: String,
    tools: Tools,
    pins: Pins,
    account: Account,
}

impl Message for Brief {
    const MAX_BYTES: usize = 12 << 20;
    const MAX_DESCRIPTORS: usize = 5;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    Call {
        tool: String,
        outcome: Outcome,
        milliseconds: u64,
    },
    /// A listing changed the pins.
    Pins(Pins),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Error,
    Refused,
    Cancelled,
    /// The server ended first, or the call had no id of its own.
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct Findings(Vec<Finding>);

impl Message for Findings {
    const MAX_BYTES: usize = 12 << 20;
}

pub(crate) struct Filter {
    helper: Option<Helper<Brief, Findings>>,
    server: broker_text::name::ServerName,
    places: Places,
    pins: Pins,
    /// It ended before its server's output did.
    pub failed: bool,
}

impl Filter {
    /// Puts a guard into `pipes`, the server's stdin and stdout, and leaves the guard's in their place.
    pub fn insert(
        launch: &Launch,
        tools: &Tools,
        places: &Places,
        pipes: &mut Vec<OwnedFd>,
        log: &PipeWriter,
    ) -> Result<Self> {
        let mut filter = Self {
            helper: None,
            server: launch.name.clone(),
            places: places.clone(),
            pins: Pins::default(),
            failed: false,
        };
        if tools.pin {
            filter.pins = Pins::load(&filter.path())?;
        }
        let ((requests, stdin), (stdout, replies)) = (io::pipe()?, io::pipe()?);
        let mut ends = std::mem::replace(pipes, vec![stdin.into(), stdout.into()]);
        ends.extend([requests.into(), replies.into(), log.try_clone()?.into()]);
        let brief = Brief {
            server: launch.name.to_string(),
            tools: tools.clone(),
            pins: filter.pins.clone(),
            account: launch.account.clone(),
        };
        filter.helper = Some(Helper::start("filter", &launch.name, &brief, ends)?);
        Ok(filter)
    }

    fn path(&self) -> PathBuf {
        self.places.pins().join(format!("{}.json", self.server))
    }

    pub fn pid(&self) -> Option<Pid> {
        self.helper.as_ref().map(Helper::pid)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.helper.as_ref().map(|helper| helper.channel.as_fd())
    }

    pub fn withholds(&self) -> bool {
        !self.pins.withheld.is_empty()
    }

    /// Whether the owner has changed what is approved since the guard started.
    pub fn is_outdated(&self) -> bool {
        self.pins.complete
            && Pins::load(&self.path()).is_ok_and(|pins| pins.approved != self.pins.approved)
    }

    /// Records what the guard has found. False once it is gone, which `late` sees to.
    pub fn advance(&mut self, late: bool) -> bool {
        let Some(helper) = &mut self.helper else {
            return false;
        };
        let messages = match helper.channel.receive_some() {
            Ok(messages) if !late => messages,
            _ => {
                self.failed = self
                    .helper
                    .take()
                    .is_some_and(|helper| !helper.had_finished())
                    && !late;
                return false;
            }
        };
        let mut calls = Vec::new();
        for finding in messages
            .into_iter()
            .flat_map(|(Findings(findings), _)| findings)
        {
            match finding {
                Finding::Call {
                    tool,
                    outcome,
                    milliseconds,
                } => {
                    calls.push(
                        json!({"tool": head(&tool, 128), "outcome": outcome, "milliseconds": milliseconds}),
                    );
                }
                Finding::Pins(seen) => self.pin(seen),
            }
        }
        log::audit_all(&self.places, "call", &self.server, calls);
        self.helper.is_some()
    }

    /// Only the first listing can add to what is approved, whatever the guard claims.
    fn pin(&mut self, seen: Pins) {
        let edited = Pins::edit(&self.path(), |pins| {
            if !pins.complete {
                pins.approved.extend(
                    seen.approved
                        .clone()
                        .into_iter()
                        .filter(|(name, _)| !self.pins.approved.contains_key(name)),
                );
                pins.complete = seen.complete;
            }
            pins.withheld = seen.withheld.clone();
            pins.withheld
                .retain(|name, definition| pins.approved.get(name) != Some(definition));
        });
        match edited {
            Ok(()) => {
                let withheld: Vec<_> = seen
                    .withheld
                    .keys()
                    .take(100)
                    .map(|name| head(name, 128))
                    .collect();
                log::audit(
                    &self.places,
                    "pin",
                    &self.server,
                    json!({"approved": seen.approved.len(), "withheld": withheld}),
                );
                self.pins = seen;
            }
            Err(error) => {
                // A pin that isn't on disk would be forgotten at the next start.
                log::append(
                    &self.places.server_log(&self.server),
                    [format!("stopped, since its pins can't be saved: {error}")],
                );
                self.helper = None;
            }
        }
    }
}
