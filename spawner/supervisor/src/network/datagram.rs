//! Stand-ins for UDP sockets.
//!
//! A real UDP socket sends wherever each `sendmsg` says, and seccomp can't see that. So the server
//! gets one end of a Unix socket pair, which reaches only us, and we relay what `hosts` allows.
//! Nothing here is needed for safety, then: it only makes the stand-in behave like the real thing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use broker_sandbox::STAND_IN_DESCRIPTORS;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::address::any_like;
use super::dns::{self, Transport};
use super::reach::Reach;
use crate::call::{Call, Outcome, Reply, errno_of};
use crate::workers;

pub const MAX_DATAGRAM_BYTES: usize = 65_535;
const MAX_PEERS: usize = 4096;

#[derive(Default)]
pub struct StandIns {
    /// By the device and inode of the server's end. Each lives until the server has closed that.
    open: HashMap<(u64, u64), Weak<StandIn>>,
}

impl StandIns {
    pub fn find(&self, socket: &OwnedFd) -> Option<Arc<StandIn>> {
        self.open.get(&identity(socket).ok()?)?.upgrade()
    }

    /// Answers a call of `socket`.
    pub fn make(&mut self, call: &Call, reach: Arc<Reach>) -> Outcome {
        let family = AddressFamily::from_raw(call.int(0) as u16);
        let real = net::socket_with(family, SocketType::DGRAM, SocketFlags::NONBLOCK, None)?;
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        ioctl_fionbio(&theirs, call.int(1) & libc::SOCK_NONBLOCK != 0)?;
        let stand_in = Arc::new(StandIn {
            ours,
            real: real.into(),
            reach,
            state: Mutex::default(),
        });
        self.open.retain(|_, stand_in| stand_in.strong_count() > 0);
        self.open
            .insert(identity(&theirs)?, Arc::downgrade(&stand_in));
        workers::spawn(move || stand_in.relay())?;

        // The filter sends us a stand-in's calls only if its number is in `STAND_IN_DESCRIPTORS`. Under
        // any other number it still serves a program that connects it and then just reads and writes,
        // as glibc and Go do.
        //
        // Our answer replaces whatever has that number by then. The kernel gives out the lowest free
        // number, so we take the highest, and none if the server's own have reached the range.
        let is_free =
            |number: &i32| !Path::new(&format!("/proc/{}/fd/{number}", call.thread)).is_symlink();
        let has_room_below = is_free(&(STAND_IN_DESCRIPTORS.start - 1));
        Ok(Reply::Descriptor {
            file: theirs,
            number: STAND_IN_DESCRIPTORS
                .rev()
                .find(is_free)
                .filter(|_| has_room_below),
            close_on_exec: call.int(1) & libc::SOCK_CLOEXEC != 0,
        })
    }
}

fn identity(socket: &OwnedFd) -> Result<(u64, u64), Errno> {
    fstat(socket).map(|file| (file.st_dev, file.st_ino))
}

pub struct StandIn {
    ours: OwnedFd,
    /// For all but DNS.
    real: UdpSocket,
    reach: Arc<Reach>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    peer: Option<SocketAddr>,
    /// The address of ours that the kernel would send to `peer` from.
    source: Option<IpAddr>,
    /// Those that it has sent to. Nobody else's datagrams reach it.
    addressed: HashSet<SocketAddr>,
    /// Who sent each datagram that waits in the pair, while it has no `peer`.
    senders: VecDeque<SocketAddr>,
}

impl StandIn {
    /// This sends nothing. Programs also use it just to ask for a route, as when they rank addresses.
    pub fn connect(&self, peer: Option<SocketAddr>) -> Result<(), Errno> {
        let source_for = |peer: SocketAddr| {
            let probe = UdpSocket::bind(any_like(peer.ip()))?;
            probe.connect(peer)?;
            Ok(probe.local_addr()?.ip())
        };
        let source = peer.map(source_for).transpose().map_err(errno_of)?;
        let mut state = self.state();
        state.peer = peer;
        state.source = source;
        Ok(())
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        self.state().peer
    }

    pub fn local_address(&self) -> Result<SocketAddr, Errno> {
        let mut address = self.real.local_addr().map_err(errno_of)?;
        match self.state().source {
            Some(IpAddr::V4(source)) if address.is_ipv6() => {
                address.set_ip(source.to_ipv6_mapped().into())
            }
            Some(source) => address.set_ip(source),
            None => {}
        }
        Ok(address)
    }

    /// Who sent the datagram that the server has just taken, or only `peeked` at.
    pub fn sender(&self, peeked: bool) -> Option<SocketAddr> {
        let mut state = self.state();
        let next = match peeked {
            true => state.senders.front().copied(),
            false => state.senders.pop_front(),
        };
        next.or(state.peer)
    }

    pub fn send(self: &Arc<Self>, datagram: Vec<u8>, target: SocketAddr) -> Result<(), Errno> {
        if target.port() == dns::PORT && self.reach.admits_resolver(target) {
            let this = self.clone();
            return workers::spawn(move || {
                if let Some(answer) = dns::answer(&datagram, target, Transport::Udp, &this.reach) {
                    this.deliver(&answer, target);
                }
            });
        }
        if !self.state().addressed.contains(&target) {
            if !self.reach.admits(target) {
                return Err(self.reach.deny(target));
            }
            let addressed = &mut self.state().addressed;
            if addressed.len() == MAX_PEERS {
                addressed.clear();
            }
            addressed.insert(target);
        }
        self.real
            .send_to(&datagram, target)
            .map(drop)
            .map_err(errno_of)
    }

    /// As with UDP, a datagram for which there is no room is lost.
    fn deliver(&self, datagram: &[u8], sender: SocketAddr) {
        let mut state = self.state();
        let sent = net::send(
            &self.ours,
            datagram,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
        if sent.is_ok() && state.peer.is_none() {
            // A server that reads without asking for the sender never takes one.
            if state.senders.len() == MAX_PEERS {
                state.senders.pop_front();
            }
            state.senders.push_back(sender);
        }
    }

    /// Runs until the server has closed its end.
    fn relay(self: Arc<Self>) {
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            let mut polled = [
                PollFd::new(&self.ours, PollFlags::IN | PollFlags::RDHUP),
                PollFd::new(&self.real, PollFlags::IN),
            ];
            let _ = poll(&mut polled, None);
            let has_ended = polled[0].revents().contains(PollFlags::RDHUP);
            match net::recv(&self.ours, &mut buffer[..], RecvFlags::DONTWAIT) {
                Ok((0, _)) | Err(_) if has_ended => return,
                Ok((length, _)) => {
                    if let Some(peer) = self.peer() {
                        let _ = self.send(buffer[..length].to_vec(), peer);
                    }
                }
                Err(_) => {}
            }
            if let Ok((length, sender)) = self.real.recv_from(&mut buffer)
                && self.state().addressed.contains(&sender)
            {
                self.deliver(&buffer[..length], sender);
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
