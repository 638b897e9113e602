//! A host and a port: what a sandbox asks to reach.

use std::fmt;

use crate::{Host, InvalidHost};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Parses `host:port`. With no `default_port`, the port is required.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, InvalidHost> {
        if authority.contains('@') {
            return Err(InvalidHost::UserInfo);
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port),
            _ => (authority, ""),
        };
        let host = Host::parse(host)?;
        let port = match port {
            "" => default_port,
            digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().ok(),
            _ => None,
        };
        Ok(Self { host, port: port.filter(|&port| port != 0).ok_or(InvalidHost::Port)? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_a_plain_number_or_the_default() {
        let parse = |text, default| Target::parse(text, default).map(|target| target.to_string());
        assert_eq!(parse("A.test:8443", None).unwrap(), "a.test:8443");
        assert_eq!(parse("a.test", Some(80)).unwrap(), "a.test:80");
        assert_eq!(parse("[::1]", Some(80)).unwrap(), "[::1]:80");
        assert_eq!(parse("[::1]:443", None).unwrap(), "[::1]:443");
        for text in ["a.test", "a.test:", "a.test:0", "a.test:+443", "a.test:65536", "a.test:443/x"]
        {
            assert_eq!(parse(text, None), Err(InvalidHost::Port), "{text}");
        }
        assert_eq!(parse("::1:443", None), Err(InvalidHost::Character));
    }
}
