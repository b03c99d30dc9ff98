//! Who is at the other end of a Unix socket, by the kernel's word.

use std::io;
use std::os::unix::net::UnixStream;

use broker_policy::{Account, AccountError};

/// Who must be at the other end of the service pair's socket: the account given to `--peer`, or else our own.
pub fn expected_uid(peer: Option<&str>) -> Result<u32, AccountError> {
    peer.map_or(Ok(nix::unistd::geteuid().as_raw()), |name| {
        Ok(Account::named(name)?.uid)
    })
}

#[cfg(target_os = "linux")]
pub fn peer_uid(socket: &UnixStream) -> io::Result<u32> {
    use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
    Ok(getsockopt(socket, PeerCredentials)?.uid())
}

#[cfg(target_os = "macos")]
pub fn peer_uid(socket: &UnixStream) -> io::Result<u32> {
    Ok(nix::unistd::getpeereid(socket)?.0.as_raw())
}
