//! A link on a simulated network of a given speed, and with a peer that breaks the rules.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use broker_liveness::Traffic;
use bytes::{Bytes, BytesMut};

use crate::deflate::{Deflater, MAX_PIECE};
use crate::packet::{Header, Kind, MAX_FRAME, MAX_OPEN, put_record};
use crate::{Lane, Link, Order, ProtocolError, SharedLink};

const STEP: Duration = Duration::from_micros(100);

/// End 0 sends to end 1 over a network that queues without limit.
struct Network {
    ends: [Link; 2],
    /// The packets on their way to each end, with when they arrive.
    inbound: [VecDeque<(Instant, Bytes)>; 2],
    free_at: [Instant; 2],
    now: Instant,
    bytes_per_second: f64,
    one_way: Duration,
    carried: usize,
    received: Vec<Bytes>,
}

impl Network {
    fn new(bytes_per_second: f64, round_trip: Duration, may_compress: bool) -> Self {
        let now = Instant::now();
        let mut network = Self {
            ends: [Link::new(may_compress), Link::new(may_compress)],
            inbound: Default::default(),
            free_at: [now; 2],
            now,
            bytes_per_second,
            one_way: round_trip / 2,
            carried: 0,
            received: Vec::new(),
        };
        network.send("s", b"hello".to_vec(), None);
        network.run_for(2 * round_trip + 5 * STEP);
        network.received.clear();
        network
    }

    fn send(&mut self, lane: &str, frame: Vec<u8>, call: Option<&str>) {
        let call = call.map(String::from);
        self.ends[0].push(
            Lane::Server(lane),
            vec![frame.into()],
            Order::Overtakable { call },
        );
    }

    fn step(&mut self) {
        self.now += STEP;
        for end in 0..2 {
            while let Some((_, packet)) = self.inbound[end].pop_front_if(|(at, _)| *at <= self.now)
            {
                self.ends[end]
                    .receive(packet, self.now, &mut self.received)
                    .unwrap();
            }
            while let Some(packet) = self.ends[end].next_packet(self.now, false) {
                let takes = Duration::from_secs_f64(packet.len() as f64 / self.bytes_per_second);
                self.free_at[end] = self.free_at[end].max(self.now) + takes;
                self.carried += packet.len();
                self.inbound[1 - end].push_back((self.free_at[end] + self.one_way, packet));
            }
        }
    }

    fn run_for(&mut self, time: Duration) {
        let until = self.now + time;
        while self.now < until {
            self.step();
        }
    }

    /// The simulated time until the next frame arrives.
    fn next_frame(&mut self) -> (Duration, Bytes) {
        let start = self.now;
        while self.received.is_empty() {
            assert!(self.now - start < Duration::from_secs(60), "it has stalled");
            self.step();
        }
        (self.now - start, self.received.remove(0))
    }
}

fn two_megabits() -> Network {
    Network::new(250e3, Duration::from_millis(50), false)
}

#[test]
fn a_small_frame_passes_a_large_one_in_any_lane_and_the_network_stays_full() {
    let mut network = two_megabits();
    let start = network.now;
    network.send("s", vec![0; 5_000_000], None);
    for lane in ["s", "t"].repeat(8) {
        network.run_for(Duration::from_millis(300));
        network.send(lane, b"small".to_vec(), None);
        let (took, frame) = network.next_frame();
        assert_eq!(frame, "small");
        assert!(took < Duration::from_millis(700), "{took:?}");
    }
    assert_eq!(network.next_frame().1.len(), 5_000_000);
    assert!(network.now - start < Duration::from_secs(21));
}

#[test]
fn a_long_fast_network_is_filled_too() {
    let mut network = Network::new(50e6, Duration::from_millis(100), false);
    network.send("s", vec![0; 50_000_000], None);
    assert!(network.next_frame().0 < Duration::from_secs(2));
}

#[test]
fn a_cancelled_transfer_stops() {
    let mut network = two_megabits();
    network.send("s", vec![0; 5_000_000], Some("7"));
    network.run_for(Duration::from_secs(1));
    assert!(network.ends[0].cancel(Lane::Server("s"), "7"));
    network.run_for(Duration::from_secs(5));
    assert!(network.carried < 500_000 && network.received.is_empty());
}

#[test]
fn frames_are_compressed_on_a_slow_network_and_not_on_a_fast_one() {
    let text = include_str!("outgoing.rs").repeat(50).into_bytes();
    for (speed, round_trip, is_compressed) in [(1.25e6, 50_000, true), (1e9, 100, false)] {
        let mut network = Network::new(speed, Duration::from_micros(round_trip), true);
        network.send("s", text.clone(), None);
        assert!(network.next_frame().1 == text);
        assert_eq!(network.carried < text.len() / 3, is_compressed);
        assert_eq!(network.carried > text.len(), !is_compressed);
    }
}

#[test]
fn more_transfers_than_may_be_open_all_arrive() {
    let mut network = Network::new(1e9, STEP, false);
    for lane in 0..3 * MAX_OPEN {
        network.send(&lane.to_string(), vec![0; 100_000], None);
    }
    for _ in 0..3 * MAX_OPEN {
        assert_eq!(network.next_frame().1.len(), 100_000);
    }
}

/// Gives a new link one packet. Each record is its kind, transfer, length and bytes.
fn receive(
    acknowledged: u64,
    number: u64,
    records: &[(Kind, u32, usize, &[u8])],
) -> Result<(), ProtocolError> {
    let mut packet = BytesMut::new();
    let header = Header {
        acknowledge_now: false,
        has_calls: false,
        acknowledged,
        number: Some(number),
    };
    header.write(&mut packet);
    for &(kind, transfer, length, bytes) in records {
        put_record(&mut packet, kind, transfer, length);
        packet.extend_from_slice(bytes);
    }
    Link::new(true).receive(packet.freeze(), Instant::now(), &mut Vec::new())
}

#[test]
fn a_peer_that_breaks_a_rule_or_a_limit_is_refused() {
    use ProtocolError::*;

    let begin = |transfer, size| (Kind::Begin, transfer, size, &b""[..]);
    let deflated = |size| Deflater::default().compress(&vec![0; size]);
    let expand = |size, piece: &[u8]| {
        receive(
            0,
            0,
            &[begin(1, size), (Kind::Deflated, 1, piece.len(), piece)],
        )
    };

    assert_eq!(receive(1, 0, &[]), Err(EarlyAcknowledgement));
    assert_eq!(receive(0, 1, &[]), Err(Gap));
    assert_eq!(receive(0, 0, &[(Kind::Whole, 0, 3, b"{}")]), Err(Malformed));
    assert_eq!(
        receive(0, 0, &[(Kind::Piece, 1, 2, b"{}")]),
        Err(WrongTransfer)
    );
    assert_eq!(
        receive(0, 0, &[begin(1, 1), (Kind::Piece, 1, 2, b"{}")]),
        Err(OverLimit)
    );
    assert_eq!(receive(0, 0, &[begin(1, MAX_FRAME + 1)]), Err(OverLimit));
    assert_eq!(
        receive(0, 0, &[1, 2, 3].map(|id| begin(id, MAX_FRAME))),
        Err(OverLimit)
    );
    let many: Vec<_> = (0..=MAX_OPEN as u32).map(|id| begin(id, 1)).collect();
    assert_eq!(receive(0, 0, &many), Err(OverLimit));

    assert_eq!(expand(MAX_FRAME, &deflated(MAX_PIECE)), Ok(()));
    assert_eq!(expand(MAX_FRAME, &deflated(MAX_PIECE + 1)), Err(OverLimit));
    assert_eq!(expand(99, &deflated(100)), Err(OverLimit));
    assert_eq!(expand(99, &[0xff; 9]), Err(BadDeflate));
}

#[tokio::test(start_paused = true)]
async fn silence_is_a_loss_within_8_s_while_there_are_calls_and_never_while_idle() {
    for (calls, is_lost) in [(1, true), (0, false)] {
        let link = SharedLink::new(false);
        let traffic = Traffic::default();
        link.receive(vec![0; 9].into(), &mut Vec::new()).unwrap();
        let limit = Duration::from_secs(if is_lost { 8 } else { 3600 });
        let lost = tokio::time::timeout(limit, link.lost(Some(&traffic), || calls)).await;
        assert_eq!(lost.is_ok(), is_lost);
    }
}
