//! However a stream is cut, its events, last id and retry time are the same, and no event is too large.
#![no_main]

#[path = "../../broker/connect/src/sse.rs"]
mod sse;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk, limit, bytes @ ..] = input else {
        return;
    };
    let limit = usize::from(*limit);
    let (mut whole, mut cut) = (sse::Parser::new(limit), sse::Parser::new(limit));
    for _connection in 0..2 {
        let events: Vec<_> = bytes
            .chunks(usize::from(*chunk) + 1)
            .flat_map(|part| cut.feed(part))
            .collect();
        assert_eq!(events, whole.feed(bytes));
        assert!(
            events
                .iter()
                .flatten()
                .all(|event| event.data.len() <= limit)
        );
        assert_eq!(
            (cut.last_id(), cut.retry()),
            (whole.last_id(), whole.retry())
        );
        whole.reconnect();
        cut.reconnect();
    }
});
