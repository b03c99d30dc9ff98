//! The decoder gives the same messages however the bytes are cut, and each survives encoding.
#![no_main]

use broker_ipc::{Decoder, Event, Message, Request, encode};

/// The messages up to the first error, and whether there was one.
fn decode<M: Message>(bytes: &[u8], chunk: usize) -> (Vec<(M, usize)>, bool) {
    let (mut decoder, mut messages) = (Decoder::default(), Vec::new());
    for part in bytes.chunks(chunk) {
        decoder.push(part);
        loop {
            match decoder.pop() {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break,
                Err(_) => return (messages, true),
            }
        }
    }
    (messages, false)
}

fn check<M: Message + PartialEq>(bytes: &[u8], chunk: usize) {
    let whole = decode::<M>(bytes, usize::MAX);
    assert!(whole == decode(bytes, chunk));
    for (message, descriptors) in whole.0 {
        assert!(descriptors <= M::MAX_DESCRIPTORS);
        let again = encode(&message, descriptors as u8).unwrap();
        assert!(decode(&again, chunk) == (vec![(message, descriptors)], false));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&chunk, bytes)) = input.split_first() else {
        return;
    };
    // With a true header in front, mutations reach the body.
    let framed = [&(bytes.len() as u32).to_le_bytes()[..], &[0], bytes].concat();
    for bytes in [bytes, &framed] {
        check::<Request>(bytes, usize::from(chunk) + 1);
        check::<Event>(bytes, usize::from(chunk) + 1);
    }
});
