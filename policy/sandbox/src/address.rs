//! Which addresses are the public internet, after IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AddressClass {
    Public,
    /// 198.18.0.0/15. Some VPN clients answer every DNS query from this range, and carry the
    /// connection to the host that was asked for.
    Synthetic,
    /// A LAN or a VPN, and whatever else is not routed on the internet.
    Private,
    /// This machine. The kernel takes a connection to the unspecified address here too.
    Loopback,
    /// With the addresses at which clouds serve a machine's credentials.
    LinkLocal,
}

impl AddressClass {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 127, ..] => Self::Loopback,
            // The other three are the metadata services of Azure, Alibaba and Oracle.
            [169, 254, ..] | [168, 63, 129, 16] | [100, 100, 100, 200] | [192, 0, 0, 192] => {
                Self::LinkLocal
            }
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Self::Private,
            // Carrier-grade NAT, which Tailscale also uses; the IETF's own; multicast and reserved.
            [100, 64..=127, ..] | [192, 0, 0, _] | [224..=255, ..] => Self::Private,
            [198, 18..=19, ..] => Self::Synthetic,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let embedded = |high: u16, low: u16| {
            match Self::of_v4((u32::from(high) << 16 | u32::from(low)).into()) {
                // Such an address leads to the translator's loopback, and not to ours.
                Self::Loopback => Self::LinkLocal,
                class => class,
            }
        };
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            // The other two are the metadata services of AWS and Google.
            [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => {
                Self::LinkLocal
            }
            // NAT64 and 6to4 carry an IPv4 address, and lead to it.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // Teredo does too, in disguise.
            [0x2001, 0, ..] => Self::Private,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Private,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AddressClass::{self, *};

    #[test]
    fn each_range_ends_where_it_should_in_every_spelling() {
        for (class, addresses) in [
            (
                Public,
                "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
                 198.20.0.0 223.255.255.255 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::8.8.8.8",
            ),
            (Synthetic, "198.18.0.0 198.19.255.255"),
            (
                Private,
                "10.0.0.0 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 224.0.0.251 255.255.255.255 \
                 fc00::1 fd12::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101:: ::10.0.0.1",
            ),
            (
                Loopback,
                "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1",
            ),
            (
                LinkLocal,
                "169.254.169.254 168.63.129.16 fe80::1 fd00:ec2::254 ::ffff:169.254.169.254 64:ff9b::7f00:1",
            ),
        ] {
            for address in addresses.split_whitespace() {
                assert_eq!(
                    AddressClass::of(address.parse().unwrap()),
                    class,
                    "{address}"
                );
            }
        }
    }
}
