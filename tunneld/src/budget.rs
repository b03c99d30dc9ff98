//! Buffers whose bytes count against the device's limit.

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

use broker_schema::limit;
use bytes::{Buf, BytesMut};

/// A buffer keeps the room that big frames gave it until it has been unused for this long.
pub const LINGER: Duration = Duration::from_secs(5);
const ROOMY: usize = 256 << 10;

thread_local! {
    static BUFFERED: Cell<usize> = const { Cell::new(0) };
}

pub fn device_has_room(bytes: usize) -> bool {
    BUFFERED.get() + bytes <= limit::BUFFERED_PER_DEVICE
}

#[derive(Default)]
pub struct Buffer {
    bytes: BytesMut,
    roomy: bool,
}

impl Buffer {
    /// Every change of length goes through here.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut BytesMut) -> T) -> T {
        let before = self.bytes.len();
        let outcome = change(&mut self.bytes);
        BUFFERED.set(BUFFERED.get() + self.bytes.len() - before);
        self.roomy |= self.bytes.len() > ROOMY;
        outcome
    }

    pub fn consume(&mut self, count: usize) {
        self.change(|bytes| {
            bytes.advance(count);
            // Back to the start of the allocation, which is the part that is still in the cache.
            let _ = bytes.is_empty() && bytes.try_reclaim(bytes.capacity() + 1);
        });
    }

    pub fn is_idle_and_roomy(&self) -> bool {
        self.roomy && self.bytes.is_empty()
    }

    pub fn release(&mut self) {
        *self = Self::default();
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.change(BytesMut::clear);
    }
}
