//! Reads one stream in every way at once: as text with escapes, and as base64 from each offset.

use super::matcher::Matcher;
use super::{Leak, Search};

/// Stands for the end of a text: it is part of no escape and no secret.
const END: u8 = 0;

#[derive(Default)]
pub(super) struct Scanner {
    /// Twice over, for JSON inside JSON or inside a form.
    escapes: [Escape; 2],
    plain: Matcher,
    base64: Base64,
    fed: u64,
}

/// Undoes `%41`, `\u0041`, `\n` and their like. All else passes as it is.
#[derive(Default)]
struct Escape {
    pending: [u8; 6],
    length: usize,
}

/// Base64 may start at any character, so each of four lanes takes another as a group's first.
#[derive(Default)]
struct Base64 {
    lanes: [(Escape, Matcher); 4],
    bits: u16,
    /// Characters since the last one that is not base64.
    run: usize,
}

impl Scanner {
    pub(super) fn feed(&mut self, bytes: &[u8], search: &Search) -> Result<(), Leak> {
        let Self { escapes: [outer, inner], plain, base64, fed } = self;
        for &byte in bytes {
            *fed += 1;
            outer.push(byte, |byte| {
                inner.push(byte, |byte| {
                    plain.push(byte, *fed, search)?;
                    base64.push(byte, *fed, search)
                })
            })?;
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, search: &Search) -> Result<(), Leak> {
        self.feed(&[END], search)
    }

    pub(super) fn fed(&self) -> u64 {
        self.fed
    }

    /// Where the bytes start that could be part of a secret.
    pub(super) fn held_from(&self) -> Option<u64> {
        let lanes = self.base64.lanes.iter().map(|(_, matcher)| matcher);
        lanes.chain([&self.plain]).filter_map(Matcher::held_from).min()
    }
}

impl Escape {
    #[inline]
    fn push(&mut self, byte: u8, mut out: impl FnMut(u8) -> Result<(), Leak>) -> Result<(), Leak> {
        let opens = matches!(byte, b'%' | b'\\');
        if self.length == 0 && !opens {
            return out(byte);
        }
        self.pending[self.length] = byte;
        let length = std::mem::take(&mut self.length);
        let is_hex = byte.is_ascii_hexdigit();
        match self.pending[..=length] {
            [b'%', high, low] | [b'\\', b'u', b'0', b'0', high, low] if is_hex => {
                out(digit(high) << 4 | digit(low))
            }
            [b'\\', b'n'] => out(b'\n'),
            [b'\\', b'r'] => out(b'\r'),
            [b'\\', b't'] => out(b'\t'),
            [b'\\', b'/' | b'\\' | b'"'] => out(byte),
            [_] | [b'\\', b'u'] | [b'\\', b'u', b'0'] | [b'\\', b'u', b'0', b'0'] => {
                self.length = length + 1;
                Ok(())
            }
            [b'%', _] | [b'\\', b'u', b'0', b'0', _] if is_hex => {
                self.length = length + 1;
                Ok(())
            }
            _ => {
                self.pending[..length].iter().try_for_each(|&byte| out(byte))?;
                self.pending[0] = byte;
                self.length = opens.into();
                if opens { Ok(()) } else { out(byte) }
            }
        }
    }
}

fn digit(hex: u8) -> u8 {
    char::from(hex).to_digit(16).unwrap_or(0) as u8
}

impl Base64 {
    #[inline]
    fn push(&mut self, byte: u8, end: u64, search: &Search) -> Result<(), Leak> {
        let feed = |(escape, matcher): &mut (Escape, Matcher), byte| {
            escape.push(byte, |byte| matcher.push(byte, end, search))
        };
        let value = match byte {
            b'A'..=b'Z' => byte - b'A',
            b'a'..=b'z' => byte - b'a' + 26,
            b'0'..=b'9' => byte - b'0' + 52,
            b'+' | b'-' => 62,
            b'/' | b'_' => 63,
            b'\r' | b'\n' => return Ok(()),
            _ if self.run == 0 => return Ok(()),
            _ => {
                self.bits = 0;
                self.run = 0;
                return self.lanes.iter_mut().try_for_each(|lane| feed(lane, END));
            }
        };
        self.bits = self.bits << 6 | u16::from(value);
        self.run += 1;
        // This character is the second, third and fourth of a group in one lane each.
        for (lane, spare_bits) in [(3, 4), (2, 2), (1, 0)] {
            feed(&mut self.lanes[(self.run + lane) % 4], (self.bits >> spare_bits) as u8)?;
        }
        Ok(())
    }
}
