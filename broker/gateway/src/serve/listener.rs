//! The listening socket. Accepted connections inherit its options.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};

/// After a restart, every device connects at once.
const BACKLOG: i32 = 4096;
/// A peer that acknowledges nothing for this long is gone.
const SILENCE: Duration = Duration::from_secs(60);

/// Each connection holds a descriptor. Returns how many this process may have.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let raise = |to| setrlimit(Resource::RLIMIT_NOFILE, to, most).map(|()| to);
    // macOS refuses an unlimited number, so the second try is for it.
    let limit = raise(most).or_else(|_| raise(most.min(10_240)))?;
    Ok(limit.try_into().unwrap_or(usize::MAX))
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let socket = SockRef::from(&listener);
    socket.listen(BACKLOG)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(SILENCE)
            .with_interval(SILENCE / 4),
    )?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    Ok(listener)
}
