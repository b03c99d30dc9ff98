//! Framing: a little-endian `u32` length, a byte that counts descriptors, then bincode.
//!
//! This is the only module that names bincode.

use std::io;

use bincode::config::{Config, standard};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 5;

/// Caps what a length inside a message can make the decoder allocate.
fn config() -> impl Config {
    standard().with_limit::<{ 16 << 20 }>()
}

/// What one direction of a channel carries.
pub trait Message: Serialize + DeserializeOwned {
    const MAX_BYTES: usize;
    const MAX_DESCRIPTORS: usize = 0;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the other process closed the link")]
    Closed,
    #[error("a message of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a message is malformed")]
    Malformed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn encode<M: Message>(message: &M, descriptors: u8) -> Result<Vec<u8>, Error> {
    let mut frame = vec![0, 0, 0, 0, descriptors];
    let size = bincode::serde::encode_into_std_write(message, &mut frame, config())
        .map_err(io::Error::other)?;
    within::<M>(size)?;
    frame[..4].copy_from_slice(&(size as u32).to_le_bytes());
    Ok(frame)
}

fn within<M: Message>(size: usize) -> Result<(), Error> {
    if size > M::MAX_BYTES {
        Err(Error::TooLarge {
            size,
            limit: M::MAX_BYTES,
        })
    } else {
        Ok(())
    }
}

/// Turns bytes, however they were split, back into messages.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    taken: usize,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next whole message, and the number of descriptors that came with it.
    pub fn pop<M: Message>(&mut self) -> Result<Option<(M, usize)>, Error> {
        let Some((&[a, b, c, d, descriptors], rest)) = self.bytes[self.taken..].split_first_chunk()
        else {
            return Ok(None);
        };
        let size = u32::from_le_bytes([a, b, c, d]) as usize;
        within::<M>(size)?;
        let Some(body) = rest.get(..size) else {
            return Ok(None);
        };
        self.taken += HEADER + size;
        match bincode::serde::decode_from_slice(body, config()) {
            Ok((message, used))
                if used == size && usize::from(descriptors) <= M::MAX_DESCRIPTORS =>
            {
                Ok(Some((message, descriptors.into())))
            }
            _ => Err(Error::Malformed),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Request;

    fn stray_line(line: &str) -> Request {
        Request::StrayLine {
            process: crate::ProcessId(1),
            is_cut: false,
            server: "files".into(),
            line: line.into(),
        }
    }

    #[test]
    fn messages_survive_every_split_point() {
        let sent = [stray_line("one"), stray_line(""), stray_line("naïve")];
        let bytes: Vec<u8> = sent
            .iter()
            .flat_map(|message| encode(message, 0).unwrap())
            .collect();
        for split in 0..=bytes.len() {
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for part in [&bytes[..split], &bytes[split..]] {
                decoder.push(part);
                received.extend(
                    std::iter::from_fn(|| decoder.pop::<Request>().unwrap()).map(|(m, _)| m),
                );
            }
            assert!(received == sent, "split at {split}");
        }
    }

    #[test]
    fn an_oversized_message_is_refused_by_both_ends_from_its_header() {
        assert!(matches!(
            encode(&stray_line(&"x".repeat(Request::MAX_BYTES)), 0),
            Err(Error::TooLarge { .. })
        ));
        let mut decoder = Decoder::default();
        decoder.push(&[0xff, 0xff, 0xff, 0xff, 0]);
        assert!(matches!(
            decoder.pop::<Request>(),
            Err(Error::TooLarge { .. })
        ));
    }

    #[test]
    fn a_request_may_not_claim_a_descriptor() {
        let mut decoder = Decoder::default();
        decoder.push(&encode(&stray_line("x"), 1).unwrap());
        assert!(matches!(decoder.pop::<Request>(), Err(Error::Malformed)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]
        #[test]
        fn any_whole_body_is_a_message_or_an_error(kind in 0u8..12, body: Vec<u8>) {
            let mut decoder = Decoder::default();
            decoder.push(&[&(body.len() as u32 + 1).to_le_bytes()[..], &[0, kind], &body].concat());
            prop_assert!(!matches!(decoder.pop::<Request>(), Ok(None)));
        }
    }
}
