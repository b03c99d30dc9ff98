//! The frames that wait to be sent, and which of them goes into the next packet.
//!
//! Each server has a *lane*, and lanes take turns. Within a lane, frames begin in the order in which
//! they were queued. A large one is a *transfer*, which goes in pieces. Its [`Order`] says whether the
//! lane's later frames wait for it or take turns with it.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use crate::deflate::{self, Deflater};
use crate::packet::{HEADER, Kind, MAX_OPEN, MAX_OPEN_BYTES, put_record};

/// A frame of up to this size is never cut or compressed.
const SMALL: usize = 4 << 10;
/// What a waiting frame is counted as beyond its size, so that tiny ones are bounded too.
const OVERHEAD: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lane<'a> {
    /// Frames about the device as a whole. They go before every server's.
    Control,
    Server(&'a str),
}

/// How a frame is ordered among the others of its lane.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// It arrives before every later frame. Notifications are sent this way.
    InTurn,
    /// Later frames may pass it, since it is a request or a reply, which its id ties to its call. With
    /// that id it can be cancelled.
    Overtakable { call: Option<String> },
    /// As `InTurn`, and it also arrives after every earlier frame. A process's end is reported
    /// this way, so that its last replies come first.
    Last,
}

/// Bytes that wait to be put into packets.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Backlog {
    /// In one lane, without the transfers that later frames may pass.
    pub blocking: usize,
    /// In that lane.
    pub lane: usize,
    /// In all lanes.
    pub total: usize,
}

/// How to fill one packet.
#[derive(Clone, Copy)]
pub struct Plan {
    pub size: usize,
    pub compress: bool,
}

#[derive(Default)]
pub struct Outgoing {
    /// The packet that is being filled, with room for its header. It is empty if it has no records.
    packet: BytesMut,
    control: Queue,
    /// The lanes that have frames, with the next to have its turn in front.
    servers: VecDeque<(String, Queue)>,
    total: usize,
    open: OpenTransfers,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Frame>,
    /// The overtakable transfers that have left `waiting`, with the next to have its turn in front.
    passing: VecDeque<Frame>,
    waiting_bytes: usize,
    passing_bytes: usize,
    /// `waiting` and `passing` take turns.
    is_passings_turn: bool,
}

struct Frame {
    parts: VecDeque<Bytes>,
    size: usize,
    sent: usize,
    order: Order,
    /// Set once its `Begin` has been written.
    transfer: Option<u32>,
    deflater: Option<Deflater>,
}

/// The transfers that the receiver has open, which must stay within its limits.
#[derive(Default)]
struct OpenTransfers {
    last_id: u32,
    count: usize,
    bytes: usize,
}

/// What one turn of a frame or a lane has added to the packet.
#[derive(PartialEq)]
enum Wrote {
    Nothing,
    Plain,
    /// Nothing may follow it in this packet.
    Deflated,
}

impl Outgoing {
    /// Copies a frame straight into the next packet, if nothing waits and it fits there.
    pub fn try_append(&mut self, parts: &[impl AsRef<[u8]>], plan: Plan) -> bool {
        let size: usize = parts.iter().map(|part| part.as_ref().len()).sum();
        let should_compress = plan.compress && size > SMALL;
        if self.total > 0 || should_compress || self.packet.len() + size > plan.size {
            return false;
        }
        self.open_packet(size);
        put_record(&mut self.packet, Kind::Whole, 0, size);
        for part in parts {
            self.packet.extend_from_slice(part.as_ref());
        }
        true
    }

    pub fn push(&mut self, lane: Lane, parts: Vec<Bytes>, order: Order) {
        let frame = Frame {
            size: parts.iter().map(Bytes::len).sum(),
            parts: parts.into(),
            sent: 0,
            order,
            transfer: None,
            deflater: None,
        };
        self.total += frame.cost();
        if let Lane::Server(name) = lane
            && self.queue(lane).is_none()
        {
            self.servers.push_back((name.into(), Queue::default()));
        }
        let queue = self.queue(lane).expect("it has just been added");
        queue.waiting_bytes += frame.cost();
        queue.waiting.push_back(frame);
    }

    /// Drops the frame of `call`, unless all of it is in packets. Returns whether it was dropped.
    pub fn cancel(&mut self, lane: Lane, call: &str) -> bool {
        let Some(frame) = self.queue(lane).and_then(|queue| queue.remove(call)) else {
            return false;
        };
        self.total -= frame.cost();
        self.servers.retain(|(_, queue)| queue.bytes() > 0);
        if let Some(transfer) = frame.transfer {
            self.open.close(&frame);
            self.open_packet(0);
            put_record(&mut self.packet, Kind::Abort, transfer, 0);
        }
        true
    }

    pub fn backlog(&mut self, lane: Lane) -> Backlog {
        let total = self.total;
        let queue = self.queue(lane);
        Backlog {
            blocking: queue.as_ref().map_or(0, |queue| queue.waiting_bytes),
            lane: queue.map_or(0, |queue| queue.bytes()),
            total,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0 && self.packet.is_empty()
    }

    /// The next packet, whose first [`HEADER`] bytes are for the caller to fill.
    pub fn next_packet(&mut self, plan: Plan) -> Option<BytesMut> {
        if self.total > 0 {
            self.open_packet(self.total.min(plan.size));
            while self.packet.len() < plan.size && self.take_turn(plan) == Wrote::Plain {}
        }
        let packet = std::mem::take(&mut self.packet);
        (packet.len() > HEADER).then_some(packet)
    }

    /// Gives one turn to the first lane that can use it.
    fn take_turn(&mut self, plan: Plan) -> Wrote {
        let before = self.control.bytes();
        let wrote = self.control.write(&mut self.packet, &mut self.open, plan);
        self.total -= before - self.control.bytes();
        if wrote != Wrote::Nothing {
            return wrote;
        }
        for _ in 0..self.servers.len() {
            let (name, mut queue) = self.servers.pop_front().expect("it has been counted");
            let before = queue.bytes();
            let wrote = queue.write(&mut self.packet, &mut self.open, plan);
            self.total -= before - queue.bytes();
            if queue.bytes() > 0 {
                self.servers.push_back((name, queue));
            }
            if wrote != Wrote::Nothing {
                return wrote;
            }
        }
        Wrote::Nothing
    }

    fn open_packet(&mut self, room: usize) {
        // The 32 bytes are for the starts of records.
        self.packet.reserve(HEADER + 32 + room);
        if self.packet.is_empty() {
            self.packet.resize(HEADER, 0);
        }
    }

    fn queue(&mut self, lane: Lane) -> Option<&mut Queue> {
        let Lane::Server(wanted) = lane else {
            return Some(&mut self.control);
        };
        let found = self.servers.iter_mut().find(|(name, _)| name == wanted);
        found.map(|(_, queue)| queue)
    }
}

impl Queue {
    fn bytes(&self) -> usize {
        self.waiting_bytes + self.passing_bytes
    }

    fn remove(&mut self, call: &str) -> Option<Frame> {
        let is_it = |frame: &Frame| matches!(&frame.order, Order::Overtakable { call: Some(id) } if id == call);
        if let Some(index) = self.passing.iter().position(is_it) {
            self.passing_bytes -= self.passing[index].cost();
            return self.passing.remove(index);
        }
        let index = self.waiting.iter().position(is_it)?;
        self.waiting_bytes -= self.waiting[index].cost();
        self.waiting.remove(index)
    }

    fn write(&mut self, packet: &mut BytesMut, open: &mut OpenTransfers, plan: Plan) -> Wrote {
        while let Some(frame) = self.waiting.pop_front_if(|frame| frame.can_be_passed()) {
            self.waiting_bytes -= frame.cost();
            self.passing_bytes += frame.cost();
            self.passing.push_back(frame);
        }
        // If the side whose turn it is has nothing to send, the other has the turn.
        for _ in 0..2 {
            let wrote = if self.is_passings_turn {
                self.write_passing(packet, open, plan)
            } else {
                self.write_waiting(packet, open, plan)
            };
            if wrote != Wrote::Nothing {
                // Small frames keep the turn until they have filled a packet, as one piece does.
                self.is_passings_turn = !self.is_passings_turn
                    && (wrote == Wrote::Deflated || packet.len() >= plan.size);
                return wrote;
            }
            self.is_passings_turn = !self.is_passings_turn;
        }
        Wrote::Nothing
    }

    fn write_waiting(
        &mut self,
        packet: &mut BytesMut,
        open: &mut OpenTransfers,
        plan: Plan,
    ) -> Wrote {
        let Some(frame) = self.waiting.front_mut() else {
            return Wrote::Nothing;
        };
        if frame.order == Order::Last && !self.passing.is_empty() {
            return Wrote::Nothing;
        }
        let wrote = frame.write(packet, open, plan);
        if frame.sent == frame.size {
            self.waiting_bytes -= frame.cost();
            self.waiting.pop_front();
        }
        wrote
    }

    fn write_passing(
        &mut self,
        packet: &mut BytesMut,
        open: &mut OpenTransfers,
        plan: Plan,
    ) -> Wrote {
        for _ in 0..self.passing.len() {
            let mut frame = self.passing.pop_front().expect("it has been counted");
            let wrote = frame.write(packet, open, plan);
            if frame.sent == frame.size {
                self.passing_bytes -= frame.cost();
            } else {
                self.passing.push_back(frame);
            }
            if wrote != Wrote::Nothing {
                return wrote;
            }
        }
        Wrote::Nothing
    }
}

impl Frame {
    /// All of a frame stays in memory until its last piece has been cut.
    fn cost(&self) -> usize {
        self.size + OVERHEAD
    }

    fn can_be_passed(&self) -> bool {
        self.size > SMALL && matches!(self.order, Order::Overtakable { .. })
    }

    /// Writes the frame if it is small, and else its next piece, if the receiver has room for it.
    fn write(&mut self, packet: &mut BytesMut, open: &mut OpenTransfers, plan: Plan) -> Wrote {
        if self.size <= SMALL {
            put_record(packet, Kind::Whole, 0, self.size);
            self.move_bytes(self.size, packet);
            return Wrote::Plain;
        }
        let Some(transfer) = self.transfer.or_else(|| self.begin(packet, open)) else {
            return Wrote::Nothing;
        };
        let left = self.size - self.sent;
        let wrote = if plan.compress {
            let mut piece = BytesMut::new();
            self.move_bytes(left.min(2 * plan.size).min(deflate::MAX_PIECE), &mut piece);
            let piece = self.deflater.get_or_insert_default().compress(&piece);
            put_record(packet, Kind::Deflated, transfer, piece.len());
            packet.extend_from_slice(&piece);
            Wrote::Deflated
        } else {
            let length = left.min(plan.size.saturating_sub(packet.len()).max(SMALL));
            put_record(packet, Kind::Piece, transfer, length);
            self.move_bytes(length, packet);
            Wrote::Plain
        };
        if self.sent == self.size {
            open.close(self);
        }
        wrote
    }

    fn begin(&mut self, packet: &mut BytesMut, open: &mut OpenTransfers) -> Option<u32> {
        if open.count == MAX_OPEN || open.bytes + self.size > MAX_OPEN_BYTES {
            return None;
        }
        open.last_id = open.last_id.wrapping_add(1);
        open.count += 1;
        open.bytes += self.size;
        put_record(packet, Kind::Begin, open.last_id, self.size);
        self.transfer = Some(open.last_id);
        self.transfer
    }

    fn move_bytes(&mut self, mut count: usize, to: &mut BytesMut) {
        self.sent += count;
        while count > 0 {
            let part = &mut self.parts[0];
            let length = count.min(part.len());
            to.extend_from_slice(&part[..length]);
            part.advance(length);
            count -= length;
            if part.is_empty() {
                self.parts.pop_front();
            }
        }
    }
}

impl OpenTransfers {
    fn close(&mut self, frame: &Frame) {
        self.count -= 1;
        self.bytes -= frame.size;
    }
}
