//! All that tunneld can ask, in one `match`. Every name and size is checked again here.

use broker_disk::state::{ConnectionState, Identity};
use broker_ipc::{DesiredServer, Event, Failure, FailureKind, Request};
use broker_policy::Refusal;
use broker_text::name::is_server_name;
use broker_text::{head, printable};

use super::Daemon;
use crate::link::HEAVY;
use crate::reconcile::Phase;
use crate::server::Server;
use crate::{MAX_SERVERS, Result};
use broker_disk::log;

/// With [`MAX_SERVERS`], this bounds our memory and the list of pending ones.
const MAX_DESCRIPTION: usize = 64 << 10;

impl Daemon {
    /// An error ends the link.
    pub(super) fn handle(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Hello(identity) => self.greet(identity)?,
            Request::Connection { state, error } => {
                (self.state.connection_state, self.state.last_error) =
                    (state, error.as_deref().map(shown));
                self.fleet.online &= state == ConnectionState::Connected;
                match state {
                    ConnectionState::Connected => self.state.last_connected_at = Some(log::now()),
                    ConnectionState::NeedsReauth => self.fleet.dismiss_all(),
                    _ => {}
                }
            }
            Request::KeepOnly(names) => {
                self.fleet.online = true;
                let others = self
                    .fleet
                    .servers
                    .iter_mut()
                    .filter(|(name, _)| !names.contains(*name));
                others.for_each(|(_, server)| server.dismiss());
            }
            Request::Want(desired) => match self.admit(&desired) {
                Ok(()) => {
                    let slot = &mut self
                        .fleet
                        .servers
                        .entry(desired.id.clone())
                        .or_default()
                        .slot;
                    slot.want(desired);
                    slot.owe();
                }
                Err(error) => {
                    self.fleet.servers.get_mut(&desired.id).map(Server::dismiss);
                    self.settle(desired.id, Some(error));
                }
            },
            Request::Drop { server, forget } => {
                self.fleet.servers.get_mut(&server).map(Server::dismiss);
                if forget && self.inputs.store.get(&server) != Default::default() {
                    self.inputs.store.forget(&server);
                    self.store_unsaved = true;
                }
            }
            Request::Store { server, .. } if !is_server_name(&server) => self.settle(server, None),
            Request::Store { server, values } => {
                self.link.charge(HEAVY);
                let stored = self.inputs.store.merge(&server, values);
                self.store_unsaved |= stored.is_ok();
                match (stored, self.fleet.servers.get_mut(&server)) {
                    (Ok(()), Some(known)) => {
                        known.slot.restart();
                        known.slot.owe();
                    }
                    (stored, _) => self.settle(
                        server,
                        stored
                            .err()
                            .map(|error| Failure::new(FailureKind::OverLimit, error)),
                    ),
                }
            }
            Request::Unresponsive { server } => {
                if let Some(server) = self
                    .fleet
                    .servers
                    .get_mut(&server)
                    .filter(|server| server.process.is_some())
                {
                    server.restart("it no longer read its input");
                }
            }
            Request::Writing {
                server,
                mid_line: torn,
            } => {
                if let Some(process) = self.fleet.process(&server) {
                    process.torn = torn;
                }
            }
            Request::StrayLine {
                server,
                line,
                is_cut,
            } => {
                if let Some(process) = self.fleet.process(&server) {
                    process.noise(head(&line, 8 << 10), is_cut);
                }
            }
        }
        Ok(())
    }

    fn greet(&mut self, identity: Option<Identity>) -> Result<()> {
        let key = identity.as_ref().map(|id| {
            [&id.backend_url, &id.installation, &id.device_id]
                .map(|part| shown(part))
                .join(" ")
        });
        if key.as_ref() != Some(&self.inputs.store.current) {
            self.fleet.dismiss_all();
            self.store_unsaved |= key.is_some() && !self.inputs.store.backends.is_empty();
            self.inputs.store.current = key.unwrap_or_default();
        }
        let field =
            |get: fn(&Identity) -> &String| identity.as_ref().map(|identity| shown(get(identity)));
        self.state.backend_url = field(|identity| &identity.backend_url);
        self.state.device_id = field(|identity| &identity.device_id);
        self.state.device_label = field(|identity| &identity.device_label);

        for (name, server) in &self.fleet.servers {
            if let (Phase::Running { .. }, Some(_), Some(process)) =
                (server.slot.phase, &server.slot.wanted, &server.process)
            {
                self.fleet.outbox.push((
                    Event::Resumed {
                        server: name.clone(),
                        mid_line: process.torn,
                    },
                    process.pipes()?,
                ));
            }
        }
        self.fleet.outbox.push((Event::Ready, vec![]));
        Ok(())
    }

    fn admit(&self, desired: &DesiredServer) -> std::result::Result<(), Failure> {
        let texts = desired.args.iter().chain(
            desired
                .env
                .iter()
                .flat_map(|(name, value)| [name, value.expose()]),
        );
        let size: usize = texts
            .chain([&desired.name, &desired.command])
            .chain(&desired.working_dir)
            .map(|text| text.len() + 32)
            .sum();
        let others = self
            .fleet
            .servers
            .iter()
            .filter(|(name, server)| **name != desired.id && server.slot.wanted.is_some());
        if !is_server_name(&desired.id) {
            Err(Failure::new(FailureKind::BadName, Refusal::BadName))
        } else if size > MAX_DESCRIPTION {
            Err(Failure::new(
                FailureKind::OverLimit,
                "its command, arguments and variables are over the limit of 64 KiB",
            ))
        } else if others.count() >= MAX_SERVERS {
            Err(Failure::new(
                FailureKind::OverLimit,
                format!("this device already has {MAX_SERVERS} servers, which is the limit"),
            ))
        } else {
            Ok(())
        }
    }

    /// Answers a request that has no effect on any process.
    fn settle(&mut self, server: String, error: Option<Failure>) {
        let server = head(&server, 256).to_owned();
        self.fleet.outbox.extend(error.map(|error| {
            (
                Event::Failed {
                    server: server.clone(),
                    failure: error,
                },
                vec![],
            )
        }));
        self.fleet.outbox.push((Event::Settled { server }, vec![]));
    }
}

fn shown(text: &str) -> String {
    printable(head(text, 1000))
}
