//! The hash chain. Each line ends `,"chain":"NUMBER:PREVIOUS:HASH"}`.
//!
//! `HASH` covers all of the line before it, so a record can be checked alone, as the oldest must be
//! once its predecessors are pruned. `NUMBER` tells a removed record from a moved one.

use std::fmt;
use std::io::Write as _;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};

const FIELD: &str = ",\"chain\":\"";
const END: &[u8] = b"\"}";
const DIGITS: usize = 32;
/// The most that sealing puts at the end of a line.
pub(super) const LONGEST_SEAL: usize = FIELD.len() + 20 + 2 * (1 + DIGITS) + END.len() + 1;

/// The first 128 bits of a SHA-256. Forging a record takes a second preimage, for which that is ample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hash(u128);

/// A record's position in its chain. The default comes before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) number: u64,
    pub(crate) hash: Hash,
}

/// What the end of a line claims. Lines are given without their newline.
pub(crate) struct Seal {
    pub(crate) previous: Hash,
    pub(crate) link: Link,
}

impl Link {
    /// Chains whole lines, each a JSON object, to this link. Returns them, and the last one's link.
    pub(super) fn seal(mut self, lines: &[u8]) -> (Vec<u8>, Self) {
        let mut sealed = Vec::with_capacity(lines.len() * 3 / 2 + LONGEST_SEAL);
        let mut from = 0;
        for newline in memchr::memchr_iter(b'\n', lines) {
            let line = &lines[from..newline];
            let start = sealed.len();
            from = newline + 1;
            self.number = self.number.wrapping_add(1);
            sealed.extend_from_slice(line.strip_suffix(b"}").unwrap_or(line));
            // Writing to a `Vec` cannot fail.
            let _ = write!(sealed, "{FIELD}{}:", self.number);
            sealed.extend_from_slice(&self.hash.digits());
            sealed.push(b':');
            self.hash = Hash::of(&sealed[start..]);
            sealed.extend_from_slice(&self.hash.digits());
            sealed.extend_from_slice(END);
            sealed.push(b'\n');
        }
        (sealed, self)
    }
}

impl Seal {
    /// Reads the claim at the end of a line, without checking it.
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        let line = line.strip_suffix(END)?;
        let start = memchr::memrchr(b'"', line)? + 1;
        let mut parts = str::from_utf8(&line[start..]).ok()?.splitn(3, ':');
        let number = parts.next()?.parse().ok()?;
        let previous = parts.next()?.parse().ok()?;
        Some(Self { previous, link: Link { number, hash: parts.next()?.parse().ok()? } })
    }

    /// The seal of a line that matches its own hash.
    pub(crate) fn check(line: &[u8]) -> Option<Self> {
        let covered = line.len().checked_sub(DIGITS + END.len())?;
        Self::read(line).filter(|seal| seal.link.hash == Hash::of(&line[..covered]))
    }
}

impl Hash {
    fn of(bytes: &[u8]) -> Self {
        let mut first = [0; 16];
        first.copy_from_slice(&digest(&SHA256, bytes).as_ref()[..16]);
        Self(u128::from_be_bytes(first))
    }

    /// In hex, at a fraction of the cost of `write!`.
    fn digits(self) -> [u8; DIGITS] {
        let bytes = self.0.to_be_bytes();
        std::array::from_fn(|at| {
            b"0123456789abcdef"[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)]
        })
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Hash {
    type Err = ();

    /// Takes one spelling only, so that no byte of a line can change unnoticed.
    fn from_str(text: &str) -> Result<Self, ()> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        if text.len() != DIGITS || !text.bytes().all(is_digit) {
            return Err(());
        }
        u128::from_str_radix(text, 16).map(Self).map_err(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_changed_bit_breaks_the_seal() {
        let (mut line, link) = Link::default().seal(b"{\"host\":\"a\"}\n");
        line.pop();
        assert_eq!(Seal::check(&line).unwrap().link, link);
        for bit in 0..line.len() * 8 {
            let mut changed = line.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(Seal::check(&changed).is_none(), "bit {bit}");
        }
    }
}
