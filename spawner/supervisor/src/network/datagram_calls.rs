//! The calls on a stand-in that take or give an internet address, which a Unix socket can't.

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use libc::msghdr;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::address;
use super::datagram::{MAX_DATAGRAM_BYTES, StandIn};
use crate::call::{Call, Outcome, Reply};

/// The kernel's limit on the buffers of one call.
const MAX_BUFFERS: u64 = 1024;

/// The arguments of a send or a receive, in whichever form they were given.
struct Transfer {
    /// Each one's place and length.
    buffers: Vec<[u64; 2]>,
    /// Where the peer's address is, or 0.
    peer: u64,
    /// For a send the length of that address, and for a receive the place of that length.
    peer_length: u64,
    flags: i32,
    /// The place of the `msghdr`, if there is one.
    header: Option<u64>,
}

impl Transfer {
    /// From `sendto` or `recvfrom`.
    fn of_arguments(call: &Call) -> Self {
        Self {
            buffers: vec![[call.args[1], call.args[2]]],
            peer: call.args[4],
            peer_length: call.args[5],
            flags: call.int(3),
            header: None,
        }
    }

    /// From `sendmsg` or `recvmsg`.
    fn of_header(call: &Call) -> Result<Self, Errno> {
        let header = call.args[1];
        let [peer, peer_length, buffers, count] = call.read_words(header)?;
        if count > MAX_BUFFERS {
            return Err(Errno::MSGSIZE);
        }
        let buffers = (0..count).map(|index| call.read_words(buffers.wrapping_add(16 * index)));
        Ok(Self {
            buffers: buffers.collect::<Result<_, _>>()?,
            peer,
            peer_length: match call.number {
                libc::SYS_sendmsg => peer_length,
                _ => header + offset_of!(msghdr, msg_namelen) as u64,
            },
            flags: call.int(2),
            header: Some(header),
        })
    }
}

/// `socket` is our copy of the server's end of `stand_in`.
pub fn handle(call: &Call, socket: OwnedFd, stand_in: Arc<StandIn>) -> Outcome {
    let give = |address| Reply::of(address::write(call, address, call.args[1], call.args[2]));
    match call.number {
        libc::SYS_getsockname => give(stand_in.local_address()?),
        libc::SYS_getpeername => give(stand_in.peer().ok_or(Errno::NOTCONN)?),
        libc::SYS_sendto => send(call, &stand_in, Transfer::of_arguments(call)),
        libc::SYS_sendmsg => send(call, &stand_in, Transfer::of_header(call)?),
        libc::SYS_recvfrom => receive(call, socket, stand_in, Transfer::of_arguments(call)),
        libc::SYS_recvmsg => receive(call, socket, stand_in, Transfer::of_header(call)?),
        // What is left is `setsockopt`. Those options tune a socket, and it works without them.
        _ => Ok(Reply::DONE),
    }
}

fn send(call: &Call, stand_in: &Arc<StandIn>, transfer: Transfer) -> Outcome {
    let target = match transfer.peer {
        0 => stand_in.peer(),
        place => address::internet(&address::read(call, place, transfer.peer_length as i32)?)?,
    };
    let mut datagram = Vec::new();
    for [place, length] in transfer.buffers {
        if length > (MAX_DATAGRAM_BYTES - datagram.len()) as u64 {
            return Err(Errno::MSGSIZE);
        }
        datagram.extend(call.read(place, length as usize)?);
    }
    let length = datagram.len();
    stand_in.send(datagram, target.ok_or(Errno::DESTADDRREQ)?)?;
    Ok(Reply::Value(length as i64))
}

fn receive(call: &Call, socket: OwnedFd, stand_in: Arc<StandIn>, transfer: Transfer) -> Outcome {
    // A stand-in has no queue of errors.
    if transfer.flags & libc::MSG_ERRQUEUE != 0 {
        return Err(Errno::AGAIN);
    }
    match take(call, &socket, &stand_in, &transfer, RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN)
            if transfer.flags & libc::MSG_DONTWAIT == 0 && super::blocks(&socket)? =>
        {
            Reply::later(move |call| take(call, &socket, &stand_in, &transfer, RecvFlags::empty()))
        }
        outcome => outcome,
    }
}

fn take(
    call: &Call,
    socket: &OwnedFd,
    stand_in: &StandIn,
    transfer: &Transfer,
    mut flags: RecvFlags,
) -> Outcome {
    let peeks = transfer.flags & libc::MSG_PEEK != 0;
    flags.set(RecvFlags::PEEK, peeks);
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    let (length, _) = net::recv(socket, &mut datagram[..], flags)?;
    let sender = stand_in.sender(peeks);

    let mut rest = &datagram[..length];
    for &[place, room] in &transfer.buffers {
        let (part, after) = rest.split_at(rest.len().min(room as usize));
        call.write(place, part)?;
        rest = after;
    }
    if let Some(sender) = sender.filter(|_| transfer.peer != 0) {
        address::write(call, sender, transfer.peer, transfer.peer_length)?;
    }
    if let Some(header) = transfer.header {
        let flags = if rest.is_empty() { 0 } else { libc::MSG_TRUNC };
        call.write(
            header + offset_of!(msghdr, msg_controllen) as u64,
            &0u64.to_ne_bytes(),
        )?;
        call.write(
            header + offset_of!(msghdr, msg_flags) as u64,
            &flags.to_ne_bytes(),
        )?;
    }
    Ok(Reply::Value((length - rest.len()) as i64))
}
