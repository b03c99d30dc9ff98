//! Two ends of a trunk, with the test as the carrier.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::task::unconstrained;

use super::trunk::{Channel, Incoming, Payloads, Trunk, UnknownTrunk};

fn ready<T>(future: impl Future<Output = T>) -> Option<T> {
    unconstrained(future).now_or_never()
}

fn taken(payloads: &mut Payloads) -> Vec<Bytes> {
    std::iter::from_fn(|| ready(payloads.next())).collect()
}

/// Returns the channels that the payloads open.
fn carry(payloads: Vec<Bytes>, to: &Arc<Trunk>) -> Vec<(Channel, Incoming)> {
    let mut opened = Vec::new();
    for payload in payloads {
        to.receive(payload, |channel| opened.push(channel)).unwrap();
    }
    opened
}

#[test]
fn messages_arrive_whole_in_payloads_of_any_size_and_leaving_closes_the_channel() {
    for size in 22..50 {
        let (near, mut payloads) = Trunk::new("far", size);
        let (far, _) = Trunk::new("near", size);
        let [one, two] = [near.open().0, near.open().0];
        for (channel, text) in [
            (&one, "the first"),
            (&two, "another channel's"),
            (&one, "the second"),
        ] {
            ready(channel.send(vec![text.into(), Bytes::new(), " message".into()])).unwrap();
        }
        drop(one);
        let sent = taken(&mut payloads);
        assert!(sent.iter().all(|payload| payload.len() <= size));
        let mut opened = carry(sent, &far);
        assert_eq!(opened[0].1.try_recv().unwrap(), "the first message");
        assert_eq!(opened[0].1.try_recv().unwrap(), "the second message");
        assert_eq!(opened[0].1.try_recv(), Err(TryRecvError::Disconnected));
        assert_eq!(opened[1].1.try_recv().unwrap(), "another channel's message");
        assert_eq!(opened[1].1.try_recv(), Err(TryRecvError::Empty));
    }
}

#[test]
fn at_most_4_mib_are_on_their_way() {
    let (near, mut there) = Trunk::new("far", 1 << 20);
    let (far, mut back) = Trunk::new("near", 1 << 20);
    let channel = near.open().0;
    let message = Bytes::from(vec![7; 20 << 20]);
    let mut sending = std::pin::pin!(channel.send(vec![message.clone()]));
    let mut opened = Vec::new();
    while ready(&mut sending).is_none() {
        let sent = taken(&mut there);
        assert!((1..=4 << 20).contains(&sent.iter().map(Bytes::len).sum::<usize>()));
        opened.extend(carry(sent, &far));
        carry(taken(&mut back), &near);
    }
    carry(taken(&mut there), &far);
    assert!(opened[0].1.try_recv().unwrap() == message);
}

#[test]
fn a_lost_repeated_bounced_or_reset_payload_breaks_the_trunk_and_opens_no_other() {
    let mut payloads = Trunk::new("far", 100).1;
    let [first, _lost, third] = [payloads.beat(), payloads.beat(), payloads.beat()];
    assert!(matches!(
        (UnknownTrunk::of(&first), UnknownTrunk::of(&third)),
        (UnknownTrunk::Opening, UnknownTrunk::Stale)
    ));
    assert!(matches!(
        (
            UnknownTrunk::of(&[]),
            UnknownTrunk::of(&UnknownTrunk::reset())
        ),
        (UnknownTrunk::Ended, UnknownTrunk::Ended)
    ));
    for wrong in [third, first.clone(), Bytes::new(), UnknownTrunk::reset()] {
        let far = Trunk::new("near", 100).0;
        carry(vec![first.clone()], &far);
        assert!(far.receive(wrong, drop).is_none());
    }
}
