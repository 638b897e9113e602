//! The network namespace of a bubblewrap sandbox. It has only loopback, so nothing here can lead out of it.
//! It turns a direct TCP connection to any address into one to `init`, as these commands would:
//!
//! ```text
//! nft add table ip gate
//! nft add chain ip gate output { type nat hook output priority -100 }
//! nft add rule ip gate output ip daddr != 127.0.0.0/8 redirect to :887
//! ip route add default dev lo src 127.0.0.1 table 100
//! ip rule add ipproto tcp table 100
//! ```
//!
//! Other protocols have no route, and so fail at once.

use std::io;
use std::net::Ipv4Addr;

use nix::sched::{CloneFlags, unshare};
use rustix::net::netlink::NETFILTER;

use super::netlink::{Batch, attribute, nested};
use crate::plan::{REDIRECT_PORT, RESOLVER};

/// Set for `init` if connections are redirected.
pub(crate) const REDIRECTS: &str = "PORTCULLIS_REDIRECTS";
const INET: u8 = libc::AF_INET as u8;
const LOOPBACK: u32 = 1;
const TABLE: u8 = 100;

pub(crate) struct OwnNetwork {
    /// False on a kernel with no nftables or no policy routing.
    pub(crate) redirects: bool,
}

pub(crate) fn enter() -> io::Result<OwnNetwork> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    bring_up_loopback()?;
    // For port 53. In a container, /proc/sys may be read-only.
    let redirected = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
        .and_then(|()| redirect())
        .and_then(|()| route_tcp());
    Ok(OwnNetwork { redirects: redirected.is_ok() })
}

/// With 127.0.0.1 as its only address, libc would resolve no name for a client that asks for IPv4.
fn bring_up_loopback() -> io::Result<()> {
    let up = libc::IFF_UP as u32;
    let link = [0, LOOPBACK, up, up].map(u32::to_ne_bytes);
    let address = [INET, 8, 0, libc::RT_SCOPE_HOST];
    let resolver = attribute(libc::IFA_LOCAL, &RESOLVER.octets());
    Batch::default()
        .request(libc::RTM_SETLINK, &[link.as_flattened()])
        .request(libc::RTM_NEWADDR, &[&address, &LOOPBACK.to_ne_bytes(), &resolver])
        .send(None)
}

fn route_tcp() -> io::Result<()> {
    const TO_TABLE: u8 = 1;
    const IP_PROTOCOL: u16 = 22;
    let route = [
        INET,
        0,
        0,
        0,
        TABLE,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
        0,
        0,
        0,
        0,
    ];
    let device = attribute(libc::RTA_OIF, &LOOPBACK.to_ne_bytes());
    let source = attribute(libc::RTA_PREFSRC, &Ipv4Addr::LOCALHOST.octets());
    let rule = [INET, 0, 0, 0, TABLE, 0, 0, TO_TABLE, 0, 0, 0, 0];
    Batch::default()
        .request(libc::RTM_NEWROUTE, &[&route, &device, &source])
        .request(libc::RTM_NEWRULE, &[&rule, &attribute(IP_PROTOCOL, &[libc::IPPROTO_TCP as u8])])
        .send(None)
}

/// The numbers of the attributes are those of `linux/netfilter/nf_tables.h`.
fn redirect() -> io::Result<()> {
    const REGISTER: i32 = libc::NFT_REG_1;
    const DESTINATION_OFFSET: i32 = 16;
    let number = |kind, value: i32| attribute(kind, &value.to_be_bytes());
    let data = |kind, value: &[u8]| nested(kind, &[attribute(1, value)]);
    let expression =
        |name: &[u8], fields: &[Vec<u8>]| nested(1, &[attribute(1, name), nested(2, fields)]);

    let table = attribute(1, b"gate\0");
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, libc::NF_IP_PRI_NAT_DST)]);
    let chain = [attribute(3, b"output\0"), hook, attribute(7, b"nat\0")].concat();
    let first_byte_of_destination = [
        number(1, REGISTER),
        number(2, libc::NFT_PAYLOAD_NETWORK_HEADER),
        number(3, DESTINATION_OFFSET),
        number(4, 1),
    ];
    let expressions = [
        expression(b"payload\0", &first_byte_of_destination),
        expression(b"cmp\0", &[number(1, REGISTER), number(2, libc::NFT_CMP_NEQ), data(3, &[127])]),
        expression(b"immediate\0", &[number(1, REGISTER), data(2, &REDIRECT_PORT.to_be_bytes())]),
        expression(b"redir\0", &[number(1, REGISTER)]),
    ];
    let rule = [attribute(2, b"output\0"), nested(4, &expressions)].concat();

    let kind = |message: i32| (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    let family = [INET, 0, 0, 0];
    let subsystem = [0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8];
    Batch::default()
        .mark(libc::NFNL_MSG_BATCH_BEGIN as u16, &subsystem)
        .request(kind(libc::NFT_MSG_NEWTABLE), &[&family, &table])
        .request(kind(libc::NFT_MSG_NEWCHAIN), &[&family, &table, &chain])
        .request(kind(libc::NFT_MSG_NEWRULE), &[&family, &table, &rule])
        .mark(libc::NFNL_MSG_BATCH_END as u16, &subsystem)
        .send(Some(NETFILTER))
}
