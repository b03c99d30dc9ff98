//! A packet that comes again, as after a dropped connection, gives no frame again, and none expands without bound.
#![no_main]

use std::time::Instant;

use broker_link::{Lane, Link, Order};
use bytes::Bytes;

/// The most that a packet's one compressed piece may expand to.
const MAX_EXPANSION: usize = 32 << 10;

libfuzzer_sys::fuzz_target!(|packets: Vec<(u8, &[u8])>| {
    let now = Instant::now();
    let mut link = Link::new(true);
    let (mut allowed, mut delivered) = (0, 0);
    for (number, (acknowledged, records)) in (0u64..).zip(packets) {
        // This end sends too, so that there is something to acknowledge.
        link.push(Lane::Control, vec![Bytes::from("{}")], Order::InTurn);
        while link.next_packet(now, false).is_some() {}

        let acknowledged = u64::from(acknowledged).to_be_bytes();
        let packet = [&[0][..], &acknowledged, &number.to_be_bytes(), records];
        let packet = Bytes::from(packet.concat());
        let mut frames = Vec::new();
        if link.receive(packet.clone(), now, &mut frames).is_err() {
            return;
        }
        allowed += records.len() + MAX_EXPANSION;
        delivered += frames.drain(..).map(|frame| frame.len()).sum::<usize>();
        assert!(delivered <= allowed);

        link.connected();
        assert_eq!(link.receive(packet, now, &mut frames), Ok(()));
        assert!(frames.is_empty());
    }
});
