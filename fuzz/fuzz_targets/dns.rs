//! The name that a server's DNS query is judged by is the name that goes out, and an answer gives only
//! addresses that it holds.
#![no_main]

#[expect(dead_code)]
#[path = "../../spawner/supervisor/src/network/dns_message.rs"]
mod dns_message;

use std::net::IpAddr;

use dns_message::Query;

/// The header of a plain query with one question.
const HEADER: [u8; 12] = [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for message in [input, &[&HEADER, input].concat()] {
        let Some(query) = Query::parse(message) else {
            continue;
        };
        let sent = query.to_bytes();
        let judged = query.name.split_terminator('.');
        assert!(judged.eq(labels(&sent[HEADER.len()..])));

        // An answer repeats the question, so the query followed by any records has the form of one.
        let mut answer = message.to_vec();
        answer[7] |= 3;
        for address in query.addresses_in(&answer) {
            let bytes = match address {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            assert!(memchr::memmem::find(&answer, &bytes).is_some());
        }
    }
});

/// The labels of a name, as a resolver reads them.
fn labels(mut name: &[u8]) -> Vec<String> {
    let mut labels = Vec::new();
    while name[0] != 0 {
        assert!(name[0] < 64, "a pointer would lead to another name");
        let (label, rest) = name[1..].split_at(name[0].into());
        labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
        name = rest;
    }
    labels
}
