//! Who is at the other end of a Unix socket, by the kernel's word.

use std::io;
use std::os::unix::net::UnixStream;

#[cfg(target_os = "linux")]
pub fn peer_uid(socket: &UnixStream) -> io::Result<u32> {
    use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
    Ok(getsockopt(socket, PeerCredentials)?.uid())
}

#[cfg(target_os = "macos")]
pub fn peer_uid(socket: &UnixStream) -> io::Result<u32> {
    Ok(nix::unistd::getpeereid(socket)?.0.as_raw())
}
