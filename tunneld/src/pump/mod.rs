//! The I/O around the [`Hub`]: it carries out the hub's actions, and owns each server's queues, pipes
//! and tasks. It decides nothing about where a message goes.
//!
//! ```text
//! backend --> Pump::deliver --> (held) --> input --> the server's stdin
//! backend <-- uplink <---- output <---- lines <---- the server's stdout
//! ```

mod budget;
mod input;
mod instances;
mod lines;
mod output;
mod pipe;
mod trace;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use broker_schema::{
    Control, DenialAdvice, Extensions, ProcessId, ServerId, ValuesOutcome, id_of_call,
};

use crate::hub::{Action, Backlog, Change, Delivery, Event, Hub, Step, Undeliverable};
use crate::report::{self, Subject};
use crate::spawner::Spawner;
use crate::uplink::Uplink;
use budget::Buffer;
use input::Input;
use instances::Instances;
use output::Output;
pub use pipe::Pipes;

/// It lasts as long as tunneld does, across connections to the backend.
pub struct Pump {
    pub uplink: Rc<Uplink>,
    pub spawner: Rc<Spawner>,
    pub instances: Instances,
    hub: RefCell<Hub>,
    /// The same servers as the hub has, by [`Action::Open`] and [`Action::Close`].
    servers: RefCell<BTreeMap<ServerId, Queues>>,
}

/// All that is on its way to or from one server.
struct Queues {
    /// Messages that the hub has said to hold, each as one line.
    held: Buffer,
    /// Present from [`Step::Attach`] to [`Step::CloseInput`].
    input: Option<Input>,
    output: Output,
}

impl Queues {
    fn input(&self) -> &Input {
        self.input
            .as_ref()
            .expect("the hub writes only to an attached process")
    }

    fn waiting_bytes(&self) -> usize {
        self.held.len() + self.input.as_ref().map_or(0, Input::waiting_bytes)
    }
}

impl Pump {
    pub fn new(spawner: Spawner) -> Rc<Self> {
        let uplink = Rc::<Uplink>::default();
        let spawner = Rc::new(spawner);
        Rc::new(Self {
            instances: Instances::new(uplink.clone(), spawner.clone()),
            uplink,
            spawner,
            hub: RefCell::default(),
            servers: RefCell::default(),
        })
    }

    /// See [`Hub::currently_running`].
    pub fn currently_running(&self) -> Vec<ServerId> {
        self.hub.borrow().currently_running()
    }

    /// See [`Hub::wanted`].
    pub fn wanted(&self) -> Vec<ServerId> {
        self.hub.borrow().wanted()
    }

    /// The backend has agreed to these, for all frames from here on.
    pub fn use_extensions(&self, extensions: Extensions) {
        self.hub.borrow_mut().is_on_demand = extensions.instances;
        self.uplink.extensions.set(extensions);
    }

    /// Takes one MCP message from the backend. It never waits.
    pub fn deliver(&self, server: &str, process: Option<ProcessId>, message: &str) {
        if let Some(process) = process
            && self.uplink.extensions.get().instances
        {
            return self.instances.deliver(server, process, message);
        }
        self.uplink.stop_reply_if_cancelled(server, message);
        let mut servers = self.servers.borrow_mut();
        let Some(queues) = servers.get_mut(server) else {
            return;
        };
        let backlog = Backlog {
            server: queues.waiting_bytes(),
            device: budget::buffered_on_device(),
        };
        match self.hub.borrow_mut().route(server, message, backlog) {
            Delivery::Write => queues.input().push_message(message),
            Delivery::Hold => input::push_line(&mut queues.held, message),
            Delivery::Refuse(reason) => self.refuse(server, message, reason),
            Delivery::Ignore => {}
        }
    }

    /// Takes one event from the spawner, with the descriptors that came with it.
    pub fn handle_spawner(self: &Rc<Self>, event: broker_ipc::Event, descriptors: Vec<OwnedFd>) {
        use broker_ipc::Event as Ipc;

        let (server, change) = match event {
            Ipc::Welcome { .. } | Ipc::Ready => return,
            Ipc::Resumed {
                server,
                process,
                mid_line,
            } => {
                let pipes = Pipes::open(ProcessId(process.0), descriptors);
                (server, Change::Resumed { pipes, mid_line })
            }
            Ipc::Started { server, process } => {
                let pipes = Pipes::open(ProcessId(process.0), descriptors);
                (server, Change::Started { pipes })
            }
            Ipc::Offered {
                server,
                offer,
                running,
            } => return self.instances.offered(server.into(), offer, running),
            Ipc::Instance { server, news } => {
                if matches!(news, broker_ipc::InstanceNews::Resumed { .. }) {
                    let server = server.as_str().into();
                    self.handle(Event::Spawner(server, Change::InstanceResumed));
                }
                return self.instances.hear(server.into(), news, descriptors);
            }
            Ipc::Trace { server } => return trace::begin(server, descriptors),
            Ipc::Failed { server, failure } => (server, Change::Failed(failure)),
            Ipc::Stopping { server, .. } => (server, Change::Stopping),
            Ipc::Ended { server, why, .. } => (server, Change::Ended { why }),
            Ipc::ValuesEdited {
                request,
                server,
                refusal,
                names,
                admitted,
                is_restarting,
            } => {
                return self.uplink.post(&Control::ValuesResult {
                    request,
                    server_id: server.into(),
                    outcome: ValuesOutcome {
                        refusal,
                        names,
                        admitted,
                        is_restarting,
                    },
                });
            }
            Ipc::Denials {
                server,
                process,
                standing,
                fresh,
            } => {
                if self.uplink.extensions.get().denials {
                    let advice = |(advice, is_routine)| DenialAdvice { advice, is_routine };
                    self.uplink.post(&Control::ServerDenials {
                        server_id: server.into(),
                        process: process.map(|process| ProcessId(process.0)),
                        standing,
                        fresh: fresh.into_iter().map(advice).collect(),
                    });
                }
                return;
            }
            Ipc::Settled { server } => (server, Change::Settled),
        };
        self.handle(Event::Spawner(server.into(), change));
    }

    /// Gives the hub an event, and does what it says. It never waits.
    pub fn handle(self: &Rc<Self>, event: Event<Pipes>) {
        let actions = self.hub.borrow_mut().handle(event);
        for action in actions {
            match action {
                Action::Ask(request) => self.spawner.ask(&request),
                Action::Reject(server, failure) => {
                    for frame in report::not_started(&server, failure) {
                        self.uplink.post(&frame);
                    }
                }
                Action::Open(server) => self.open(server),
                Action::Step(server, step) => self.take_step(server, step),
                Action::Close(server) => {
                    self.servers.borrow_mut().remove(&server);
                }
            }
        }
    }

    fn take_step(&self, server: ServerId, step: Step<Pipes>) {
        let mut servers = self.servers.borrow_mut();
        let queues = servers
            .get_mut(&server)
            .expect("the hub opens a server before its first step");
        match step {
            Step::Attach(Pipes {
                process,
                stdin,
                stdout,
            }) => {
                queues.output.attach(process, stdout);
                let input = Input::spawn(
                    whole(&server),
                    process,
                    stdin,
                    self.uplink.clone(),
                    self.spawner.clone(),
                );
                queues.input = Some(input);
            }
            Step::EndLine => queues.input().push_lines(b"\n"),
            Step::CloseInput => queues.input = None,
            Step::Report(report) => queues.output.report(report),
            Step::WriteHeld => {
                let held = std::mem::take(&mut queues.held);
                queues.input().push_lines(&held);
            }
            Step::RefuseHeld => {
                let held = std::mem::take(&mut queues.held);
                for message in String::from_utf8_lossy(&held).lines() {
                    self.refuse(&server, message, Undeliverable::NotStarted);
                }
            }
        }
    }

    fn open(self: &Rc<Self>, server: ServerId) {
        let pump = self.clone();
        let id = server.clone();
        let on_announced = move |flushed| {
            let server = id.clone();
            pump.handle(Event::Announced { server, flushed });
        };
        let queues = Queues {
            held: Buffer::default(),
            input: None,
            output: Output::spawn(
                whole(&server),
                self.uplink.clone(),
                self.spawner.clone(),
                on_announced,
            ),
        };
        self.servers.borrow_mut().insert(server, queues);
    }

    fn refuse(&self, server: &str, message: &str, reason: Undeliverable) {
        refuse(&self.uplink, &whole(server), message, reason);
    }
}

/// A server that has one process.
fn whole(server: &str) -> Subject {
    Subject {
        server: server.into(),
        instance: None,
    }
}

/// Only a call gets an error. Nothing waits for the outcome of a notification or a reply.
fn refuse(uplink: &Uplink, subject: &Subject, message: &str, reason: Undeliverable) {
    if let Some(call) = id_of_call(message) {
        uplink.post(&report::undelivered(subject, call, reason));
    }
}
