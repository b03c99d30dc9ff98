//! One end of a link. No I/O: frames and packets go in with the time, and packets and frames come out.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::{Bytes, BytesMut};

use crate::incoming::Incoming;
use crate::outgoing::{Backlog, Lane, Order, Outgoing, Plan};
use crate::packet::{HEADER, Header, ProtocolError};
use crate::window::Window;

pub struct Link {
    outgoing: Outgoing,
    incoming: Incoming,
    /// Whether both ends have named the `deflate` extension.
    may_compress: bool,
    /// How many of our numbered packets the peer has, which is the number of the first in `kept`.
    acknowledged: u64,
    /// The packets that the peer may lack, exactly as they were first sent.
    kept: VecDeque<Kept>,
    /// How many of the peer's numbered packets we have.
    received: u64,
    peer_has_calls: bool,
    connection: Connection,
}

struct Kept {
    bytes: Bytes,
    /// If it is being timed: when it left, and the bytes that were then in flight.
    timing: Option<(Instant, usize)>,
}

/// What begins anew with each connection.
#[derive(Default)]
struct Connection {
    window: Window,
    /// How many packets at the front of `kept` have been sent on it, and their size.
    sent: usize,
    in_flight: usize,
    /// The part of `in_flight` that follows the last timed packet.
    untimed: usize,
    /// Bytes acknowledged since the last sample.
    unsampled: usize,
    owes_acknowledgement: bool,
    owes_probe: bool,
}

impl Link {
    pub fn new(may_compress: bool) -> Self {
        Self {
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            may_compress,
            acknowledged: 0,
            kept: VecDeque::new(),
            received: 0,
            peer_has_calls: false,
            connection: Connection::default(),
        }
    }

    /// There is a new connection. Nothing of the last one may be given to [`Self::receive`] after this.
    pub fn connected(&mut self) {
        self.connection = Connection {
            owes_acknowledgement: true,
            owes_probe: true,
            ..Connection::default()
        };
        for packet in &mut self.kept {
            packet.timing = None;
        }
    }

    /// Queues the frame that `parts` make up, if it can go into the next packet as it is. If not, the
    /// caller must [`push`](Self::push) it. This spares most frames an allocation.
    pub fn try_append(&mut self, parts: &[impl AsRef<[u8]>]) -> bool {
        self.outgoing.try_append(parts, self.plan())
    }

    /// Queues a frame of at most 64 MiB. The caller bounds the queue, by its [`Self::backlog`].
    pub fn push(&mut self, lane: Lane, parts: Vec<Bytes>, order: Order) {
        self.outgoing.push(lane, parts, order);
    }

    /// Stops sending the frame of `call`. If this returns true, the peer never gets that frame.
    pub fn cancel(&mut self, lane: Lane, call: &str) -> bool {
        self.outgoing.cancel(lane, call)
    }

    pub fn backlog(&mut self, lane: Lane) -> Backlog {
        self.outgoing.backlog(lane)
    }

    /// Has the peer show life, and acknowledge what it has.
    pub fn probe(&mut self) {
        self.connection.owes_probe = true;
    }

    /// Whether the peer waits for answers, or we for an acknowledgement.
    pub fn is_in_use(&self) -> bool {
        self.peer_has_calls || !self.kept.is_empty()
    }

    pub fn peer_has_calls(&self) -> bool {
        self.peer_has_calls
    }

    /// Whether [`Self::next_packet`] may have one.
    pub fn wants_to_send(&self) -> bool {
        let connection = &self.connection;
        connection.owes_acknowledgement
            || connection.owes_probe
            || connection.sent < self.kept.len()
            || !self.outgoing.is_empty()
    }

    /// The next packet to write. `has_calls` is whether this end has calls in flight.
    pub fn next_packet(&mut self, now: Instant, has_calls: bool) -> Option<Bytes> {
        if self.connection.in_flight == 0 {
            self.connection.window.restart_if_stale(now);
        }
        if self.connection.in_flight < self.connection.window.size() {
            if self.connection.sent < self.kept.len() {
                // A replayed packet has an old header, so what is owed goes ahead of it.
                return Some(self.bare_packet(has_calls).unwrap_or_else(|| self.replay()));
            }
            if let Some(packet) = self.outgoing.next_packet(self.plan()) {
                return Some(self.number(packet, now, has_calls));
            }
        }
        self.bare_packet(has_calls)
    }

    fn plan(&self) -> Plan {
        let window = &self.connection.window;
        Plan {
            size: window.packet_size(),
            compress: self.may_compress && window.is_bottleneck(),
        }
    }

    /// A packet without records, if one is owed.
    fn bare_packet(&mut self, has_calls: bool) -> Option<Bytes> {
        if !self.connection.owes_acknowledgement && !self.connection.owes_probe {
            return None;
        }
        let mut packet = BytesMut::new();
        self.header(None, has_calls).write(&mut packet);
        Some(packet.freeze())
    }

    fn header(&mut self, number: Option<u64>, has_calls: bool) -> Header {
        self.connection.owes_acknowledgement = false;
        Header {
            acknowledge_now: std::mem::take(&mut self.connection.owes_probe),
            has_calls,
            acknowledged: self.received,
            number,
        }
    }

    fn number(&mut self, mut packet: BytesMut, now: Instant, has_calls: bool) -> Bytes {
        let connection = &mut self.connection;
        connection.sent += 1;
        connection.in_flight += packet.len();
        connection.untimed += packet.len();
        let mut timing = None;
        if connection.window.wants_sample(connection.untimed) {
            connection.untimed = 0;
            connection.owes_probe = true;
            timing = Some((now, connection.in_flight));
        }
        let number = self.acknowledged + self.kept.len() as u64;
        self.header(Some(number), has_calls)
            .write(&mut packet[..HEADER]);
        let bytes = packet.freeze();
        self.kept.push_back(Kept {
            bytes: bytes.clone(),
            timing,
        });
        bytes
    }

    /// A replayed packet is not timed, since its acknowledgement may be of its first sending.
    fn replay(&mut self) -> Bytes {
        let connection = &mut self.connection;
        let bytes = self.kept[connection.sent].bytes.clone();
        connection.sent += 1;
        connection.in_flight += bytes.len();
        // Its own flags were chosen for another window, and may not ask for the acknowledgement that
        // opens this one.
        connection.owes_probe |= connection.in_flight >= connection.window.size();
        bytes
    }

    /// Takes one packet from the peer, and appends to `frames` those that it completes.
    pub fn receive(
        &mut self,
        mut packet: Bytes,
        now: Instant,
        frames: &mut Vec<Bytes>,
    ) -> Result<(), ProtocolError> {
        let header = Header::read(&mut packet)?;
        self.peer_has_calls = header.has_calls;
        self.connection.owes_acknowledgement |= header.acknowledge_now;
        self.acknowledge(header.acknowledged, now)?;
        match header.number {
            Some(number) if number == self.received => {
                self.received += 1;
                self.incoming.read(packet, frames)
            }
            Some(number) if number > self.received => Err(ProtocolError::Gap),
            // It has no records, or is a replay of one that we have.
            _ => Ok(()),
        }
    }

    fn acknowledge(&mut self, count: u64, now: Instant) -> Result<(), ProtocolError> {
        // A replayed packet carries an old count.
        let news = count.saturating_sub(self.acknowledged);
        if news > self.kept.len() as u64 {
            return Err(ProtocolError::EarlyAcknowledgement);
        }
        self.acknowledged += news;
        let connection = &mut self.connection;
        for packet in self.kept.drain(..news as usize) {
            // A packet that the peer had from the last connection is acknowledged before it is
            // replayed, and so was never counted as in flight on this one.
            if connection.sent > 0 {
                connection.sent -= 1;
                connection.in_flight -= packet.bytes.len();
                connection.unsampled += packet.bytes.len();
            }
            if let Some((sent_at, in_flight)) = packet.timing {
                let bytes = std::mem::take(&mut connection.unsampled).min(in_flight);
                connection
                    .window
                    .sample(now - sent_at, in_flight, bytes, now);
            }
        }
        connection.untimed = connection.untimed.min(connection.in_flight);
        // The window may have shrunk below what is in flight. If none of those packets asks for an
        // acknowledgement, none would come and sending would stall, so a probe asks for one.
        let is_stalled = connection.in_flight >= connection.window.size()
            && connection.untimed == connection.in_flight;
        connection.owes_probe |= news > 0 && is_stalled;
        Ok(())
    }
}
