//! Which addresses are public, and the networks that files name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::JsonSchema;
use serde::Deserialize;

/// As a rule's `addresses` list them.
pub const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1/128"];

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(a: u16, b: u16, c: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}

/// IANA's IPv4 special-purpose registry, and multicast.
const SPECIAL_V4: [Ipv4Net; 19] = [
    v4(0, 0, 0, 0, 8),        // this network
    v4(10, 0, 0, 0, 8),       // private
    v4(100, 64, 0, 0, 10),    // carrier-grade NAT
    v4(127, 0, 0, 0, 8),      // loopback
    v4(168, 63, 129, 16, 32), // not IANA's: Azure's host agent, reachable from every VM there
    v4(169, 254, 0, 0, 16),   // link-local, where cloud metadata lives
    v4(172, 16, 0, 0, 12),    // private
    v4(192, 0, 0, 0, 24),     // protocol assignments
    v4(192, 0, 2, 0, 24),     // documentation
    v4(192, 31, 196, 0, 24),  // AS112
    v4(192, 52, 193, 0, 24),  // automatic multicast tunnelling
    v4(192, 88, 99, 0, 24),   // 6to4 relays
    v4(192, 168, 0, 0, 16),   // private
    v4(192, 175, 48, 0, 24),  // AS112
    v4(198, 18, 0, 0, 15),    // benchmarking
    v4(198, 51, 100, 0, 24),  // documentation
    v4(203, 0, 113, 0, 24),   // documentation
    v4(224, 0, 0, 0, 4),      // multicast
    v4(240, 0, 0, 0, 4),      // reserved, and broadcast
];

/// All public IPv6 addresses lie here, so loopback, link-local, unique-local and multicast need no entry.
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 0, 96);
const SIX_TO_FOUR: Ipv6Net = v6(0x2002, 0, 0, 16);

/// The part of IANA's IPv6 special-purpose registry that lies inside [`GLOBAL_UNICAST`].
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 0, 23),         // protocol assignments, Teredo among them
    v6(0x2001, 0xdb8, 0, 32),     // documentation
    v6(0x2620, 0x4f, 0x8000, 48), // AS112
    v6(0x3fff, 0, 0, 20),         // documentation
];

/// The metadata services of AWS, Alibaba and Azure that lie outside the link-local ranges.
const METADATA: [IpAddr; 3] = [
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
];

/// Whether an address belongs to the open internet. An IPv6 form that embeds an IPv4 address is as
/// public as that address.
pub fn is_public(ip: IpAddr) -> bool {
    match embedded_v4(ip) {
        IpAddr::V4(ip) => !SPECIAL_V4.iter().any(|net| net.contains(&ip)),
        IpAddr::V6(ip) => {
            GLOBAL_UNICAST.contains(&ip) && !SPECIAL_V6.iter().any(|net| net.contains(&ip))
        }
    }
}

/// Whether a cloud's metadata service may live at an address: it is link-local, or a known one.
pub fn is_metadata(ip: IpAddr) -> bool {
    match embedded_v4(ip) {
        ip if METADATA.contains(&ip) => true,
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to; any other address as it is.
pub(crate) fn embedded_v4(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(ip) if NAT64.contains(&ip) => Ipv4Addr::from(ip.to_bits() as u32).into(),
        IpAddr::V6(ip) if SIX_TO_FOUR.contains(&ip) => {
            Ipv4Addr::from((ip.to_bits() >> 80) as u32).into()
        }
        _ => ip.to_canonical(),
    }
}

/// A network such as "10.20.0.0/16", or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Network(IpNet);

impl Network {
    pub const LOOPBACK: [Self; 2] = [
        Self(IpNet::V4(v4(127, 0, 0, 0, 8))),
        Self(IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128))),
    ];

    /// As [`Self::contains`], but a metadata service inside a private range has to be named by itself.
    pub(crate) fn admits(&self, ip: IpAddr) -> bool {
        self.contains(ip)
            && (self.0.prefix_len() == self.0.max_prefix_len()
                || !METADATA.contains(&ip.to_canonical()))
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.contains(&ip.to_canonical())
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.0.contains(&other.0)
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let net = text
            .parse::<IpNet>()
            .or_else(|_| text.parse::<IpAddr>().map(|ip| ip.to_canonical().into()));
        net.map(|net| Self(net.trunc())).map_err(|_| {
            format!("{text:?} is not an address or a network\nwrite one like \"10.20.0.5\" or \"10.20.0.0/16\"")
        })
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_addresses_are_not_public_in_any_disguise() {
        let special = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 169.254.169.254 172.31.255.255 192.0.0.192 \
            192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 fe80::1 fd00:ec2::254 \
            ff02::1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001:0:808:808::f5ff:fffe 2001:db8::1 100::1";
        for ip in special.split_whitespace() {
            assert!(!is_public(ip.parse().unwrap()), "{ip}");
        }
    }

    #[test]
    fn neighbours_of_special_ranges_are_public() {
        let public = "1.1.1.1 100.128.0.0 172.32.0.0 223.255.255.255 ::ffff:1.1.1.1 64:ff9b::101:101 2606:4700::1";
        for ip in public.split_whitespace() {
            assert!(is_public(ip.parse().unwrap()), "{ip}");
        }
    }

    #[test]
    fn a_network_contains_the_mapped_form_of_its_addresses() {
        let network: Network = " 10.20.1.1/16 ".parse().unwrap();
        assert!(network.contains("::ffff:10.20.0.5".parse().unwrap()));
        assert!(!network.contains("10.21.0.5".parse().unwrap()));
    }
}
