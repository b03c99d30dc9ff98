//! A *trunk* multiplexes channels of whole messages between two replicas. It does no I/O: it makes
//! and takes payloads, and `trunks` carries those.
//!
//! NATS limits a payload, may drop one, and cuts off a subscriber that falls behind. So messages go
//! in numbered chunks within a window, and a gap breaks the trunk with all its channels. Nothing is
//! ever sent twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

const SILENCE: Duration = Duration::from_secs(10);
const CHUNK: usize = 256 << 10;
const WINDOW: usize = 4 << 20;
/// Sequence number, bytes acknowledged, channel, flags.
const HEADER: usize = 8 + 4 + 8 + 1;
/// What a chunk costs of the window beyond its size.
const OVERHEAD: usize = 512;

/// The first chunk of a channel.
const OPEN: u8 = 1;
/// The last chunk of a message.
const LAST: u8 = 2;
/// The sender has left the channel.
const CLOSE: u8 = 4;
/// The sender has no such trunk.
const RESET: u8 = 8;

pub struct Trunk {
    /// The other replica.
    pub peer: String,
    chunks: mpsc::UnboundedSender<Chunk>,
    /// Closed when the trunk ends.
    window: Semaphore,
    chunk_size: usize,
    /// Only the end that dialled opens channels, so the two ends never pick the same number.
    next_channel: AtomicU64,
    inbound: Mutex<Inbound>,
}

struct Inbound {
    expected: u64,
    unacknowledged: usize,
    heard: Instant,
    channels: HashMap<u64, (Vec<Bytes>, mpsc::UnboundedSender<Bytes>)>,
}

#[derive(Default)]
struct Chunk {
    channel: u64,
    flags: u8,
    data: Bytes,
}

impl Chunk {
    fn payload(&self, sequence: u64, acknowledged: usize) -> Bytes {
        let mut payload = Vec::with_capacity(HEADER + self.data.len());
        payload.put_u64(sequence);
        payload.put_u32(acknowledged as u32);
        payload.put_u64(self.channel);
        payload.put_u8(self.flags);
        payload.extend_from_slice(&self.data);
        payload.into()
    }
}

/// A payload for a trunk that this replica doesn't have.
pub enum UnknownTrunk {
    Opening,
    /// Its sender thinks that the trunk is open, and is due a [`UnknownTrunk::reset`].
    Stale,
    /// A reset or a bounce, which is never answered.
    Ended,
}

impl UnknownTrunk {
    pub fn of(payload: &[u8]) -> Self {
        let Some(flags) = payload.get(HEADER - 1) else {
            return Self::Ended;
        };
        let is_first = payload.starts_with(&0u64.to_be_bytes());
        if flags & RESET != 0 {
            Self::Ended
        } else if is_first {
            Self::Opening
        } else {
            Self::Stale
        }
    }

    pub fn reset() -> Bytes {
        Chunk {
            flags: RESET,
            ..Chunk::default()
        }
        .payload(0, 0)
    }
}

/// What a trunk has to send. Each payload must be carried, in order.
pub struct Payloads {
    trunk: Arc<Trunk>,
    queue: mpsc::UnboundedReceiver<Chunk>,
    sequence: u64,
}

impl Payloads {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Bytes {
        let chunk = self.queue.recv().await.expect("the trunk holds the sender");
        self.number(&chunk)
    }

    /// An empty payload, which shows life and acknowledges.
    pub fn beat(&mut self) -> Bytes {
        self.number(&Chunk::default())
    }

    fn number(&mut self, chunk: &Chunk) -> Bytes {
        self.sequence += 1;
        chunk.payload(
            self.sequence - 1,
            std::mem::take(&mut self.trunk.inbound.lock().unacknowledged),
        )
    }
}

impl Trunk {
    pub fn new(peer: &str, max_payload: usize) -> (Arc<Self>, Payloads) {
        let (chunks, queue) = mpsc::unbounded_channel();
        let inbound = Inbound {
            expected: 0,
            unacknowledged: 0,
            heard: Instant::now(),
            channels: HashMap::new(),
        };
        let trunk = Arc::new(Self {
            peer: peer.into(),
            chunks,
            window: Semaphore::new(WINDOW),
            chunk_size: max_payload.saturating_sub(HEADER).clamp(1, CHUNK),
            next_channel: AtomicU64::new(1),
            inbound: inbound.into(),
        });
        (
            trunk.clone(),
            Payloads {
                trunk,
                queue,
                sequence: 0,
            },
        )
    }

    pub fn open(self: &Arc<Self>) -> (Channel, Incoming) {
        self.channel(
            &mut self.inbound.lock(),
            self.next_channel.fetch_add(1, Ordering::Relaxed),
            OPEN,
        )
    }

    fn channel(self: &Arc<Self>, inbound: &mut Inbound, id: u64, flags: u8) -> (Channel, Incoming) {
        let (sender, incoming) = mpsc::unbounded_channel();
        inbound.channels.insert(id, (Vec::new(), sender));
        (
            Channel {
                trunk: self.clone(),
                id,
                flags: flags.into(),
                done: false,
            },
            incoming,
        )
    }

    /// `None` if the trunk is broken. That includes a *bounce*: the empty payload with which NATS
    /// answers a message that nobody subscribes to.
    pub fn receive(
        self: &Arc<Self>,
        mut payload: Bytes,
        mut accept: impl FnMut((Channel, Incoming)),
    ) -> Option<()> {
        let sequence = payload.try_get_u64().ok()?;
        let acknowledged = payload.try_get_u32().ok()?;
        let id = payload.try_get_u64().ok()?;
        let flags = payload.try_get_u8().ok()?;
        let mut inbound = self.inbound.lock();
        if flags & RESET != 0 || sequence != inbound.expected {
            return None;
        }
        inbound.expected = sequence + 1;
        inbound.heard = Instant::now();
        self.window.add_permits(acknowledged as usize);
        if !payload.is_empty() {
            inbound.unacknowledged += payload.len() + OVERHEAD;
            if inbound.unacknowledged >= WINDOW / 4 {
                let _ = self.chunks.send(Chunk::default());
            }
        }
        let opened = (flags & OPEN != 0).then(|| self.channel(&mut inbound, id, 0));
        if flags & CLOSE != 0 {
            inbound.channels.remove(&id);
        } else if let Some((parts, messages)) = inbound.channels.get_mut(&id) {
            parts.push(payload);
            if flags & LAST != 0 {
                let mut parts = std::mem::take(parts);
                let _ = messages.send(if parts.len() == 1 {
                    parts.remove(0)
                } else {
                    parts.concat().into()
                });
            }
        }
        drop(inbound);
        if let Some(opened) = opened {
            accept(opened);
        }
        Some(())
    }

    pub fn is_alive(&self) -> bool {
        !self.window.is_closed() && self.inbound.lock().heard.elapsed() < SILENCE
    }

    /// Ends every channel.
    pub fn end(&self) {
        self.window.close();
        self.inbound.lock().channels.clear();
    }

    /// Waits until the other end has everything that was sent.
    pub async fn flush(&self) {
        let _ = self.window.acquire_many(WINDOW as u32).await;
    }
}

pub struct Channel {
    trunk: Arc<Trunk>,
    id: u64,
    flags: AtomicU8,
    /// Whether the other end has left too, or will by itself.
    pub done: bool,
}

pub type Incoming = mpsc::UnboundedReceiver<Bytes>;

impl Channel {
    /// Sends one message, in turns with other channels' chunks. `None` if the trunk has ended.
    pub async fn send(&self, pieces: Vec<Bytes>) -> Option<()> {
        let mut left: usize = pieces.iter().map(Bytes::len).sum();
        for mut piece in pieces {
            while !piece.is_empty() {
                let data = piece.split_to(piece.len().min(self.trunk.chunk_size));
                self.trunk
                    .window
                    .acquire_many((data.len() + OVERHEAD) as u32)
                    .await
                    .ok()?
                    .forget();
                left -= data.len();
                let flags =
                    self.flags.swap(0, Ordering::Relaxed) | if left == 0 { LAST } else { 0 };
                self.trunk
                    .chunks
                    .send(Chunk {
                        channel: self.id,
                        flags,
                        data,
                    })
                    .ok()?;
            }
        }
        Some(())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self
            .trunk
            .inbound
            .lock()
            .channels
            .remove(&self.id)
            .is_some()
            && !self.done
        {
            let _ = self.trunk.chunks.send(Chunk {
                channel: self.id,
                flags: CLOSE,
                ..Chunk::default()
            });
        }
    }
}
