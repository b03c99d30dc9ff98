//! Putting frames together from the records of packets that come in order.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::deflate::Inflater;
use crate::packet::{MAX_FRAME, MAX_OPEN, MAX_OPEN_BYTES, ProtocolError, Record};

#[derive(Default)]
pub struct Incoming {
    open: BTreeMap<u32, Transfer>,
}

struct Transfer {
    size: usize,
    bytes: Vec<u8>,
    inflater: Option<Inflater>,
}

impl Incoming {
    /// Appends to `frames` those that `records` complete.
    pub fn read(
        &mut self,
        mut records: Bytes,
        frames: &mut Vec<Bytes>,
    ) -> Result<(), ProtocolError> {
        while !records.is_empty() {
            match Record::read(&mut records)? {
                Record::Whole(frame) => frames.push(frame),
                Record::Begin { transfer, size } => self.begin(transfer, size)?,
                Record::Piece { transfer, bytes } => frames.extend(self.extend(transfer, &bytes)?),
                Record::Deflated { transfer, bytes } => {
                    let inflater = self.transfer(transfer)?.inflater.get_or_insert_default();
                    let bytes = inflater.expand(&bytes)?;
                    frames.extend(self.extend(transfer, &bytes)?);
                }
                Record::Abort { transfer } => {
                    self.open
                        .remove(&transfer)
                        .ok_or(ProtocolError::WrongTransfer)?;
                }
            }
        }
        Ok(())
    }

    fn begin(&mut self, id: u32, size: usize) -> Result<(), ProtocolError> {
        let open_bytes: usize = self.open.values().map(|transfer| transfer.size).sum();
        if size > MAX_FRAME || open_bytes + size > MAX_OPEN_BYTES || self.open.len() == MAX_OPEN {
            return Err(ProtocolError::OverLimit);
        }
        let transfer = Transfer {
            size,
            bytes: Vec::with_capacity(size),
            inflater: None,
        };
        match self.open.insert(id, transfer) {
            None => Ok(()),
            Some(_) => Err(ProtocolError::WrongTransfer),
        }
    }

    /// Returns the frame, if these were its last bytes.
    fn extend(&mut self, id: u32, bytes: &[u8]) -> Result<Option<Bytes>, ProtocolError> {
        let transfer = self.transfer(id)?;
        if transfer.bytes.len() + bytes.len() > transfer.size {
            return Err(ProtocolError::OverLimit);
        }
        transfer.bytes.extend_from_slice(bytes);
        if transfer.bytes.len() < transfer.size {
            return Ok(None);
        }
        Ok(self.open.remove(&id).map(|done| done.bytes.into()))
    }

    fn transfer(&mut self, id: u32) -> Result<&mut Transfer, ProtocolError> {
        self.open.get_mut(&id).ok_or(ProtocolError::WrongTransfer)
    }
}
