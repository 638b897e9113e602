//! The one host parser. Every host in a request, a rule or a ClientHello passes through it.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A DNS name or an IP address, in the only spelling that rules are compared with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(HostName),
    /// Never IPv4-mapped: that spelling becomes the IPv4 address.
    Ip(IpAddr),
}

/// Lower-case ASCII with no root dot, and nothing that a resolver could take for an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(Box<str>);

/// Why some text is not a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHost {
    #[error("the host is empty")]
    Empty,
    #[error("a host name has at most 253 characters, and 63 between dots")]
    TooLong,
    #[error("a host name cannot start with a dot or have two in a row")]
    EmptyLabel,
    #[error("a host name has only letters, digits, hyphens, underscores and dots")]
    Character,
    #[error("an IPv4 address must be four decimal numbers with no leading zeros")]
    NumberNotCanonical,
    #[error("a user and a password go in a header, not in front of the host")]
    UserInfo,
    #[error("only an IPv6 address may stand in brackets")]
    Brackets,
    #[error("the port must be a number from 1 to 65535")]
    Port,
}

impl Host {
    /// Parses a host as a URL spells it, so an IPv6 address is in brackets.
    pub fn parse(text: &str) -> Result<Self, InvalidHost> {
        if let Some(rest) = text.strip_prefix('[') {
            let ip = rest.strip_suffix(']').and_then(|ip| ip.parse::<Ipv6Addr>().ok());
            return ip.map(|ip| Self::Ip(ip.to_canonical())).ok_or(InvalidHost::Brackets);
        }
        match text.parse::<Ipv4Addr>() {
            Ok(ip) => Ok(Self::Ip(ip.into())),
            Err(_) => HostName::parse(text).map(Self::Name),
        }
    }

    /// The text that patterns match and events carry. An IPv6 address has no brackets.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Name(name) => Cow::Borrowed(name.as_str()),
            Self::Ip(ip) => Cow::Owned(ip.to_string()),
        }
    }
}

impl HostName {
    pub fn parse(text: &str) -> Result<Self, InvalidHost> {
        // The bound comes before IDNA, whose cost grows faster than its input.
        if text.len() > 4 * MAX_NAME {
            return Err(InvalidHost::TooLong);
        }
        let mut name = if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(text).map_err(|_| InvalidHost::Character)?
        };
        if name.ends_with('.') {
            name.pop();
        }
        if name.is_empty() {
            return Err(InvalidHost::Empty);
        }
        if !name.bytes().all(is_name_byte) {
            return Err(InvalidHost::Character);
        }
        if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
            return Err(InvalidHost::TooLong);
        }
        if name.split('.').any(str::is_empty) {
            return Err(InvalidHost::EmptyLabel);
        }
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(InvalidHost::NumberNotCanonical);
        }
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn is_name_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')
}

/// `inet_aton` and browsers read a name that ends in such a label as an IPv4 address.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Ip(IpAddr::V4(ip)) => ip.fmt(f),
            Self::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_becomes_one() {
        for (text, clean) in [
            ("Allowed.TEST.", "allowed.test"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("XN--BCHER-KVA.example", "xn--bcher-kva.example"),
            ("ａｐｉ。example", "api.example"),
            ("_acme.example", "_acme.example"),
            ("[::FFFF:127.0.0.1]", "127.0.0.1"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
        ] {
            assert_eq!(Host::parse(text).unwrap().to_string(), clean);
        }
    }

    #[test]
    fn an_address_is_a_host_only_in_its_canonical_form() {
        for text in [
            "2130706433",
            "127.1",
            "0x7f.0.0.1",
            "0177.0.0.1",
            "127.0.0.1.",
            "a.0x",
            "１２７.0.0.1",
        ] {
            assert_eq!(Host::parse(text), Err(InvalidHost::NumberNotCanonical), "{text}");
        }
    }

    #[test]
    fn malformed_hosts_are_refused_with_their_cause() {
        for (text, cause) in [
            ("", InvalidHost::Empty),
            (".", InvalidHost::Empty),
            ("a..b", InvalidHost::EmptyLabel),
            ("a.b..", InvalidHost::EmptyLabel),
            ("a\0.b", InvalidHost::Character),
            ("ü\n.b", InvalidHost::Character),
            ("a%2eb", InvalidHost::Character),
            ("user@a.b", InvalidHost::Character),
            ("[allowed.test]", InvalidHost::Brackets),
            ("[fe80::1%eth0]", InvalidHost::Brackets),
            (&"a".repeat(64), InvalidHost::TooLong),
            (&"a.".repeat(128), InvalidHost::TooLong),
        ] {
            assert_eq!(Host::parse(text), Err(cause), "{text:?}");
        }
    }
}
