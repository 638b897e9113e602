//! `Listen` and `Port`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::{AddressFamily, SocketType, socket, sockopt};

use crate::conf::Conf;

const ANY_V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

/// With no `Listen`, every interface.
pub(crate) fn addresses(conf: &Conf) -> Vec<SocketAddr> {
    let v6_only = socket(AddressFamily::INET6, SocketType::STREAM, None)
        .and_then(|socket| sockopt::ipv6_v6only(&socket));
    let mut ips = match (conf.listen.is_empty(), v6_only) {
        (true, Ok(_)) => vec![ANY_V4, ANY_V6],
        (true, Err(_)) => vec![ANY_V4],
        (false, _) => conf.listen.clone(),
    };
    // Such a socket takes IPv4 as well, and a second one could not be bound.
    if v6_only == Ok(false) && ips.contains(&ANY_V6) {
        ips = vec![ANY_V6];
    }
    let mut addresses = Vec::new();
    for address in ips.into_iter().map(|ip| SocketAddr::new(ip, conf.port())) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}
