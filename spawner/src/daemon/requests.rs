//! All that tunneld can ask, in one `match`. Every name and size is checked again here.

use broker_disk::log;
use broker_disk::state::{ConnectionState, Identity};
use broker_ipc::{
    DesiredServer, Event, Failure, FailureKind, InstanceNews, InstanceRequest, Request, Symptom,
};
use broker_policy::Refusal;
use broker_text::name::{ColleagueId, ServerName};
use broker_text::{head, printable};

use super::Daemon;
use crate::link::LinkError;
use crate::reconcile::Phase;
use crate::server::Server;
use crate::{MAX_SERVERS, pool};

/// With [`MAX_SERVERS`], this bounds our memory and the size of `pending.json`.
const MAX_DESCRIPTION: usize = 64 << 10;
/// What a string costs beyond its bytes, so that a flood of empty ones counts too.
const PER_STRING: usize = 32;
const MAX_STRAY_LINE: usize = 8 << 10;
const MAX_CLIENT_NAME: usize = 100;

impl Daemon {
    /// An error ends the link.
    pub(super) fn handle(&mut self, request: Request) -> Result<(), LinkError> {
        match request {
            Request::Hello(identity) => {
                self.use_identity(identity);
                self.list_running().map_err(LinkError::Descriptor)?;
                self.traces.clear();
                self.follow_traces();
            }
            Request::Connection { state, error } => self.connection_changed(state, error),
            Request::KeepOnly(names) => {
                self.servers.offline_since = None;
                for (name, server) in &mut self.servers.by_name {
                    if !names.contains(&**name) {
                        server.dismiss();
                    }
                }
            }
            Request::Want(desired) => self.want(desired, Server::want_running),
            Request::WantOnDemand(desired) => self.want(desired, Server::want_on_demand),
            Request::StartInstance { server, request } => self.start_instance(&server, request),
            Request::StopInstance { server, process } => {
                if let Some(server) = self.servers.by_name.get_mut(server.as_str()) {
                    server.pool.stop(process, None);
                }
            }
            Request::Drop { server, forget } => {
                self.servers.dismiss(&server);
                if forget && self.settings.values.forget(&server) {
                    self.outputs.has_unsaved_values = true;
                }
            }
            Request::Store { server, values } => self.store(&server, values),
            Request::KeepValues(known) => self.keep_values(known),
            Request::EditValues {
                request,
                server,
                set,
                unset,
            } => self.edit_values(request, &server, set, &unset),
            Request::Unresponsive {
                server,
                process,
                symptom,
            } => {
                if let Some(server) = self.servers.by_name.get_mut(server.as_str()) {
                    let reason = match symptom {
                        Symptom::NotReading => "it no longer read its input",
                        Symptom::ClosedOutput => "it had closed its output",
                        Symptom::NotAnswering => {
                            "it had answered nothing, not even a ping, for 120 s"
                        }
                    };
                    server.replace(process, reason);
                }
            }
            Request::Writing {
                server,
                process,
                mid_line,
            } => {
                if let Some(process) = self.servers.process(&server, process) {
                    process.mid_line = mid_line;
                }
            }
            Request::StrayLine {
                server,
                process,
                line,
                is_cut,
            } => {
                if let Some(process) = self.servers.process(&server, process) {
                    let start = head(&line, MAX_STRAY_LINE);
                    self.scrubber.stray_line(
                        process.stderr,
                        start.into(),
                        is_cut || start.len() < line.len(),
                    );
                }
            }
        }
        Ok(())
    }

    /// Servers and values belong to one backend, so a change of backend stops every server.
    fn use_identity(&mut self, identity: Option<Identity>) {
        let values = &mut self.settings.values;
        let key = identity.as_ref().map(|identity| {
            let parts = [
                &identity.backend_url,
                &identity.installation,
                &identity.device_id,
            ];
            parts.map(|part| bounded(part)).join(" ")
        });
        if key.as_ref() != Some(&values.current) {
            self.servers.dismiss_all();
            self.known_servers.clear();
            self.outputs.has_unsaved_values |= key.is_some() && !values.backends.is_empty();
            values.current = key.unwrap_or_default();
        }
        let state = &mut self.outputs.state;
        state.backend_url = identity
            .as_ref()
            .map(|identity| bounded(&identity.backend_url));
        state.device_id = identity
            .as_ref()
            .map(|identity| bounded(&identity.device_id));
        state.device_label = identity
            .as_ref()
            .map(|identity| bounded(&identity.device_label));
    }

    /// Hands a new tunneld the servers that have outlived the last one.
    fn list_running(&mut self) -> std::io::Result<()> {
        for (name, server) in &self.servers.by_name {
            for process in server.pool.running_processes() {
                let event = Event::Instance {
                    server: name.to_string(),
                    news: InstanceNews::Resumed {
                        process: process.id,
                        mid_line: process.mid_line,
                    },
                };
                self.servers.outbox.push((event, process.copy_pipes()?));
            }
            let single = &server.single;
            if let Some(process) = &single.process
                && matches!(single.slot.phase, Phase::Running { .. })
                && single.slot.wanted.is_some()
            {
                let event = Event::Resumed {
                    server: name.to_string(),
                    process: process.id,
                    mid_line: process.mid_line,
                };
                self.servers.outbox.push((event, process.copy_pipes()?));
            }
        }
        self.servers.outbox.push((Event::Ready, vec![]));
        Ok(())
    }

    fn connection_changed(&mut self, state: ConnectionState, error: Option<String>) {
        self.outputs.state.connection_state = state;
        self.outputs.state.last_error = error.as_deref().map(bounded);
        if state == ConnectionState::Connected {
            self.outputs.state.last_connected_at = Some(log::now());
        } else {
            self.servers.go_offline();
        }
        if state == ConnectionState::NeedsReauth {
            self.servers.dismiss_all();
        }
    }

    /// This only records the request. The policy is asked when the server is about to start.
    fn want(&mut self, desired: DesiredServer, mark_wanted: fn(&mut Server, DesiredServer)) {
        match self.check_limits(&desired) {
            Ok(name) => {
                let server = self.servers.by_name.entry(name).or_default();
                mark_wanted(server, desired);
                server.single.slot.add_pending_ack();
            }
            Err(failure) => {
                self.servers.dismiss(&desired.id);
                self.settle_now(&desired.id, Some(failure));
            }
        }
    }

    /// This only queues the request. The pool's next step asks the policy and starts the process.
    fn start_instance(&mut self, name: &str, request: InstanceRequest) {
        let number = request.number;
        let outcome = match self.servers.by_name.get_mut(name) {
            Some(server) => check_start(request).and_then(|start| server.pool.request(start)),
            None => Err(pool::not_offered()),
        };
        if let Err(failure) = outcome {
            let event = Event::Instance {
                server: head(name, 256).into(),
                news: InstanceNews::Failed {
                    request: number,
                    failure,
                },
            };
            self.servers.outbox.push((event, vec![]));
        }
    }

    fn check_limits(&self, desired: &DesiredServer) -> Result<ServerName, Failure> {
        let Ok(name) = desired.id.parse() else {
            return Err(Failure::new(FailureKind::BadName, Refusal::BadName));
        };
        let variables = desired
            .env
            .iter()
            .flat_map(|(name, value)| [name, value.expose()]);
        let texts = [&desired.name, &desired.command]
            .into_iter()
            .chain(&desired.args)
            .chain(&desired.working_dir)
            .chain(variables);
        if texts.map(|text| text.len() + PER_STRING).sum::<usize>() > MAX_DESCRIPTION {
            let why = "its command, arguments and variables are over the limit of 64 KiB";
            return Err(Failure::new(FailureKind::OverLimit, why));
        }
        let others = self
            .servers
            .by_name
            .iter()
            .filter(|(other, server)| **other != name && server.is_wanted());
        if others.count() >= MAX_SERVERS {
            let why = format!("this device already has {MAX_SERVERS} servers, which is the limit");
            return Err(Failure::new(FailureKind::OverLimit, why));
        }
        Ok(name)
    }

    /// Answers a request that has no effect on any process. `name` has not been checked.
    pub(super) fn settle_now(&mut self, name: &str, failure: Option<Failure>) {
        let server = head(name, 256).to_owned();
        if let Some(failure) = failure {
            self.servers.outbox.push((
                Event::Failed {
                    server: server.clone(),
                    failure,
                },
                vec![],
            ));
        }
        self.servers
            .outbox
            .push((Event::Settled { server }, vec![]));
    }
}

fn check_start(request: InstanceRequest) -> Result<pool::Start, Failure> {
    let parse = |id: String| {
        let why = "a colleague's id is 16 digits of lowercase hexadecimal";
        ColleagueId::parse(&id).ok_or_else(|| Failure::new(FailureKind::BadName, why))
    };
    let client = request.client.as_deref();
    Ok(pool::Start {
        number: request.number,
        client: client.map(|client| printable(head(client, MAX_CLIENT_NAME))),
        colleague: request.colleague.map(parse).transpose()?,
    })
}

/// tunneld's text, made fit for `state.json`.
fn bounded(text: &str) -> String {
    printable(head(text, 1000))
}
