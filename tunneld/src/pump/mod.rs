//! The I/O around the [`Hub`]: it carries out the hub's actions, and owns each server's queues, pipes
//! and tasks. It decides nothing about where a message goes.
//!
//! ```text
//! backend --> Pump::deliver --> (held) --> input --> the server's stdin
//! backend <-- uplink <---- output <---- lines <---- the server's stdout
//! ```

mod budget;
mod input;
mod lines;
mod output;
mod pipe;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use broker_schema::{
    Control, DenialAdvice, Extensions, ProcessId, ServerId, ValuesOutcome, id_of_call,
};

use crate::hub::{Action, Backlog, Change, Delivery, Event, Hub, Step, Undeliverable};
use crate::report;
use crate::spawner::Spawner;
use crate::uplink::Uplink;
use budget::Buffer;
use input::Input;
use output::Output;
pub use pipe::Pipes;

/// It lasts as long as tunneld does, across connections to the backend.
pub struct Pump {
    pub uplink: Rc<Uplink>,
    pub spawner: Rc<Spawner>,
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
        Rc::new(Self {
            uplink: Rc::default(),
            spawner: Rc::new(spawner),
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
        self.hub.borrow_mut().names_processes = extensions.process_ids;
        self.uplink.extensions.set(extensions);
    }

    /// Takes one MCP message from the backend. It never waits.
    pub fn deliver(&self, server: &str, process: Option<ProcessId>, message: &str) {
        self.uplink.stop_reply_if_cancelled(server, message);
        let mut servers = self.servers.borrow_mut();
        let Some(queues) = servers.get_mut(server) else {
            return;
        };
        let process = process.and_then(|process| self.uplink.name(process));
        let backlog = Backlog {
            server: queues.waiting_bytes(),
            device: budget::buffered_on_device(),
        };
        match self
            .hub
            .borrow_mut()
            .route(server, process, message, backlog)
        {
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
                let process = ProcessId(process.0);
                let pipes = Pipes::open(process, descriptors);
                (
                    server,
                    Change::Resumed {
                        process,
                        pipes,
                        mid_line,
                    },
                )
            }
            Ipc::Started { server, process } => {
                let process = ProcessId(process.0);
                let pipes = Pipes::open(process, descriptors);
                (server, Change::Started { process, pipes })
            }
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
                standing,
                fresh,
            } => {
                if self.uplink.extensions.get().denials {
                    let advice = |(advice, is_routine)| DenialAdvice { advice, is_routine };
                    self.uplink.post(&Control::ServerDenials {
                        server_id: server.into(),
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
                    server,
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
                server.clone(),
                self.uplink.clone(),
                self.spawner.clone(),
                on_announced,
            ),
        };
        self.servers.borrow_mut().insert(server, queues);
    }

    /// Only a call gets an error. Nothing waits for the outcome of a notification or a reply.
    fn refuse(&self, server: &str, message: &str, reason: Undeliverable) {
        if let Some(call) = id_of_call(message) {
            self.uplink
                .post(&report::undelivered(&server.into(), call, reason));
        }
    }
}
