//! The end of one log's chain, as a heartbeat carries it off the machine.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::Event;
use crate::archive::PRIVATE;
use crate::log::Link;

/// Written `SERVICE/LOG:NUMBER:HASH`. It vouches for that record and all before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub(crate) log: String,
    pub(crate) link: Link,
}

impl Head {
    /// Such as `proxy/evidence`, wherever the state folder lies. Private services have chains of their
    /// own, such as `private/0/proxy/evidence`.
    pub(crate) fn name_of(log: &Path) -> String {
        let path = std::path::absolute(log).unwrap_or_else(|_| log.to_owned());
        let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap_or("?")).collect();
        Event::untrusted(&match parts[..] {
            [.., PRIVATE, slot, "audit", service, name] if slot.parse::<u32>().is_ok() => {
                format!("{PRIVATE}/{slot}/{service}/{name}")
            }
            _ => parts[parts.len().saturating_sub(2)..].join("/"),
        })
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.log, self.link.number, self.link.hash)
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (log, link) = text.trim().split_once(':')?;
            let (number, hash) = link.split_once(':')?;
            let link = Link { number: number.parse().ok()?, hash: hash.parse().ok()? };
            let (_, name) = log.rsplit_once('/')?;
            let is_known = matches!(name, "evidence" | "traffic") && link.number > 0;
            is_known.then(|| Self { log: log.to_owned(), link })
        };
        parse().ok_or("copy one of a heartbeat's `heads`, like proxy/evidence:NUMBER:HASH")
    }
}
