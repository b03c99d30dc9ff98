//! The processes of a backend that has the `instances` extension. Each message names its process, so none
//! is ever held, and nothing is guessed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use broker_ipc::{Failure, FailureKind, InstanceNews, InstanceRequest, Offer, Request, Symptom};
use broker_schema::{Control, ProcessId, ServerId};
use broker_text::head;

use super::input::Input;
use super::output::Output;
use super::{Pipes, budget, refuse};
use crate::hub::{Backlog, Report, Undeliverable, check_room};
use crate::report::{self, Subject};
use crate::spawner::Spawner;
use crate::uplink::Uplink;

/// Names from the backend are cut to this, so that a request to the spawner can always be sent.
const MAX_NAME: usize = 256;

pub struct Instances {
    uplink: Rc<Uplink>,
    spawner: Rc<Spawner>,
    by_process: RefCell<HashMap<ProcessId, Instance>>,
}

struct Instance {
    server: ServerId,
    lane: String,
    /// Absent once it is being stopped.
    input: Option<Input>,
    output: Output,
}

impl Instances {
    pub fn new(uplink: Rc<Uplink>, spawner: Rc<Spawner>) -> Self {
        Self {
            uplink,
            spawner,
            by_process: RefCell::default(),
        }
    }

    pub fn start(
        &self,
        server: &str,
        number: u64,
        client: Option<String>,
        colleague: Option<String>,
    ) {
        let cut = |name: String| head(&name, MAX_NAME).into();
        self.spawner.ask(&Request::StartInstance {
            server: head(server, MAX_NAME).into(),
            request: InstanceRequest {
                number,
                client: client.map(cut),
                colleague: colleague.map(cut),
            },
        });
    }

    pub fn stop(&self, process: ProcessId, is_stuck: bool) {
        let instances = self.by_process.borrow();
        let Some(Instance { server, .. }) = instances.get(&process) else {
            return;
        };
        if is_stuck {
            return self.spawner.restart(server, process, Symptom::NotAnswering);
        }
        self.ask_to_stop(server, process);
    }

    fn ask_to_stop(&self, server: &str, process: ProcessId) {
        self.spawner.ask(&Request::StopInstance {
            server: server.into(),
            process: broker_ipc::ProcessId(process.0),
        });
    }

    pub fn deliver(&self, server: &str, process: ProcessId, message: &str) {
        if let Err(reason) = self.write(server, process, message) {
            let subject = Subject {
                server: head(server, MAX_NAME).into(),
                instance: Some(process),
            };
            refuse(&self.uplink, &subject, message, reason);
        }
    }

    fn write(&self, server: &str, process: ProcessId, message: &str) -> Result<(), Undeliverable> {
        let instances = self.by_process.borrow();
        let instance = instances
            .get(&process)
            .filter(|instance| *instance.server == *server)
            .ok_or(Undeliverable::ProcessEnded)?;
        self.uplink.stop_reply_if_cancelled(&instance.lane, message);
        let input = instance.input.as_ref().ok_or(Undeliverable::ProcessEnded)?;
        let backlog = Backlog {
            server: input.waiting_bytes(),
            device: budget::buffered_on_device(),
        };
        check_room(message, backlog)?;
        input.push_message(message);
        Ok(())
    }

    pub fn offered(&self, server: ServerId, offer: Offer, running: Vec<broker_ipc::ProcessId>) {
        let running = running.into_iter().map(on_the_wire).collect();
        self.post(&report::offer(server, offer, running));
    }

    /// Takes the spawner's news of one instance, with the descriptors that came with it.
    pub fn hear(&self, server: ServerId, news: InstanceNews, descriptors: Vec<OwnedFd>) {
        match news {
            InstanceNews::Started {
                request,
                process,
                logs_errors,
            } => {
                let process = on_the_wire(process);
                let Some(instance) = self.attach(&server, process, descriptors) else {
                    let failure = Failure::new(FailureKind::NotStarted, "its pipes were lost");
                    return self.failed(server, request, failure);
                };
                if logs_errors {
                    instance.output.log_first_errors();
                }
                self.by_process.borrow_mut().insert(process, instance);
                self.post(&Control::InstanceStarted {
                    server_id: server,
                    request,
                    process,
                });
            }
            InstanceNews::Resumed { process, mid_line } => {
                let process = on_the_wire(process);
                let Some(instance) = self.attach(&server, process, descriptors) else {
                    return;
                };
                if mid_line && let Some(input) = &instance.input {
                    input.push_lines(b"\n");
                }
                self.by_process.borrow_mut().insert(process, instance);
            }
            InstanceNews::Failed { request, failure } => self.failed(server, request, failure),
            InstanceNews::Stopping { process } => {
                let process = on_the_wire(process);
                if let Some(instance) = self.by_process.borrow_mut().get_mut(&process) {
                    instance.input = None;
                }
                self.post(&Control::InstanceStopping {
                    server_id: server,
                    process,
                });
            }
            InstanceNews::Ended { process, why } => {
                let instance = self.by_process.borrow_mut().remove(&on_the_wire(process));
                if let Some(instance) = instance {
                    instance.output.report(Report::Ended { why });
                }
            }
        }
    }

    /// A process whose pipes did not come is of no use, and is stopped.
    fn attach(
        &self,
        server: &ServerId,
        process: ProcessId,
        descriptors: Vec<OwnedFd>,
    ) -> Option<Instance> {
        let Some(pipes) = Pipes::open(process, descriptors) else {
            self.ask_to_stop(server, process);
            return None;
        };
        let subject = Subject {
            server: server.clone(),
            instance: Some(process),
        };
        let uplink = &self.uplink;
        let spawner = &self.spawner;
        let output = Output::spawn(subject.clone(), uplink.clone(), spawner.clone(), drop);
        output.attach(process, pipes.stdout);
        let lane = subject.lane();
        let input = Input::spawn(
            subject,
            process,
            pipes.stdin,
            uplink.clone(),
            spawner.clone(),
        );
        Some(Instance {
            server: server.clone(),
            lane,
            input: Some(input),
            output,
        })
    }

    fn failed(&self, server_id: ServerId, request: u64, failure: Failure) {
        self.post(&Control::InstanceFailed {
            server_id,
            request,
            error: failure.message,
            failure_kind: Some(report::on_the_wire(failure.kind)),
        });
    }

    /// News may come after a backend without the extension has taken over.
    fn post(&self, frame: &Control) {
        if self.uplink.extensions.get().instances {
            self.uplink.post(frame);
        }
    }
}

fn on_the_wire(process: broker_ipc::ProcessId) -> ProcessId {
    ProcessId(process.0)
}
