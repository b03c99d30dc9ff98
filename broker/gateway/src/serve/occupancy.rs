//! Who holds the open connections, and which to close when there are too many.
//!
//! Nobody is refused for being new, since a stranger could then fill the gateway and keep it full.
//! Room is made instead, at the cost of whoever holds the most: among strangers a network, and
//! among those with a credential a user.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use nix::sys::socket::{Shutdown, shutdown};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::ids::{HolderId, UserId};
use crate::rate_limit::network;
use crate::web::{Caller, CallerState};

/// Descriptors that are kept for the database, NATS and files.
const RESERVED_DESCRIPTORS: usize = 64;
const MOST_STRANGERS: usize = 4096;
const MOST_FOR_ONE_HOLDER: usize = 4096;
/// The most that all connections together may have sent without showing a credential.
const UNVERIFIED_BYTES: usize = 32 << 20;
/// A connection's first bytes aren't counted in that, so that an ordinary request touches nothing
/// that others share.
const UNCOUNTED_BYTES: usize = 4 << 10;
/// A connection gives way to others after it has read or written this much. That also wakes an idle thread,
/// which then watches the other sockets while this one parses a large message.
const MOVED_IN_ONE_TURN: usize = 256 << 10;
/// The most of one piece that is written in one call. The kernel would otherwise take megabytes, and
/// keep the thread for milliseconds.
const MOST_WRITTEN: usize = 512 << 10;

pub struct Occupancy {
    capacity: usize,
    descriptors: Arc<Semaphore>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// A connection is removed before its descriptor is closed, so `review` never shuts down a
    /// descriptor whose number has been reused.
    open: HashMap<RawFd, (IpAddr, Arc<Caller>)>,
    /// Since the last review.
    accepted: usize,
    unverified_bytes: usize,
}

/// A connection, as a review sees it.
struct Entry {
    descriptor: RawFd,
    network: IpAddr,
    caller: CallerState,
}

impl Entry {
    fn user(&self) -> Option<&UserId> {
        self.caller.principal.as_ref().map(|it| &it.user)
    }

    fn holder(&self) -> Option<&HolderId> {
        self.caller.principal.as_ref().map(|it| &it.holder)
    }

    fn last_request(&self) -> Instant {
        self.caller.last_request
    }
}

impl Occupancy {
    pub fn new(descriptor_limit: usize) -> Arc<Self> {
        let reserved = RESERVED_DESCRIPTORS.min(descriptor_limit / 2);
        let capacity = (descriptor_limit - reserved).min(Semaphore::MAX_PERMITS);
        Arc::new(Self {
            capacity,
            descriptors: Semaphore::new(capacity).into(),
            table: Mutex::default(),
        })
    }

    /// Waits until a descriptor is free, which takes only as long as a closed connection's task
    /// needs to end.
    pub async fn vacancy(&self) -> OwnedSemaphorePermit {
        let permit = self.descriptors.clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    pub fn admit(
        self: &Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        vacancy: OwnedSemaphorePermit,
    ) -> Counted {
        let caller = Arc::new(Caller::new());
        let mut table = self.table.lock();
        table.accepted += 1;
        // A review looks at every connection, so the more there are, the rarer it is.
        let is_due = table.accepted > (table.open.len() / 16).max(256);
        let is_nearly_full = table.open.len() >= self.capacity - self.capacity.div_ceil(32);
        if is_due || is_nearly_full {
            self.review(&mut table);
        }
        let entry = (network(peer.to_canonical()), caller.clone());
        table.open.insert(stream.as_raw_fd(), entry);
        Counted {
            stream,
            caller,
            occupancy: self.clone(),
            moved_this_turn: 0,
            _vacancy: vacancy,
        }
    }

    fn count_unverified(&self, bytes: usize) {
        let mut table = self.table.lock();
        table.unverified_bytes += bytes;
        if table.unverified_bytes > UNVERIFIED_BYTES / 4 {
            self.review(&mut table);
        }
    }

    fn review(&self, table: &mut Table) {
        table.accepted = 0;
        table.unverified_bytes = 0;
        let entries = table
            .open
            .iter()
            .map(|(descriptor, (network, caller))| Entry {
                descriptor: *descriptor,
                network: *network,
                caller: caller.state(),
            });
        for descriptor in surplus(
            entries.collect(),
            self.capacity - self.capacity.div_ceil(16),
        ) {
            if let Some((_, caller)) = table.open.remove(&descriptor) {
                caller.eviction.cancel();
            }
            // A TLS handshake or a WebSocket doesn't watch for that, but sees its stream end.
            let _ = shutdown(descriptor, Shutdown::Both);
        }
    }
}

/// The connections to close, so that every limit holds and at most `room` stay.
fn surplus(mut entries: Vec<Entry>, room: usize) -> Vec<RawFd> {
    let mut closing = Vec::new();

    entries.sort_unstable_by_key(|entry| entry.caller.unverified_bytes);
    let counted = |entry: &Entry| {
        entry
            .caller
            .unverified_bytes
            .saturating_sub(UNCOUNTED_BYTES)
    };
    let mut unverified: usize = entries.iter().map(counted).sum();
    while unverified > UNVERIFIED_BYTES
        && let Some(largest) = entries.pop()
    {
        unverified -= counted(&largest);
        closing.push(largest);
    }

    entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.last_request()));
    let (known, strangers): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| it.user().is_some());

    // Strangers give way first, but always keep some room: every client begins as one.
    let stranger_room = room
        .saturating_sub(known.len())
        .max(room / 8)
        .min(MOST_STRANGERS);
    let mut strangers = rank(strangers, |entry| entry.network);
    let kept = strangers.len().min(stranger_room);
    closing.extend(strangers.drain(kept..).map(|(_, entry)| entry));

    let mut known = rank(known, |entry| entry.holder().cloned());
    let within_limit = known.partition_point(|(place, _)| *place < MOST_FOR_ONE_HOLDER);
    closing.extend(known.drain(within_limit..).map(|(_, entry)| entry));
    let known = known.into_iter().map(|(_, entry)| entry).collect();
    let known = rank(known, |entry| entry.user().cloned());
    closing.extend(known.into_iter().skip(room - kept).map(|(_, entry)| entry));

    closing.iter().map(|entry| entry.descriptor).collect()
}

/// Numbers the entries of each group in their given order, and sorts all by that number. Cutting
/// the result short then takes only from the largest groups.
fn rank<K: Hash + Eq>(entries: Vec<Entry>, group: impl Fn(&Entry) -> K) -> Vec<(usize, Entry)> {
    let mut sizes = HashMap::<K, usize>::new();
    let mut ranked = Vec::new();
    for entry in entries {
        let size = sizes.entry(group(&entry)).or_default();
        ranked.push((*size, entry));
        *size += 1;
    }
    ranked.sort_by_key(|(place, _)| *place);
    ranked
}

/// A connection that is counted for as long as it is open, also after it has become a WebSocket.
pub struct Counted {
    stream: TcpStream,
    pub caller: Arc<Caller>,
    occupancy: Arc<Occupancy>,
    moved_this_turn: usize,
    _vacancy: OwnedSemaphorePermit,
}

impl Counted {
    /// Ends the task's turn on its thread once it has moved enough bytes.
    fn poll_turn(&mut self, task: &mut Context) -> Poll<()> {
        if self.moved_this_turn < MOVED_IN_ONE_TURN {
            return Poll::Ready(());
        }
        self.moved_this_turn = 0;
        task.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let descriptor = self.stream.as_raw_fd();
        self.occupancy.table.lock().open.remove(&descriptor);
    }
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_turn(task));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(task, buffer))?;
        let bytes = buffer.filled().len() - before;
        self.moved_this_turn += bytes;
        if self.caller.received(bytes) > UNCOUNTED_BYTES {
            self.occupancy.count_unverified(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(task));
        let stream = Pin::new(&mut self.stream);
        let written = match pieces.iter().position(|piece| piece.len() > MOST_WRITTEN) {
            Some(large) => {
                let mut fewer = pieces[..large].to_vec();
                fewer.push(IoSlice::new(&pieces[large][..MOST_WRITTEN]));
                ready!(stream.poll_write_vectored(task, &fewer))?
            }
            None => ready!(stream.poll_write_vectored(task, pieces))?,
        };
        self.moved_this_turn += written;
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::time::Duration;

    use super::*;
    use crate::auth::Principal;

    /// Connections from the address 10.0.0.`host`. A higher descriptor has a later request.
    fn entries(descriptors: Range<RawFd>, host: u8, who: Option<(&str, &str)>) -> Vec<Entry> {
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        let principal = who.map(|(user, holder)| {
            Arc::new(Principal {
                user: user.into(),
                holder: holder.into(),
                ..Principal::default()
            })
        });
        let entry = |descriptor: RawFd| {
            let mut caller = Caller::new().state();
            caller.principal = principal.clone();
            caller.last_request = *START + Duration::from_secs(descriptor as u64);
            Entry {
                descriptor,
                network: [10, 0, 0, host].into(),
                caller,
            }
        };
        descriptors.map(entry).collect()
    }

    fn closed<const N: usize>(groups: [Vec<Entry>; N], room: usize) -> Vec<RawFd> {
        let mut closed = surplus(groups.into_iter().flatten().collect(), room);
        closed.sort_unstable();
        closed
    }

    #[test]
    fn the_oldest_strangers_of_the_largest_network_go_first() {
        let client = entries(0..20, 1, Some(("alice", "token")));
        let groups = [client, entries(20..25, 2, None), entries(25..110, 1, None)];
        assert_eq!(closed(groups, 100), Vec::from_iter(25..35));
    }

    #[test]
    fn the_largest_token_of_the_largest_user_goes_next_and_newcomers_keep_their_room() {
        let groups = [
            entries(0..10, 1, Some(("bob", "only"))),
            entries(10..15, 1, Some(("alice", "modest"))),
            entries(15..105, 1, Some(("alice", "greedy"))),
            entries(105..110, 1, None),
        ];
        assert_eq!(closed(groups, 100), Vec::from_iter(15..25));
    }

    #[test]
    fn with_descriptors_to_spare_memory_is_still_bounded() {
        let mut heavy = entries(0..3, 1, None);
        for (entry, mebibytes) in heavy.iter_mut().zip([10, 20, 10]) {
            entry.caller.unverified_bytes = mebibytes << 20;
        }
        let greedy = entries(10..4108, 1, Some(("alice", "greedy")));
        assert_eq!(closed([heavy, greedy], 1 << 20), [1, 10, 11]);
    }
}
