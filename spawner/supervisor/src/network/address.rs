//! Socket addresses as they lie in the server's memory.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use rustix::io::Errno;

use crate::call::Call;

/// The size of `sockaddr_storage`.
const MAX_BYTES: i32 = 128;

pub fn read(call: &Call, address: u64, length: i32) -> Result<Vec<u8>, Errno> {
    match length {
        2..=MAX_BYTES => call.read(address, length as usize),
        _ => Err(Errno::INVAL),
    }
}

/// `address` comes from [`read`].
pub fn family(address: &[u8]) -> i32 {
    u16::from_ne_bytes([address[0], address[1]]).into()
}

/// `None` for `AF_UNSPEC`.
pub fn internet(address: &[u8]) -> Result<Option<SocketAddr>, Errno> {
    fn at<const N: usize>(address: &[u8], offset: usize) -> Result<[u8; N], Errno> {
        let bytes = address.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.copied().ok_or(Errno::INVAL)
    }
    let port = at(address, 2).map(u16::from_be_bytes);
    match family(address) {
        libc::AF_UNSPEC => Ok(None),
        libc::AF_INET => Ok(Some((at::<4>(address, 4)?, port?).into())),
        libc::AF_INET6 => {
            let scope = at(address, 24).map_or(0, u32::from_ne_bytes);
            let ip = at::<16>(address, 8)?.into();
            Ok(Some(SocketAddrV6::new(ip, port?, 0, scope).into()))
        }
        _ => Err(Errno::AFNOSUPPORT),
    }
}

fn bytes_of(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    let family = |family: i32| (family as u16).to_ne_bytes();
    match address {
        SocketAddr::V4(v4) => [
            &family(libc::AF_INET)[..],
            &port,
            &v4.ip().octets(),
            &[0; 8],
        ]
        .concat(),
        SocketAddr::V6(v6) => {
            let scope = v6.scope_id().to_ne_bytes();
            [
                &family(libc::AF_INET6)[..],
                &port,
                &[0; 4],
                &v6.ip().octets(),
                &scope,
            ]
            .concat()
        }
    }
}

/// Writes `address` to `place`, as far as the length at `length_place` has room, and then sets that
/// to its whole length. That is how `getsockname` and `recvfrom` return an address.
pub fn write(call: &Call, address: SocketAddr, place: u64, length_place: u64) -> Result<(), Errno> {
    let bytes = bytes_of(address);
    let room = call.read(length_place, 4)?;
    let room = u32::from_ne_bytes([room[0], room[1], room[2], room[3]]) as usize;
    call.write(place, &bytes[..bytes.len().min(room)])?;
    call.write(length_place, &(bytes.len() as u32).to_ne_bytes())
}

/// Any address of the same family, with a port of the kernel's choice.
pub fn any_like(address: IpAddr) -> SocketAddr {
    match address {
        IpAddr::V4(_) => ([0u8; 4], 0).into(),
        IpAddr::V6(_) => ([0u8; 16], 0).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_and_a_short_one_is_refused() {
        for text in ["10.1.2.3:443", "[fe80::1%3]:53"] {
            let address = text.parse().unwrap();
            assert_eq!(internet(&bytes_of(address)), Ok(Some(address)));
            assert_eq!(internet(&bytes_of(address)[..7]), Err(Errno::INVAL));
        }
    }
}
