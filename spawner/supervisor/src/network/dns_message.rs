//! The little of DNS's wire format (RFC 1035, section 4.1) that we need: a query's one question, and
//! the addresses in an answer. Every other part of an answer passes through unread.

use std::net::IpAddr;

pub const TYPE_A: u16 = 1;
pub const TYPE_AAAA: u16 = 28;
pub const SERVER_FAILURE: u8 = 2;
pub const NO_SUCH_NAME: u8 = 3;

const HEADER_BYTES: usize = 12;
const IS_RESPONSE: u8 = 0x80;
const RECURSION_DESIRED: u8 = 0x01;
const RECURSION_AVAILABLE: u8 = 0x80;
/// An EDNS record with no options, for answers of up to 1,200 bytes. No client has room for less.
const PLAIN_EDNS: [u8; 11] = [0, 0, 41, 0x04, 0xb0, 0, 0, 0, 0, 0, 0];

pub struct Query {
    id: [u8; 2],
    /// As it came: the name, the type and the class.
    question: Vec<u8>,
    has_edns: bool,
    /// In lower case, with no dot at the end.
    pub name: String,
}

impl Query {
    pub fn new(id: u16, name: &str, record_type: u16) -> Self {
        let mut question = Vec::new();
        for label in name.split('.') {
            question.push(label.len() as u8);
            question.extend(label.bytes());
        }
        let [high, low] = record_type.to_be_bytes();
        question.extend([0, high, low, 0, 1]);
        Self {
            id: id.to_be_bytes(),
            question,
            has_edns: true,
            name: name.into(),
        }
    }

    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, body) = message.split_first_chunk::<HEADER_BYTES>()?;
        let is_plain_query = header[2] & 0xf8 == 0;
        if !is_plain_query || header[4..6] != [0, 1] {
            return None;
        }
        let mut labels = Vec::new();
        let mut rest = body;
        while let (&length @ 1.., tail) = rest.split_first()? {
            let (label, tail) = tail.split_at_checked(length.into())?;
            // A dot inside a label would make this name read like a listed one.
            if length > 63 || label.contains(&b'.') {
                return None;
            }
            labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
            rest = tail;
        }
        // The name's final zero, the type and the class.
        let after = rest.get(5..)?;
        Some(Self {
            id: [header[0], header[1]],
            question: body[..body.len() - after.len()].to_vec(),
            has_edns: header[10..12] != [0, 0],
            name: labels.join("."),
        })
    }

    /// Has only the question, so nothing else that the server put in its query goes out.
    pub fn to_bytes(&self) -> Vec<u8> {
        let edns: &[u8] = if self.has_edns { &PLAIN_EDNS } else { &[] };
        let rest_of_header = [
            RECURSION_DESIRED,
            0,
            0,
            1,
            0,
            0,
            0,
            0,
            0,
            self.has_edns.into(),
        ];
        [&self.id[..], &rest_of_header, &self.question, edns].concat()
    }

    /// An answer with no records, and this response code.
    pub fn failure(&self, code: u8) -> Vec<u8> {
        let flags = [IS_RESPONSE | RECURSION_DESIRED, RECURSION_AVAILABLE | code];
        [
            &self.id[..],
            &flags,
            &[0, 1, 0, 0, 0, 0, 0, 0],
            &self.question,
        ]
        .concat()
    }

    pub fn is_answered_by(&self, message: &[u8]) -> bool {
        message.starts_with(&self.id)
            && message.get(2).is_some_and(|flags| flags & IS_RESPONSE != 0)
    }

    /// The addresses in the answer to this query, also those at the end of a chain of aliases.
    pub fn addresses_in(&self, message: &[u8]) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        let Some((header, body)) = message.split_first_chunk::<HEADER_BYTES>() else {
            return addresses;
        };
        let Some((question, mut rest)) = body.split_at_checked(self.question.len()) else {
            return addresses;
        };
        if !question.eq_ignore_ascii_case(&self.question) {
            return addresses;
        }
        for _ in 0..u16::from_be_bytes([header[6], header[7]]) {
            let Some((record_type, data, tail)) = split_record(rest) else {
                break;
            };
            match record_type {
                TYPE_A => addresses.extend(<[u8; 4]>::try_from(data).map(IpAddr::from)),
                TYPE_AAAA => addresses.extend(<[u8; 16]>::try_from(data).map(IpAddr::from)),
                _ => {}
            }
            rest = tail;
        }
        addresses
    }
}

/// The first record's type and data, and what follows it.
fn split_record(mut rest: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    // Its name ends with a zero, or with a pointer of two bytes to an earlier name.
    while let length @ 1..64 = *rest.first()? {
        rest = rest.get(1 + usize::from(length)..)?;
    }
    rest = rest.get(if rest[0] == 0 { 1 } else { 2 }..)?;
    let (fields, rest) = rest.split_first_chunk::<10>()?;
    let (data, rest) = rest.split_at_checked(u16::from_be_bytes([fields[8], fields[9]]).into())?;
    Some((u16::from_be_bytes([fields[0], fields[1]]), data, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn answer_to(query: &Query) -> Vec<u8> {
        let alias = b"\xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x06\x03cdn\xc0\x10";
        let address = b"\x03cdn\xc0\x10\0\x01\0\x01\0\0\0\x09\0\x04\x08\x08\x04\x04";
        let mut answer = [&query.failure(0)[..], alias, address].concat();
        answer[7] = 2;
        answer
    }

    #[test]
    fn only_the_question_goes_out() {
        let plain = Query::new(7, "api.example.com", TYPE_A).to_bytes();
        let query = Query::parse(&[&plain[..], b"a secret"].concat()).unwrap();
        assert_eq!(
            (query.name.as_str(), query.to_bytes()),
            ("api.example.com", plain)
        );
    }

    #[test]
    fn a_label_cannot_pose_as_several() {
        let mut query = Query::new(7, "x-example.com", TYPE_A).to_bytes();
        query[HEADER_BYTES + 2] = b'.';
        assert!(Query::parse(&query).is_none());
    }

    #[test]
    fn addresses_are_found_behind_an_alias_but_not_for_another_question() {
        let query = Query::new(7, "api.example.com", TYPE_A);
        assert_eq!(
            query.addresses_in(&answer_to(&query)),
            [IpAddr::from([8, 8, 4, 4])]
        );
        let other = Query::new(7, "www.example.com", TYPE_A);
        assert!(query.addresses_in(&answer_to(&other)).is_empty());
    }

    proptest! {
        #[test]
        fn a_damaged_message_gives_at_most_its_records(at in 0..72usize, byte: u8, length in 0..80usize) {
            let query = Query::new(7, "api.example.com", TYPE_A);
            for mut message in [answer_to(&query), query.to_bytes()] {
                let at = at % message.len();
                message[at] = byte;
                message.truncate(length);
                prop_assert!(query.addresses_in(&message).len() <= 2);
                if let Some(parsed) = Query::parse(&message) {
                    prop_assert_eq!(Query::parse(&parsed.to_bytes()).unwrap().name, parsed.name);
                }
            }
        }
    }
}
