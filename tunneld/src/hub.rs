//! The table of servers: where each frame from the backend goes, and what each word of the spawner's
//! changes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use broker_disk::Values;
use broker_ipc::{DesiredServer, Event, Failure, FailureKind, Request};
use broker_schema::{ErrorCode, Server, ServerId, id_of_call, limit};
use broker_text::head;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc::UnboundedSender;

use crate::budget::{Buffer, device_has_room};
use crate::handshake::Handshake;
use crate::input::{Input, push_line};
use crate::output::{self, News, failure};
use crate::spawner::Spawner;
use crate::uplink::{Uplink, error};

/// Twice the limit for a device, so that a whole set can stop while another starts. The spawner
/// enforces the limit itself.
const MAX_ENTRIES: usize = 2 * limit::SERVERS_PER_DEVICE;

/// No rule has a longer name, and a longer one could overfill a request to the spawner.
const MAX_NAME: usize = 64;

struct Entry {
    wanted: bool,
    /// From its start to its end, which is longer than `input` lasts.
    alive: bool,
    input: Option<Input>,
    /// Requests that the spawner has not settled. Frames wait in `held` meanwhile, since they were sent
    /// after the request and belong to the process that comes of it.
    unsettled: u32,
    held: Buffer,
    handshake: Handshake,
    output: UnboundedSender<News>,
    unannounced: Rc<Cell<bool>>,
}

pub struct Hub {
    pub uplink: Uplink,
    pub spawner: Spawner,
    entries: RefCell<BTreeMap<String, Entry>>,
}

impl Hub {
    pub fn new(spawner: Spawner) -> Rc<Self> {
        Rc::new(Self {
            uplink: Uplink::default(),
            spawner,
            entries: RefCell::default(),
        })
    }

    /// The processes that the backend may take to be the ones it knew.
    pub fn running(&self) -> Vec<ServerId> {
        let entries = self.entries.borrow();
        entries
            .iter()
            .filter(|(_, entry)| entry.input.is_some() && !entry.unannounced.get())
            .map(|(id, _)| id.as_str().into())
            .collect()
    }

    pub fn deliver(&self, server: &str, frame: &str) {
        let mut entries = self.entries.borrow_mut();
        let Some(entry) = entries.get_mut(server) else {
            return;
        };
        let waiting = entry.held.len() + entry.input.as_ref().map_or(0, Input::waiting);
        // A server with nothing waiting can always be sent a short frame, whatever the others hold.
        let room = waiting + frame.len() <= limit::BUFFERED_PER_SERVER
            && (device_has_room(frame.len()) || waiting + frame.len() <= 64 << 10);
        let admitted = entry.handshake.admits(frame);
        match &entry.input {
            _ if frame.len() > limit::FRAME => self.refuse(
                server,
                frame,
                ErrorCode::FrameTooLarge,
                "can't be sent a message over 64 MiB",
            ),
            _ if !room => self.refuse(
                server,
                frame,
                ErrorCode::ServerUnavailable,
                "has too much input waiting (128 MiB for a server, 512 MiB for the device)",
            ),
            _ if !admitted => self.refuse(
                server,
                frame,
                ErrorCode::ServerUnavailable,
                "has stopped, and needs a new handshake",
            ),
            _ if entry.unsettled > 0 => push_line(&mut entry.held, frame),
            Some(input) => input.append(|queue| push_line(queue, frame)),
            None => self.refuse(
                server,
                frame,
                ErrorCode::ServerUnavailable,
                "is not running",
            ),
        }
    }

    fn refuse(&self, server: &str, frame: &str, code: ErrorCode, why: &str) {
        if let Some(call) = id_of_call(frame) {
            self.uplink.post(&error(
                server,
                Some(call),
                code,
                format!("{server} {why}; the call was not delivered"),
            ));
        }
    }

    /// The backend's whole desired set is `names`.
    pub fn keep_only(&self, names: &[&str]) {
        let mut entries = self.entries.borrow_mut();
        entries
            .iter_mut()
            .for_each(|(id, entry)| entry.wanted &= names.contains(&id.as_str()));
        entries.retain(|_, entry| !entry.is_vacant());
        self.spawner.ask(&Request::KeepOnly(
            entries
                .iter()
                .filter(|(_, entry)| entry.wanted)
                .map(|(id, _)| id.clone())
                .collect(),
        ));
    }

    pub fn want(self: &Rc<Self>, server: Server) {
        let Server {
            server_id: id,
            name,
            command,
            args,
            env,
            working_dir,
            enabled,
        } = server;
        let id = String::from(id);
        if !enabled {
            return self.dismiss(id, false);
        }
        let request = Request::Want(DesiredServer {
            id: id.clone(),
            name,
            command,
            args,
            env,
            working_dir,
        });
        let refusal = match () {
            () if id.len() > MAX_NAME => {
                Some("a server's id must equal its name, of 1 to 64 letters, digits and `-`".into())
            }
            () if !self.entries.borrow().contains_key(&id)
                && self.entries.borrow().len() >= MAX_ENTRIES =>
            {
                Some("this device has too many servers; the limit is 256".into())
            }
            () => (!self.spawner.ask(&request)).then(|| {
                "its command, arguments and variables are over the limit of 64 KiB".into()
            }),
        };
        match refusal {
            Some(why) => {
                let kind = if id.len() > MAX_NAME {
                    FailureKind::BadName
                } else {
                    FailureKind::OverLimit
                };
                self.fail(&id, Failure { kind, message: why });
                self.dismiss(id, false);
            }
            None => self.with(id, |entry| {
                (entry.wanted, entry.unsettled) = (true, entry.unsettled + 1);
                entry.handshake.renewed();
            }),
        }
    }

    pub fn dismiss(self: &Rc<Self>, server: String, forget: bool) {
        if server.len() <= MAX_NAME {
            self.spawner.ask(&Request::Drop {
                server: server.clone(),
                forget,
            });
            self.with(server, |entry| (entry.wanted, entry.input) = (false, None));
        }
    }

    pub fn store(self: &Rc<Self>, server: String, values: Values) {
        if server.len() <= MAX_NAME
            && self.spawner.ask(&Request::Store {
                server: server.clone(),
                values,
            })
        {
            self.with(server, |entry| entry.unsettled += 1);
        } else {
            self.fail(
                &server,
                Failure::new(
                    FailureKind::OverLimit,
                    broker_disk::ValuesTooLarge::ForServer,
                ),
            );
        }
    }

    fn fail(&self, server: &str, why: Failure) {
        failure(head(server, 256).into(), why)
            .iter()
            .for_each(|frame| self.uplink.post(frame));
    }

    pub fn hear(self: &Rc<Self>, event: Event, pipes: Vec<OwnedFd>) {
        match event {
            Event::Welcome { .. } | Event::Ready => {}
            Event::Resumed {
                server,
                mid_line: torn,
            } => self.with(server.clone(), |entry| {
                (entry.wanted, entry.handshake) = (true, Handshake::past());
                self.attach(&server, entry, pipes);
                if let Some(input) = entry.input.as_ref().filter(|_| torn) {
                    input.append(|queue| push_line(queue, ""));
                }
            }),
            Event::Started { server } => self.with(server.clone(), |entry| {
                entry.tell(News::Started);
                self.attach(&server, entry, pipes);
            }),
            Event::Failed { server, failure } => {
                self.with(server, |entry| entry.tell(News::Failed(failure)))
            }
            Event::Stopping { server } => self.with(server, |entry| entry.input = None),
            Event::Ended { server, why } => self.with(server, |entry| {
                (entry.alive, entry.input) = (false, None);
                entry.handshake.ended(why.is_some());
                entry.tell(News::Ended(why));
            }),
            Event::Settled { server } => {
                self.with(server.clone(), |entry| self.settle(&server, entry))
            }
        }
    }

    fn attach(self: &Rc<Self>, server: &str, entry: &mut Entry, pipes: Vec<OwnedFd>) {
        let open = || -> io::Result<_> {
            let [stdin, stdout] =
                <[OwnedFd; 2]>::try_from(pipes).map_err(|_| io::ErrorKind::NotFound)?;
            Ok((
                Sender::from_owned_fd(stdin)?,
                Receiver::from_owned_fd(stdout)?,
            ))
        };
        // Without pipes it is being stopped already, and its end will be reported.
        let Ok((stdin, stdout)) = open() else { return };

        entry.alive = true;
        entry.tell(News::Pipe(stdout));
        entry.input = Some(Input::new(stdin, self.clone(), server.into()));
    }

    fn settle(&self, server: &str, entry: &mut Entry) {
        entry.unsettled = entry.unsettled.saturating_sub(1);
        if entry.unsettled > 0 {
            return;
        }
        let held = std::mem::take(&mut entry.held);
        match &entry.input {
            Some(input) => {
                input.append(|queue| queue.change(|bytes| bytes.extend_from_slice(&held)))
            }
            None => String::from_utf8_lossy(&held).lines().for_each(|frame| {
                self.refuse(
                    server,
                    frame,
                    ErrorCode::ServerUnavailable,
                    "could not be started",
                )
            }),
        }
        if entry.unannounced.take() && entry.input.is_some() {
            entry.tell(News::Started);
        }
    }

    /// Changes a server's entry, which exists for as long as there is anything to remember.
    fn with(self: &Rc<Self>, server: String, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(server.clone()).or_insert_with(|| {
            let unannounced = Rc::new(Cell::new(false));
            let output = output::spawn(self.clone(), server.clone(), unannounced.clone());
            Entry {
                wanted: false,
                alive: false,
                input: None,
                unsettled: 0,
                held: Buffer::default(),
                handshake: Handshake::default(),
                output,
                unannounced,
            }
        });
        change(entry);
        if entry.is_vacant() {
            entries.remove(&server);
        }
    }
}

impl Entry {
    fn tell(&self, news: News) {
        let _ = self.output.send(news);
    }

    fn is_vacant(&self) -> bool {
        !self.wanted && !self.alive && self.unsettled == 0
    }
}
