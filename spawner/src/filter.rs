//! The spawner's side of a tool filter: starting it, and recording what it finds.
//!
//! The filter parses what the network sent, so its reports are checked like tunneld's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use broker_disk::files::FileError;
use broker_disk::stored::{Pins, VersionedFile};
use broker_disk::{Places, audit, log};
use broker_filter::{Finding, Findings, Setup};
use broker_policy::{Launch, Tools};
use broker_text::head;
use broker_text::name::ServerName;
use nix::unistd::Pid;
use serde_json::json;

use crate::helper::{Helper, Kind};
use crate::start::{Pipes, StartError};

/// Every listing can show other tools, and a client can ask for listings at will. So only this many
/// of one process's records about pins go beside the launches, and the rest go with the calls.
const MAX_PIN_EVENTS: u32 = 8;

pub struct Filter {
    /// Absent once the process has ended.
    helper: Option<Helper<Setup, Findings>>,
    server: ServerName,
    places: Places,
    /// The pins as the filter has them. The owner may have changed the file since.
    pins: Pins,
    pin_records: u32,
    /// The process ended before its server's output did.
    pub has_failed: bool,
}

impl Filter {
    /// Starts a filter on the server's `pipes`, and returns the pipes to use in their place.
    pub fn start(
        launch: &Launch,
        tools: &Tools,
        places: &Places,
        pipes: Pipes,
        log: OwnedFd,
    ) -> Result<(Self, Pipes), StartError> {
        let server = launch.name.clone();
        let pins = if tools.pin {
            Pins::load(&places.server_pins(&server))?
        } else {
            Pins::default()
        };
        let (from_client, input) = io::pipe().map_err(StartError::Pipes)?;
        let (output, to_client) = io::pipe().map_err(StartError::Pipes)?;
        let setup = Setup {
            server: server.clone(),
            tools: tools.clone(),
            pins: pins.clone(),
            account: launch.account.clone(),
        };
        let descriptors = vec![
            pipes.input,
            pipes.output,
            from_client.into(),
            to_client.into(),
            log,
        ];
        let helper = Helper::start(Kind::Filter, Some(&server), &setup, descriptors)
            .map_err(StartError::Filter)?;
        let filter = Self {
            helper: Some(helper),
            server,
            places: places.clone(),
            pins,
            pin_records: 0,
            has_failed: false,
        };
        Ok((
            filter,
            Pipes {
                input: input.into(),
                output: output.into(),
            },
        ))
    }

    pub fn pid(&self) -> Option<Pid> {
        self.helper.as_ref().map(Helper::pid)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.helper.as_ref().map(|helper| helper.channel.as_fd())
    }

    pub fn is_running(&self) -> bool {
        self.helper.is_some()
    }

    pub fn withholds_tools(&self) -> bool {
        !self.pins.withheld.is_empty()
    }

    /// Whether the owner has changed what is approved since the filter started.
    pub fn is_outdated(&self) -> bool {
        let on_disk = || Pins::load(&self.places.server_pins(&self.server));
        self.pins.complete && on_disk().is_ok_and(|pins| pins.approved != self.pins.approved)
    }

    pub fn kill(&mut self) {
        self.helper = None;
    }

    /// Records what the filter has reported, and notices if it has ended.
    pub fn receive(&mut self) {
        let Some(helper) = &mut self.helper else {
            return;
        };
        let Ok(messages) = helper.channel.receive_some() else {
            self.has_failed = self.helper.take().is_some_and(|helper| !helper.end());
            return;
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
                    calls.push(json!({"tool": head(&tool, 128), "outcome": outcome, "milliseconds": milliseconds}));
                }
                Finding::Pins(reported) => {
                    if let Err(error) = self.save_pins(reported) {
                        // A pin that isn't on disk would be forgotten at the next start.
                        let why = format!("stopped, since its pins can't be saved: {error}");
                        log::append(&self.places.server_log(&self.server), [why]);
                        self.kill();
                    }
                }
            }
        }
        audit::calls(&self.places, "call", &self.server, calls);
    }

    fn save_pins(&mut self, reported: Pins) -> Result<(), FileError> {
        Pins::edit(&self.places.server_pins(&self.server), |pins| {
            // Only the first listing can add to what is approved, whatever the filter claims.
            if !pins.complete {
                let mut added = reported.approved.clone();
                added.retain(|name, _| !self.pins.approved.contains_key(name));
                pins.approved.extend(added);
                pins.complete = reported.complete;
            }
            // The owner may have approved one of these since the filter started.
            pins.withheld = reported.withheld.clone();
            pins.withheld
                .retain(|name, definition| pins.approved.get(name) != Some(definition));
        })?;
        let withheld: Vec<_> = reported
            .withheld
            .keys()
            .take(100)
            .map(|name| head(name, 128))
            .collect();
        let details = json!({"approved": reported.approved.len(), "withheld": withheld});
        self.pin_records = self.pin_records.saturating_add(1);
        if self.pin_records <= MAX_PIN_EVENTS {
            audit::event(&self.places, "pin", &self.server, details);
        } else {
            audit::calls(&self.places, "pin", &self.server, vec![details]);
        }
        self.pins = reported;
        Ok(())
    }
}
