//! Which account of this machine is at the other end of a loopback connection.
//!
//! A client sends its token to whatever listens on broker's port, and while broker is stopped that can be
//! another account's program. So the tokens that go into clients' settings are good only from the owner's
//! own account, and such a program gains nothing by keeping one.

use std::net::SocketAddr;

#[cfg(target_os = "linux")]
pub use self::linux::PeerAccounts;

/// macOS tells a TCP socket's owner only through the list of all processes, which the sandbox closes.
#[cfg(target_os = "macos")]
pub struct PeerAccounts;

#[cfg(target_os = "macos")]
impl PeerAccounts {
    pub fn open(_listener: SocketAddr) -> Option<Self> {
        None
    }

    pub fn is_ours(&self, _peer: SocketAddr) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::net::IpAddr;
    use std::os::fd::{AsRawFd, OwnedFd};

    use nix::sys::socket::{
        AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
    };
    use nix::unistd::Uid;
    use parking_lot::Mutex;

    use super::SocketAddr;

    /// The numbers and layouts are those of sock_diag(7) and `linux/inet_diag.h`.
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const REQUEST_LENGTH: u32 = 72;
    const REMOTE_PORT_OFFSET: usize = 22;
    /// Where the answer has the socket's owner, which its inode follows.
    const UID_OFFSET: usize = 80;

    pub struct PeerAccounts {
        kernel: Mutex<OwnedFd>,
        listener: SocketAddr,
        own_uid: Uid,
    }

    impl PeerAccounts {
        /// Call this before the process is confined. `None` if the kernel can't tell sockets' owners.
        pub fn open(listener: SocketAddr) -> Option<Self> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let protocol = SockProtocol::NetlinkSockDiag;
            let kernel = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol);
            let accounts = Self {
                kernel: kernel.ok()?.into(),
                listener,
                own_uid: Uid::effective(),
            };
            // Asked for a connection that doesn't exist, a kernel that can tell finds our listener.
            accounts.owner_of(listener, SocketAddr::new(listener.ip(), 0))?;
            Some(accounts)
        }

        /// Root counts as ours, since it can read the tokens anyway.
        pub fn is_ours(&self, peer: SocketAddr) -> bool {
            let owner = self.owner_of(peer, self.listener);
            owner.is_some_and(|uid| uid == self.own_uid || uid.is_root())
        }

        /// The owner of the socket at `local` that is connected to `remote`.
        fn owner_of(&self, local: SocketAddr, remote: SocketAddr) -> Option<Uid> {
            let kernel = self.kernel.lock();
            let mut answer = [0; 512];
            // The kernel has answered by the time that `send` returns.
            send(
                kernel.as_raw_fd(),
                &request(local, remote),
                MsgFlags::empty(),
            )
            .ok()?;
            recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty()).ok()?;
            let number = |offset: usize| Some(u32::from_ne_bytes(*answer[offset..].first_chunk()?));
            // Without the connection, the kernel answers with an error, or with a listener at `local`.
            let is_found = answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
                && answer[REMOTE_PORT_OFFSET..][..2] == remote.port().to_be_bytes();
            // A socket that its program has closed has no inode, and is reported as root's.
            let is_open = number(UID_OFFSET + 4)? != 0;
            (is_found && is_open).then_some(Uid::from_raw(number(UID_OFFSET)?))
        }
    }

    fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
        let family = match local {
            SocketAddr::V4(_) => AddressFamily::Inet,
            SocketAddr::V6(_) => AddressFamily::Inet6,
        };
        let mut bytes = Vec::new();
        bytes.extend(REQUEST_LENGTH.to_ne_bytes());
        bytes.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        bytes.extend(NLM_F_REQUEST.to_ne_bytes());
        // No sequence number or sender.
        bytes.extend([0; 8]);
        bytes.extend([family as u8, SockProtocol::Tcp as u8, 0, 0]);
        // Any state.
        bytes.extend([0xff; 4]);
        bytes.extend(local.port().to_be_bytes());
        bytes.extend(remote.port().to_be_bytes());
        for address in [local.ip(), remote.ip()] {
            match address {
                IpAddr::V4(address) => bytes.extend(address.octets().into_iter().chain([0; 12])),
                IpAddr::V6(address) => bytes.extend(address.octets()),
            }
        }
        // Any interface, and no cookie.
        bytes.extend([0; 4]);
        bytes.extend([0xff; 8]);
        bytes
    }

    #[cfg(test)]
    mod tests {
        use std::net::{TcpListener, TcpStream};

        use super::*;

        #[test]
        fn an_open_socket_is_its_owners_and_a_closed_one_is_nobodys() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let accounts = PeerAccounts::open(address).unwrap();
            let client = TcpStream::connect(address).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert_eq!(accounts.owner_of(peer, address), Some(Uid::effective()));
            drop(client);
            assert!(!accounts.is_ours(peer));
        }
    }
}
