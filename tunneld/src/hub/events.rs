//! What goes into the hub, and what comes out.
//!
//! `P` stands for the pipes of one process. The hub can do nothing with them but hand them back in
//! [`Step::Attach`].

use broker_disk::Values;
use broker_ipc::{Failure, Request};
use broker_schema::{Server, ServerId};

/// Something that may change the table of servers.
#[derive(Debug)]
pub enum Event<P> {
    /// The backend has greeted us, and wants no server but these.
    KeepOnly(Vec<ServerId>),
    /// The backend has described a server, which it wants running if it is enabled.
    Describe(Server),
    /// The backend wants a server stopped, and its stored values deleted.
    Remove(ServerId),
    /// The backend has sent values for a server, which restart it if it runs.
    Store(ServerId, Values),
    /// The spawner has news of a server.
    Spawner(ServerId, Change<P>),
    /// A [`Report::Started`] has been written to the backend's socket or, without `flushed`, dropped
    /// for want of a connection.
    Announced { server: ServerId, flushed: bool },
}

/// The spawner's news of one server. Pipes are absent if they could not be had.
#[derive(Debug)]
pub enum Change<P> {
    /// Its process outlived the last tunneld. With `mid_line`, that one may have died within a line.
    Resumed { pipes: Option<P>, mid_line: bool },
    /// One of its instances outlived the last tunneld.
    InstanceResumed,
    /// It has a new process.
    Started { pipes: Option<P> },
    /// It was refused, or could not be started.
    Failed(Failure),
    /// Its process is being stopped.
    Stopping,
    /// Its process is gone. `why` is absent if the backend asked for that.
    Ended { why: Option<String> },
    /// One of our requests about it has had its whole effect.
    Settled,
}

/// Something for the pump to do. Actions must be carried out in order.
#[derive(Debug, PartialEq)]
pub enum Action<P> {
    /// Send this to the spawner.
    Ask(Request),
    /// Tell the backend of a request that we refused without asking the spawner.
    Reject(ServerId, Failure),
    /// Make a server's queues.
    Open(ServerId),
    /// This comes only between the server's `Open` and its `Close`.
    Step(ServerId, Step<P>),
    /// Drop a server's queues, once the reports in them have been sent.
    Close(ServerId),
}

/// An action on one server's queues.
#[derive(Debug, PartialEq)]
pub enum Step<P> {
    /// Write its messages to this process, and pass on what the process prints.
    Attach(P),
    /// Write a line ending, so that the next message doesn't join half of an earlier one.
    EndLine,
    /// Close the process's stdin, and discard what waits to be written there.
    CloseInput,
    /// Tell the backend, in order with the server's output.
    Report(Report),
    /// Write the held messages to the attached process.
    WriteHeld,
    /// Refuse the held messages as [`Undeliverable::NotStarted`].
    RefuseHeld,
}

/// What the backend is told of a server's process.
#[derive(Debug, PartialEq)]
pub enum Report {
    /// Answer with [`Event::Announced`].
    Started,
    Failed(Failure),
    /// Pass on the rest of its output, and then the reason if there is one.
    Ended {
        why: Option<String>,
    },
}

/// The bytes that are already buffered when a message arrives.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    /// For the message's server: held, or waiting to be written.
    pub server: usize,
    /// On the whole device, in both directions.
    pub device: usize,
}

/// Where one message from the backend goes.
#[derive(Debug, PartialEq)]
pub enum Delivery {
    /// To the attached process.
    Write,
    /// Into a queue, until [`Step::WriteHeld`] or [`Step::RefuseHeld`].
    Hold,
    /// Nowhere. If it is a call, the backend is told why.
    Refuse(Undeliverable),
    /// Nowhere, and in silence, as the protocol has it for a server that we don't know.
    Ignore,
}

/// Why a message can't be given to its server.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Undeliverable {
    TooLarge,
    QueueFull,
    /// It was meant for a process that has died.
    NeedsHandshake,
    NotRunning,
    /// It names a process that has ended or is being stopped.
    ProcessEnded,
    /// It was held for a process that never came.
    NotStarted,
}
