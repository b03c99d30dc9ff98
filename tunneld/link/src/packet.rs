//! The bytes of a packet. Numbers are unsigned and big-endian.
//!
//! ```text
//! packet = flags:1 acknowledged:8 [number:8 record+]
//! record = kind:1 transfer:4 length:4 [length bytes]
//! ```
//!
//! `acknowledged` counts the numbered packets that the sender has received. A packet without records
//! has no number, and is never sent again.

use broker_schema::limit;
use bytes::{Buf, BufMut, Bytes, BytesMut};

/// The flags, the acknowledgement and the number.
pub const HEADER: usize = 1 + 8 + 8;
/// The largest transfer that is accepted. Both ends keep their frames within [`limit::FRAME`], envelope
/// included, so the 64 bytes are only a margin.
pub const MAX_FRAME: usize = limit::FRAME + 64;
/// The most transfers that may be open at once, and the most that their sizes may add up to.
pub const MAX_OPEN: usize = 64;
pub const MAX_OPEN_BYTES: usize = 2 * MAX_FRAME;

const ACKNOWLEDGE_NOW: u8 = 1;
const HAS_CALLS: u8 = 2;

/// The peer has broken the protocol. Frames may have been lost or garbled, so the link must end.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ProtocolError {
    #[error("a packet is malformed")]
    Malformed,
    #[error("a packet was skipped")]
    Gap,
    #[error("a packet was acknowledged before it was sent")]
    EarlyAcknowledgement,
    #[error("a piece belongs to no transfer, or a transfer was begun twice")]
    WrongTransfer,
    #[error("a transfer is past a limit")]
    OverLimit,
    #[error("a piece can't be decompressed")]
    BadDeflate,
}

impl From<bytes::TryGetError> for ProtocolError {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}

pub struct Header {
    /// The sender is timing the round trip, or wants a sign of life.
    pub acknowledge_now: bool,
    /// The sender has calls in flight, so a loss of the connection must be noticed soon.
    pub has_calls: bool,
    pub acknowledged: u64,
    pub number: Option<u64>,
}

impl Header {
    pub fn write(&self, mut to: impl BufMut) {
        let mut flags = 0;
        if self.acknowledge_now {
            flags |= ACKNOWLEDGE_NOW;
        }
        if self.has_calls {
            flags |= HAS_CALLS;
        }
        to.put_u8(flags);
        to.put_u64(self.acknowledged);
        if let Some(number) = self.number {
            to.put_u64(number);
        }
    }

    /// Leaves the records in `packet`.
    pub fn read(packet: &mut Bytes) -> Result<Self, ProtocolError> {
        let flags = packet.try_get_u8()?;
        let acknowledged = packet.try_get_u64()?;
        let number = if packet.is_empty() {
            None
        } else {
            Some(packet.try_get_u64()?)
        };
        Ok(Self {
            acknowledge_now: flags & ACKNOWLEDGE_NOW != 0,
            has_calls: flags & HAS_CALLS != 0,
            acknowledged,
            number,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// One whole frame. Its `transfer` is 0.
    Whole = 0,
    /// Opens a transfer of one frame. `length` is the frame's size, and no bytes follow.
    Begin = 1,
    /// The next bytes of a transfer, which is complete once it has its size.
    Piece = 2,
    /// The same, compressed. It must be the last record of its packet.
    Deflated = 3,
    /// The sender has given the transfer up.
    Abort = 4,
}

/// Writes all of a record but its bytes.
pub fn put_record(packet: &mut BytesMut, kind: Kind, transfer: u32, length: usize) {
    packet.put_u8(kind as u8);
    packet.put_u32(transfer);
    packet.put_u32(length as u32);
}

pub enum Record {
    Whole(Bytes),
    Begin { transfer: u32, size: usize },
    Piece { transfer: u32, bytes: Bytes },
    Deflated { transfer: u32, bytes: Bytes },
    Abort { transfer: u32 },
}

impl Record {
    /// Takes the first record from `records`.
    pub fn read(records: &mut Bytes) -> Result<Self, ProtocolError> {
        let kind = records.try_get_u8()?;
        let transfer = records.try_get_u32()?;
        let length = records.try_get_u32()? as usize;
        if kind == Kind::Begin as u8 {
            return Ok(Self::Begin {
                transfer,
                size: length,
            });
        }
        if length > records.len() {
            return Err(ProtocolError::Malformed);
        }
        let bytes = records.split_to(length);
        if kind == Kind::Whole as u8 {
            Ok(Self::Whole(bytes))
        } else if kind == Kind::Piece as u8 {
            Ok(Self::Piece { transfer, bytes })
        } else if kind == Kind::Deflated as u8 && records.is_empty() {
            // One to a packet, which bounds what a packet can expand to.
            Ok(Self::Deflated { transfer, bytes })
        } else if kind == Kind::Abort as u8 {
            Ok(Self::Abort { transfer })
        } else {
            Err(ProtocolError::Malformed)
        }
    }
}
