//! Buffers whose bytes count against the device's limit.

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

use bytes::{Buf, BytesMut};

/// A buffer keeps the allocation that large messages gave it until it has been unused for this long,
/// so that a run of them doesn't allocate for each.
pub const KEEP_ALLOCATION: Duration = Duration::from_secs(5);
/// A buffer that has never held more than this is not worth freeing.
const LARGE: usize = 256 << 10;

thread_local! {
    /// tunneld has one thread, so this is the sum over all of its buffers.
    static BUFFERED: Cell<usize> = const { Cell::new(0) };
}

/// The bytes in every [`Buffer`].
pub fn buffered_on_device() -> usize {
    BUFFERED.get()
}

/// A queue of bytes that keeps [`buffered_on_device`] up to date. Its users check the limits.
#[derive(Default)]
pub struct Buffer {
    bytes: BytesMut,
    has_been_large: bool,
}

impl Buffer {
    /// Every change of length goes through here.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut BytesMut) -> T) -> T {
        let before = self.bytes.len();
        let outcome = change(&mut self.bytes);
        BUFFERED.set(BUFFERED.get() + self.bytes.len() - before);
        self.has_been_large |= self.bytes.len() > LARGE;
        outcome
    }

    /// Removes `count` bytes from the front.
    pub fn consume(&mut self, count: usize) {
        self.change(|bytes| bytes.advance(count));
        self.rewind_if_empty();
    }

    /// Goes back to the start of its allocation, which is the part that is still in the cache.
    pub fn rewind_if_empty(&mut self) {
        if self.bytes.is_empty() {
            // `BytesMut` moves back to the start only when it is asked for more room than it has left.
            let _ = self.bytes.try_reclaim(self.bytes.capacity() + 1);
        }
    }

    /// Whether it is empty, and has an allocation that is worth a call of [`free`](Self::free).
    pub fn is_worth_freeing(&self) -> bool {
        self.has_been_large && self.bytes.is_empty()
    }

    /// Gives the allocation back.
    pub fn free(&mut self) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_count_until_they_are_consumed_or_dropped() {
        let before = buffered_on_device();
        let mut buffers = [Buffer::default(), Buffer::default()];
        for buffer in &mut buffers {
            buffer.change(|bytes| bytes.extend_from_slice(b"12345"));
        }
        buffers[0].consume(2);
        assert_eq!(buffered_on_device(), before + 8);
        drop(buffers);
        assert_eq!(buffered_on_device(), before);
    }
}
