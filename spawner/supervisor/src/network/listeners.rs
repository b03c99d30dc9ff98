//! The server's own TCP listeners: only this machine can reach them, and only they are open to the
//! server on loopback.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use nix::sys::socket::sockopt::BindToDevice;
use nix::sys::socket::{getsockopt, setsockopt};
use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::net::{self, ipproto, sockopt};

use crate::call::errno_of;

const LOOPBACK: &str = "lo";
/// The state of a listening socket in the kernel's tables.
const LISTENING: &str = "0A";

/// Who listens on a port, at any address of either family.
#[derive(PartialEq)]
pub enum PortOwner {
    Nobody,
    /// The server, and nobody else.
    Server,
    Other,
}

#[derive(Default)]
pub struct Listeners {
    inodes: HashSet<u64>,
}

impl Listeners {
    pub fn listen(&mut self, socket: &OwnedFd, backlog: i32) -> Result<(), Errno> {
        if sockopt::socket_protocol(socket)? != Some(ipproto::TCP) {
            // Go listens with MPTCP where it can, and with TCP after any error.
            return Err(Errno::OPNOTSUPP);
        }
        // With `[::1]:80` beside the owner's `127.0.0.1:80`, it would get what is sent to `localhost`.
        let port = SocketAddr::try_from(net::getsockname(socket)?)?.port();
        if self.owner_of(port)? == PortOwner::Other {
            return Err(Errno::ADDRINUSE);
        }
        keep_on_loopback(socket)?;
        net::listen(socket, backlog)?;
        self.inodes.insert(fstat(socket)?.st_ino);
        Ok(())
    }

    /// The kernel is asked each time, since a port that the server has closed may go to anyone.
    pub fn owner_of(&mut self, port: u16) -> Result<PortOwner, Errno> {
        let mut listening = listening_in("/proc/self/net/tcp")?;
        match listening_in("/proc/self/net/tcp6") {
            Ok(more) => listening.extend(more),
            // This kernel has no IPv6.
            Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno),
        }
        self.inodes
            .retain(|own| listening.iter().any(|(_, inode)| inode == own));
        listening.retain(|(listened_on, _)| *listened_on == port);
        Ok(if listening.is_empty() {
            PortOwner::Nobody
        } else if listening
            .iter()
            .all(|(_, inode)| self.inodes.contains(inode))
        {
            PortOwner::Server
        } else {
            PortOwner::Other
        })
    }
}

/// Whatever address the socket has, it then takes only what arrives on the loopback interface. An
/// ordinary account can set this option once, so the server can't take it back.
pub fn keep_on_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    if getsockopt(socket, BindToDevice).is_ok_and(|device| device == LOOPBACK) {
        return Ok(());
    }
    setsockopt(socket, BindToDevice, &OsString::from(LOOPBACK)).map_err(|_| Errno::ACCESS)
}

/// The port and inode of each listener in one of the kernel's tables. Listeners come first there, so
/// reading stops at the first other socket.
fn listening_in(table: &str) -> Result<Vec<(u16, u64)>, Errno> {
    let mut listening = Vec::new();
    for line in BufReader::new(File::open(table).map_err(errno_of)?)
        .lines()
        .skip(1)
    {
        let line = line.map_err(errno_of)?;
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else {
            break;
        };
        let port = local
            .rsplit(':')
            .next()
            .and_then(|port| u16::from_str_radix(port, 16).ok());
        listening.push(port.zip(inode.parse().ok()).ok_or(Errno::IO)?);
    }
    Ok(listening)
}
