//! The end of one log's chain, as a heartbeat carries it off the machine.

use std::fmt;
use std::str::FromStr;

use crate::log::Link;

/// Written `SERVICE/LOG:NUMBER:HASH`. It vouches for that record and all before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub(crate) log: String,
    pub(crate) link: Link,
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
            let (_, name) = log.split_once('/')?;
            let is_known = matches!(name, "evidence" | "traffic") && link.number > 0;
            is_known.then(|| Self { log: log.to_owned(), link })
        };
        parse().ok_or("copy one of a heartbeat's `heads`, like proxy/evidence:NUMBER:HASH")
    }
}
