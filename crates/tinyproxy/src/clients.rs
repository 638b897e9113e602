//! `Allow` and `Deny`, where the first match wins, as a plain list of networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use portcullis_files::Problem;
use portcullis_policies::HostName;

use crate::line::ConfLine;

/// tinyproxy compares an IPv4 address in this form, so `::/0` covers it too.
const MAPPED: Ipv6Net = Ipv6Net::new_assert(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(), 96);

pub(crate) struct ClientRule {
    allow: bool,
    networks: Vec<IpNet>,
    /// A name that has to be looked up.
    pub(crate) name: Option<HostName>,
    pub(crate) line: ConfLine,
}

impl ClientRule {
    pub(crate) fn parse(allow: bool, word: &str, line: ConfLine) -> Result<Self, String> {
        if let Some(networks) = networks(word) {
            return Ok(Self { allow, networks, name: None, line });
        }
        if word.eq_ignore_ascii_case("localhost") {
            let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
            return Ok(Self {
                allow,
                networks: loopback.map(IpNet::from).into(),
                name: None,
                line,
            });
        }
        let what = match HostName::parse(word.trim_start_matches('.')) {
            Ok(name) if allow && !word.starts_with('.') => {
                return Ok(Self { allow, networks: Vec::new(), name: Some(name), line });
            }
            Ok(_) => "this needs a client's reverse DNS name, which Portcullis does not trust",
            Err(_) => "this is not an address, a network or a name",
        };
        Err(format!("{what}\nwrite a network, like 172.30.0.0/24"))
    }

    fn networks(&self, warnings: &mut Vec<Problem>) -> Vec<IpNet> {
        let Some(name) = &self.name else { return self.networks.clone() };
        let found = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
        let found: Vec<_> = found.map(|address| address.ip().to_canonical().into()).collect();
        warnings.push(self.line.warning(match found.is_empty() {
            true => "this name has no address, so it admits no one until a reload finds one",
            false => "this name is looked up at start and at each reload, not for each client",
        }));
        found
    }
}

/// The clients that the rules admit.
pub(crate) fn admitted(rules: &[ClientRule], warnings: &mut Vec<Problem>) -> Vec<IpNet> {
    let Some(last) = rules.last() else {
        return vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
    };
    // From the last rule to the first, each overrides what the later ones said.
    let mut admitted = Vec::new();
    for rule in rules.iter().rev() {
        for network in rule.networks(warnings) {
            if rule.allow {
                admitted.push(network);
            } else {
                admitted = admitted.iter().flat_map(|&from| subtract(from, network)).collect();
            }
        }
    }
    if admitted.is_empty() {
        warnings.push(last.line.warning("no client is admitted\nadd an Allow line"));
    }
    IpNet::aggregate(&admitted)
}

fn subtract(from: IpNet, hole: IpNet) -> Vec<IpNet> {
    if hole.contains(&from) {
        Vec::new()
    } else if from.contains(&hole) {
        let halves = from.subnets(from.prefix_len() + 1).into_iter().flatten();
        halves.flat_map(|half| subtract(half, hole)).collect()
    } else {
        vec![from]
    }
}

/// What an address, `address/bits` or `address/mask` covers.
pub(crate) fn networks(word: &str) -> Option<Vec<IpNet>> {
    let network = match word.split_once('/') {
        None => IpNet::from(word.parse::<IpAddr>().ok()?),
        Some((address, mask)) => match mask.parse() {
            Ok(bits) => IpNet::new(address.parse().ok()?, bits).ok()?,
            Err(_) => IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()?,
        },
    };
    Some(match network.trunc() {
        IpNet::V6(v6) if MAPPED.contains(&v6) => {
            vec![Ipv4Net::new(v6.addr().to_ipv4_mapped()?, v6.prefix_len() - 96).ok()?.into()]
        }
        IpNet::V6(v6) if v6.contains(&MAPPED) => vec![v6.into(), Ipv4Net::default().into()],
        network => vec![network],
    })
}
