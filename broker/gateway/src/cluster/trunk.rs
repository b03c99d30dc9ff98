//! Channels of whole messages between two replicas, over NATS subjects.
//!
//! NATS limits a payload, may drop one, and cuts off a subscriber that falls behind. So messages go in
//! numbered chunks within a window, and a gap, a silence or a bounce ends the trunk with all its channels.
//! Nothing is ever sent twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_nats::Subject;
use broker_mcp::instance;
use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};

/// A beat to a replica that has died bounces, so this is how soon its calls fail.
const BEAT: Duration = Duration::from_millis(250);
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

pub struct Trunks {
    nats: async_nats::Client,
    /// By id. One that this replica dialled is also under the other's name.
    open: Mutex<HashMap<String, Arc<Trunk>>>,
    lost: std::sync::OnceLock<Lost>,
}

type Lost = Box<dyn Fn(&str) + Send + Sync>;

struct Trunk {
    id: String,
    peer: String,
    chunks: mpsc::UnboundedSender<Chunk>,
    /// Closed when the trunk ends.
    window: Semaphore,
    chunk_size: usize,
    channels: AtomicU64,
    inbound: Mutex<Inbound>,
}

#[derive(Default)]
struct Chunk {
    channel: u64,
    flags: u8,
    data: Bytes,
}

struct Inbound {
    expected: u64,
    unacknowledged: usize,
    heard: Instant,
    channels: HashMap<u64, (Vec<Bytes>, mpsc::UnboundedSender<Bytes>)>,
}

pub struct Channel {
    trunk: Arc<Trunk>,
    id: u64,
    flags: AtomicU8,
    /// Whether the other end has left too, or will by itself.
    pub done: bool,
}

pub type Incoming = mpsc::UnboundedReceiver<Bytes>;

/// `broker.v1.to.RECEIVER.SENDER.TRUNK`. With `-` as its sender it is where a bounce goes.
fn subject(to: &str, from: &str, trunk: &str) -> Subject {
    format!("broker.v1.to.{to}.{from}.{trunk}").into()
}

fn header(sequence: u64, acknowledged: usize, chunk: &Chunk) -> Vec<u8> {
    let mut payload = Vec::with_capacity(HEADER + chunk.data.len());
    payload.put_u64(sequence);
    payload.put_u32(acknowledged as u32);
    payload.put_u64(chunk.channel);
    payload.put_u8(chunk.flags);
    payload
}

impl Trunks {
    pub fn new(nats: async_nats::Client) -> Arc<Self> {
        Arc::new(Self { nats, open: Mutex::default(), lost: std::sync::OnceLock::new() })
    }

    /// `accept` gets each channel that another replica opens, and `lost` the replica of a trunk that ends.
    pub async fn start(
        self: &Arc<Self>,
        accept: impl Fn((Channel, Incoming)) + Send + Sync + 'static,
        lost: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<(), async_nats::SubscribeError> {
        let _ = self.lost.set(Box::new(lost));
        let (this, mut inbox) = (self.clone(), self.nats.subscribe(subject(instance(), "*", "*")).await?);
        tokio::spawn(async move {
            while let Some(message) = inbox.next().await {
                let mut names = message.subject.rsplit('.');
                let (Some(id), Some(peer)) = (names.next(), names.next()) else { continue };
                let known = this.open.lock().get(id).cloned();
                let answerable = message.payload.get(HEADER - 1).is_some_and(|flags| flags & RESET == 0);
                let opening = answerable && message.payload.starts_with(&[0; 8]);
                let trunk =
                    known.or_else(|| opening.then(|| this.add(&mut this.open.lock(), id.into(), peer)));
                match trunk {
                    Some(trunk) if trunk.receive(message.payload, &accept).is_none() => this.end(&trunk),
                    None if answerable => {
                        let reset = header(0, 0, &Chunk { flags: RESET, ..Chunk::default() });
                        let _ = this.nats.publish(subject(peer, instance(), id), reset.into()).await;
                    }
                    _ => {}
                }
            }
        });
        Ok(())
    }

    pub fn dial(self: &Arc<Self>, replica: &str) -> (Channel, Incoming) {
        let mut open = self.open.lock();
        let known = open.get(replica).cloned();
        let trunk = known.unwrap_or_else(|| {
            let trunk = self.add(&mut open, broker_mcp::nonce(), replica);
            open.entry(replica.into()).or_insert(trunk).clone()
        });
        let id = trunk.channels.fetch_add(1, Ordering::Relaxed);
        trunk.channel(&mut trunk.inbound.lock(), id, OPEN)
    }

    fn add(self: &Arc<Self>, open: &mut HashMap<String, Arc<Trunk>>, id: String, peer: &str) -> Arc<Trunk> {
        let (chunks, queue) = mpsc::unbounded_channel();
        let trunk = Arc::new(Trunk {
            id: id.clone(),
            peer: peer.into(),
            chunks,
            window: Semaphore::new(WINDOW),
            chunk_size: self.nats.max_payload().saturating_sub(HEADER).clamp(1, CHUNK),
            channels: AtomicU64::new(1),
            inbound: Inbound {
                expected: 0,
                unacknowledged: 0,
                heard: Instant::now(),
                channels: HashMap::new(),
            }
            .into(),
        });
        tokio::spawn(self.clone().write(trunk.clone(), queue));
        open.entry(id).or_insert(trunk).clone()
    }

    async fn write(self: Arc<Self>, trunk: Arc<Trunk>, mut queue: mpsc::UnboundedReceiver<Chunk>) {
        let (to, bounce) = (subject(&trunk.peer, instance(), &trunk.id), subject(instance(), "-", &trunk.id));
        let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + BEAT, BEAT);
        for sequence in 0.. {
            let chunk = tokio::select! {
                biased;
                Some(chunk) = queue.recv() => chunk,
                _ = beats.tick() => Chunk::default(),
            };
            let (acknowledged, heard) = {
                let mut inbound = trunk.inbound.lock();
                (std::mem::take(&mut inbound.unacknowledged), inbound.heard)
            };
            let mut payload = header(sequence, acknowledged, &chunk);
            payload.extend_from_slice(&chunk.data);
            let alive = !trunk.window.is_closed() && heard.elapsed() < SILENCE;
            if !alive
                || self.nats.publish_with_reply(to.clone(), bounce.clone(), payload.into()).await.is_err()
            {
                return self.end(&trunk);
            }
        }
    }

    fn end(&self, trunk: &Arc<Trunk>) {
        if self.open.lock().extract_if(|_, other| Arc::ptr_eq(other, trunk)).count() > 0 {
            trunk.window.close();
            self.lost.get().inspect(|lost| lost(&trunk.peer));
            trunk.inbound.lock().channels.clear();
        }
    }

    fn all(&self) -> Vec<Arc<Trunk>> {
        self.open.lock().values().cloned().collect()
    }

    pub fn end_all(&self) {
        self.all().iter().for_each(|trunk| self.end(trunk));
    }

    /// Waits until the other ends have everything that was sent.
    pub async fn flush(&self) {
        for trunk in self.all() {
            let _ = trunk.window.acquire_many(WINDOW as u32).await;
        }
    }
}

impl Trunk {
    fn channel(self: &Arc<Self>, inbound: &mut Inbound, id: u64, flags: u8) -> (Channel, Incoming) {
        let (sender, incoming) = mpsc::unbounded_channel();
        inbound.channels.insert(id, (Vec::new(), sender));
        (Channel { trunk: self.clone(), id, flags: flags.into(), done: false }, incoming)
    }

    /// `None` if the trunk is broken. A bounce is an empty payload.
    fn receive(self: &Arc<Self>, mut payload: Bytes, accept: &impl Fn((Channel, Incoming))) -> Option<()> {
        let (sequence, acknowledged) = (payload.try_get_u64().ok()?, payload.try_get_u32().ok()?);
        let (id, flags) = (payload.try_get_u64().ok()?, payload.try_get_u8().ok()?);
        let mut inbound = self.inbound.lock();
        if flags & RESET != 0 || sequence != inbound.expected {
            return None;
        }
        (inbound.expected, inbound.heard) = (sequence + 1, Instant::now());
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
                let _ = messages.send(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() });
            }
        }
        drop(inbound);
        opened.into_iter().for_each(accept);
        Some(())
    }
}

impl Channel {
    /// Sends one message, in turns with other channels' chunks. `None` if the trunk has ended.
    pub async fn send(&self, pieces: Vec<Bytes>) -> Option<()> {
        let mut left: usize = pieces.iter().map(Bytes::len).sum();
        for mut piece in pieces {
            while !piece.is_empty() {
                let data = piece.split_to(piece.len().min(self.trunk.chunk_size));
                self.trunk.window.acquire_many((data.len() + OVERHEAD) as u32).await.ok()?.forget();
                left -= data.len();
                let flags = self.flags.swap(0, Ordering::Relaxed) | if left == 0 { LAST } else { 0 };
                self.trunk.chunks.send(Chunk { channel: self.id, flags, data }).ok()?;
            }
        }
        Some(())
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.trunk.inbound.lock().channels.remove(&self.id).is_some() && !self.done {
            let _ = self.trunk.chunks.send(Chunk { channel: self.id, flags: CLOSE, ..Chunk::default() });
        }
    }
}
