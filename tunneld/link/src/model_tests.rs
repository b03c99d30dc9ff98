//! Two ends and a network that loses, cuts and replays: no frame may be lost, doubled or out of order.
//!
//! One test tries every sequence of moves up to a depth, and one tries long random ones.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use proptest::prelude::*;

use crate::{Lane, Link, Order};

const LANES: [Lane; 3] = [Lane::Server("a"), Lane::Server("b"), Lane::Control];

/// Each names the end, 0 or 1, that makes it.
#[derive(Debug, Clone, Copy)]
enum Move {
    Queue {
        end: usize,
        lane: usize,
        size: usize,
        order: Kind,
    },
    /// Cancels the latest overtakable frame.
    Cancel(usize),
    /// Puts one packet on the network.
    Write(usize),
    /// Takes the next packet from the network.
    Read(usize),
    /// The same, and the packet is then read a second time.
    ReadTwice(usize),
    /// What is on its way to this end vanishes, as does all that follows on this connection.
    Lose(usize),
    /// What is on its way vanishes, and there is a new connection.
    Reconnect,
    /// Time passes, which is what makes a sender compress and its window shrink.
    Wait(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    InTurn,
    Overtakable,
    Last,
}

struct Sent {
    lane: usize,
    kind: Kind,
    bytes: Bytes,
    is_cancelled: bool,
}

struct End {
    link: Link,
    sent: Vec<Sent>,
    received: Vec<Bytes>,
    inbound: VecDeque<Bytes>,
    is_deaf: bool,
}

struct World {
    ends: [End; 2],
    now: Instant,
}

/// A frame starts with its number. The rest depends on both that and the position, so that a piece in
/// the wrong place shows.
fn content(number: usize, size: usize) -> Bytes {
    let mut bytes = (number as u32).to_be_bytes().to_vec();
    let unit: Vec<u8> = (0..size.min(251))
        .map(|at| (at * (number + 1)) as u8)
        .collect();
    bytes.extend(unit.repeat(size / 251));
    bytes.into()
}

impl World {
    fn new() -> Self {
        let end = || End {
            link: Link::new(true),
            sent: Vec::new(),
            received: Vec::new(),
            inbound: VecDeque::new(),
            is_deaf: false,
        };
        Self {
            ends: [end(), end()],
            now: Instant::now(),
        }
    }

    fn play(&mut self, next: Move) {
        match next {
            Move::Queue {
                end,
                lane,
                size,
                order,
            } => self.ends[end].queue(lane, size, order),
            Move::Cancel(end) => self.ends[end].cancel(),
            Move::Write(end) => {
                self.write(end);
            }
            Move::Read(end) => {
                self.read(end);
            }
            Move::ReadTwice(end) => {
                let inbound = &mut self.ends[end].inbound;
                if let Some(packet) = inbound.front().cloned() {
                    inbound.push_front(packet);
                }
                self.read(end);
                self.read(end);
            }
            Move::Lose(end) => {
                self.ends[end].inbound.clear();
                self.ends[end].is_deaf = true;
            }
            Move::Reconnect => {
                for end in &mut self.ends {
                    end.inbound.clear();
                    end.is_deaf = false;
                    end.link.connected();
                }
            }
            Move::Wait(milliseconds) => self.now += Duration::from_millis(milliseconds),
        }
    }

    fn write(&mut self, end: usize) -> bool {
        let Some(packet) = self.ends[end].link.next_packet(self.now, false) else {
            return false;
        };
        let other = &mut self.ends[1 - end];
        if !other.is_deaf {
            other.inbound.push_back(packet);
        }
        true
    }

    fn read(&mut self, end: usize) -> bool {
        let end = &mut self.ends[end];
        let Some(packet) = end.inbound.pop_front() else {
            return false;
        };
        end.link
            .receive(packet, self.now, &mut end.received)
            .unwrap();
        true
    }

    /// Lets the network work until both ends are quiet, with no timer to help them, and checks what came.
    fn settle_and_check(mut self) {
        if self.ends.iter().any(|end| end.is_deaf) {
            self.play(Move::Reconnect);
        }
        while [self.write(0), self.write(1), self.read(0), self.read(1)].contains(&true) {}
        check(&self.ends[0].sent, &self.ends[1].received);
        check(&self.ends[1].sent, &self.ends[0].received);
    }
}

impl End {
    fn queue(&mut self, lane: usize, size: usize, kind: Kind) {
        let number = self.sent.len();
        let bytes = content(number, size);
        let order = match kind {
            Kind::InTurn => Order::InTurn,
            Kind::Overtakable => Order::Overtakable {
                call: Some(number.to_string()),
            },
            Kind::Last => Order::Last,
        };
        let parts = vec![bytes.slice(..3), bytes.slice(3..)];
        if !self.link.try_append(&parts) {
            self.link.push(LANES[lane], parts, order);
        }
        self.sent.push(Sent {
            lane,
            kind,
            bytes,
            is_cancelled: false,
        });
    }

    fn cancel(&mut self) {
        let is_open = |sent: &Sent| sent.kind == Kind::Overtakable && !sent.is_cancelled;
        if let Some(number) = self.sent.iter().rposition(is_open) {
            let sent = &mut self.sent[number];
            sent.is_cancelled = self.link.cancel(LANES[sent.lane], &number.to_string());
        }
    }
}

fn check(sent: &[Sent], received: &[Bytes]) {
    let mut arrived = BTreeSet::new();
    for bytes in received {
        let number = u32::from_be_bytes(bytes[..4].try_into().unwrap()) as usize;
        let frame = &sent[number];
        assert!(frame.bytes == bytes, "frame {number} was damaged");
        assert!(!frame.is_cancelled, "frame {number} was cancelled");
        assert!(arrived.insert(number), "frame {number} was doubled");
        for (earlier, other) in sent[..number].iter().enumerate() {
            let may_be_passed = other.kind == Kind::Overtakable && frame.kind != Kind::Last;
            let must_be_here = other.lane == frame.lane && !other.is_cancelled && !may_be_passed;
            assert!(
                !must_be_here || arrived.contains(&earlier),
                "frame {number} passed {earlier}"
            );
        }
    }
    let expected = sent.iter().filter(|frame| !frame.is_cancelled).count();
    assert_eq!(arrived.len(), expected, "a frame was lost");
}

#[test]
fn every_order_of_six_moves_delivers_each_frame_once_and_in_order() {
    let moves = [
        Move::Write(0),
        Move::Write(1),
        Move::Read(0),
        Move::ReadTwice(1),
        Move::Lose(0),
        Move::Lose(1),
        Move::Reconnect,
    ];
    let depth = 6;
    for mut choices in 0..moves.len().pow(depth) {
        let mut world = World::new();
        // Each write finds a new frame waiting, so that there are packets to lose at every step.
        for _ in 0..depth {
            let next = moves[choices % moves.len()];
            choices /= moves.len();
            if let Move::Write(end) = next {
                world.ends[end].queue(0, 0, Kind::InTurn);
            }
            world.play(next);
        }
        world.settle_and_check();
    }
}

fn any_move() -> impl Strategy<Value = Move> {
    let end = || 0..2usize;
    let size = prop_oneof![3 => 0..600usize, 1 => 3_000..6_000usize, 2 => 10_000..150_000usize];
    let order = prop_oneof![
        Just(Kind::InTurn),
        Just(Kind::Overtakable),
        Just(Kind::Last)
    ];
    let queue = |(end, lane, size, order)| Move::Queue {
        end,
        lane,
        size,
        order,
    };
    prop_oneof![
        6 => (end(), 0..LANES.len(), size, order).prop_map(queue),
        1 => end().prop_map(Move::Cancel),
        12 => end().prop_map(Move::Write),
        8 => end().prop_map(Move::Read),
        1 => end().prop_map(Move::ReadTwice),
        1 => end().prop_map(Move::Lose),
        1 => Just(Move::Reconnect),
        3 => prop_oneof![0..50u64, 300..2000u64].prop_map(Move::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, failure_persistence: None, ..Default::default() })]
    #[test]
    fn any_history_with_transfers_delivers_each_frame_once_and_in_order(moves in prop::collection::vec(any_move(), 0..200)) {
        let mut world = World::new();
        for next in moves {
            world.play(next);
        }
        world.settle_and_check();
    }
}
