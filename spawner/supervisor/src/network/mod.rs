//! The calls on sockets.
//!
//! A server's TCP and Unix sockets are real, and what it sends on them never passes through us. We
//! take a copy of the socket, and connect it ourselves to the address that we have checked.

mod address;
mod datagram;
mod datagram_calls;
mod dns;
mod dns_message;
mod listeners;
mod proxy;
mod proxy_request;
mod reach;
mod unix;
mod upstream;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use broker_sandbox::{AddressClass, Grant, Network, Proxy};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use self::datagram::StandIns;
use self::listeners::{Listeners, PortOwner};
use self::reach::Reach;
use self::unix::UnixSockets;
use crate::call::{Call, Outcome, Reply, errno_of};
use crate::denials::Denials;
use crate::files::Files;
use crate::{sys, workers};

/// A connection on loopback is there at once, unless the server has sabotaged its socket.
const ACCEPT_LIMIT: Duration = Duration::from_secs(5);

pub struct Sockets {
    /// Absent if the server may connect anywhere.
    reach: Option<Arc<Reach>>,
    proxies: Vec<Proxy>,
    stand_ins: StandIns,
    listeners: Listeners,
    unix: UnixSockets,
}

impl Sockets {
    pub fn new(grant: &Grant, denials: Arc<Denials>) -> Self {
        let (allowed, proxies) = match grant.network.clone() {
            Network::Anywhere => (None, Vec::new()),
            // The server can't make an internet socket, but the peer of a granted Unix socket could
            // send it one. The empty list keeps it from connecting that.
            Network::Closed => (Some(Vec::new()), Vec::new()),
            Network::Hosts { allowed, proxies } => (Some(allowed), proxies),
        };
        Self {
            reach: allowed.map(|allowed| Arc::new(Reach::new(allowed, denials.clone()))),
            proxies,
            stand_ins: StandIns::default(),
            listeners: Listeners::default(),
            unix: UnixSockets::new(grant, denials),
        }
    }

    pub fn connect(&mut self, call: &Call, files: &Files) -> Outcome {
        let socket = call.descriptor(call.int(0))?;
        let address = address::read(call, call.args[1], call.int(2))?;
        if let Some(stand_in) = self.stand_ins.find(&socket) {
            return Reply::of(stand_in.connect(address::internet(&address)?));
        }
        match sockopt::socket_domain(&socket)? {
            // This dissolves a connection.
            _ if address::family(&address) == libc::AF_UNSPEC => {
                Reply::of(sys::connect(&socket, &address))
            }
            AddressFamily::UNIX => self.unix.connect(call, files, socket, &address),
            AddressFamily::NETLINK => Reply::of(sys::connect(&socket, &address)),
            _ => self.connect_to_internet(socket, address),
        }
    }

    fn connect_to_internet(&mut self, socket: OwnedFd, address: Vec<u8>) -> Outcome {
        if let Some(reach) = self.reach.clone() {
            let target = address::internet(&address)?.ok_or(Errno::AFNOSUPPORT)?;
            let mut proxies = self.proxies.iter().enumerate();
            if let Some((_, proxy)) =
                proxies.find(|(index, _)| target == Proxy::stand_in(*index).into())
            {
                let proxy = proxy.clone();
                return divert(socket, move |client| {
                    drop(proxy::serve(client, &proxy, &reach))
                });
            }
            if target.port() == dns::PORT && reach.admits_resolver(target) {
                return divert(socket, move |client| {
                    drop(dns::serve(client, target, &reach))
                });
            }
            if !reach.admits(target) {
                let is_loopback = AddressClass::of(target.ip()) == AddressClass::Loopback;
                match is_loopback
                    .then(|| self.listeners.owner_of(target.port()))
                    .transpose()?
                {
                    Some(PortOwner::Server) => {}
                    // The server may be polling until a child of its own listens, so it gets the
                    // kernel's usual error, and no denial is reported.
                    Some(PortOwner::Nobody) => return Err(Errno::CONNREFUSED),
                    Some(PortOwner::Other) | None => return Err(reach.deny(target)),
                }
            }
        }
        perhaps_blocking(socket, move |socket| sys::connect(socket, &address))
    }

    pub fn bind(&mut self, call: &Call, files: &mut Files) -> Outcome {
        let socket = call.descriptor(call.int(0))?;
        let address = address::read(call, call.args[1], call.int(2))?;
        let has_fixed_port = address.get(2..4).is_some_and(|port| port != [0, 0]);
        if self.stand_ins.find(&socket).is_some() {
            return if has_fixed_port {
                Err(Errno::ACCESS)
            } else {
                Ok(Reply::DONE)
            };
        }
        match sockopt::socket_domain(&socket)? {
            AddressFamily::UNIX => return self.unix.bind(call, files, &socket, &address),
            AddressFamily::NETLINK => {}
            // A UDP socket has no `listen`, and takes what is sent to its port from now on.
            _ if has_fixed_port && sockopt::socket_type(&socket)? == SocketType::DGRAM => {
                listeners::keep_on_loopback(&socket)?;
            }
            _ => {}
        }
        Reply::of(sys::bind(&socket, &address))
    }

    pub fn listen(&mut self, call: &Call) -> Outcome {
        let socket = call.descriptor(call.int(0))?;
        Reply::of(match sockopt::socket_domain(&socket)? {
            AddressFamily::UNIX => net::listen(&socket, call.int(1)),
            _ => self.listeners.listen(&socket, call.int(1)),
        })
    }

    pub fn make_stand_in(&mut self, call: &Call) -> Outcome {
        self.stand_ins
            .make(call, self.reach.clone().ok_or(Errno::PERM)?)
    }

    /// The filter sends these calls here because their descriptor's number is in the stand-ins' range.
    /// If it is another kind of socket, the kernel can make the call.
    pub fn use_stand_in(&mut self, call: &Call) -> Outcome {
        let socket = call.descriptor(call.int(0))?;
        match self.stand_ins.find(&socket) {
            Some(stand_in) => datagram_calls::handle(call, socket, stand_in),
            None => Ok(Reply::Continue),
        }
    }
}

/// Runs `work` at once on a socket that doesn't block, and otherwise in a worker.
fn perhaps_blocking(
    socket: OwnedFd,
    work: impl FnOnce(&OwnedFd) -> Result<(), Errno> + Send + 'static,
) -> Outcome {
    match blocks(&socket)? {
        true => Reply::later(move |_| Reply::of(work(&socket))),
        false => Reply::of(work(&socket)),
    }
}

fn blocks(socket: &OwnedFd) -> Result<bool, Errno> {
    Ok(!fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}

/// Connects the server's TCP socket to us, whatever it asked for, and has a worker `serve` our end.
fn divert(socket: OwnedFd, serve: impl FnOnce(TcpStream) + Send + 'static) -> Outcome {
    let loopback = match sockopt::socket_domain(&socket)? {
        AddressFamily::INET6 if sockopt::ipv6_v6only(&socket)? => Ipv6Addr::LOCALHOST.into(),
        AddressFamily::INET6 => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    let listener = TcpListener::bind(SocketAddr::new(loopback, 0)).map_err(errno_of)?;
    sockopt::set_socket_timeout(&listener, sockopt::Timeout::Recv, Some(ACCEPT_LIMIT))?;
    let connected = net::connect(&socket, &listener.local_addr().map_err(errno_of)?);
    if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
        let expected = SocketAddr::try_from(net::getsockname(&socket)?)?;
        workers::spawn(move || {
            // For a moment any local process can connect too, and must not get the proxy's login.
            let accepted =
                std::iter::from_fn(|| listener.accept().ok()).find(|(_, peer)| *peer == expected);
            drop(listener);
            if let Some((client, _)) = accepted
                && client.set_read_timeout(None).is_ok()
            {
                serve(client);
            }
        })?;
    }
    Reply::of(connected)
}
