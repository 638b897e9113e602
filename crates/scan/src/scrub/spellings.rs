//! The spellings in which an origin may echo a secret.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::zeroize::Zeroizing;

pub(super) const BLANK: u8 = b'*';
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
/// What keys and their encodings are made of, beside letters and digits.
const PUNCTUATION: &[u8] = b"-_.~+/=%\\";

pub struct Spellings {
    spellings: Vec<Zeroizing<String>>,
    /// The bytes that a spelling may hold. For an ordinary key, this says nothing of the key.
    alphabet: [bool; 256],
    shortest: usize,
}

impl Spellings {
    /// `sent` is what stood for the secret in the request.
    pub fn of(secret: &str, sent: &str) -> Self {
        Self::of_all(&[secret, sent])
    }

    pub fn of_all(secrets: &[&str]) -> Self {
        let mut spellings = Vec::new();
        let mut add = |spelling: String| {
            let spelling = Zeroizing::new(spelling);
            if !spelling.is_empty() && !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        };
        for &text in secrets {
            add(text.to_owned());
            add(text.replace('\\', "\\\\").replace('"', "\\\""));
            add(text.replace('/', "\\/"));
            for set in [RESERVED, RESERVED_IN_PATH, NON_ALPHANUMERIC] {
                add(utf8_percent_encode(text, set).to_string());
            }
            // Within longer base64, a text has three spellings, whose ends depend on its neighbours.
            for offset in 0..3 {
                let shifted = Zeroizing::new([&[0; 2][..offset], text.as_bytes()].concat());
                let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
                for engine in [&STANDARD, &URL_SAFE] {
                    let encoded = Zeroizing::new(engine.encode(&*shifted));
                    add(encoded.get(own.clone()).unwrap_or_default().to_owned());
                }
            }
        }
        let mut alphabet: [bool; 256] =
            std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for &byte in spellings.iter().flat_map(|spelling| spelling.as_bytes()).chain(PUNCTUATION) {
            alphabet[usize::from(byte)] = true;
        }
        let shortest = spellings.iter().map(|spelling| spelling.len()).min().unwrap_or(1);
        Self { spellings, alphabet, shortest }
    }

    /// Adds a longer spelling of one of the secrets, as it is.
    pub fn and_verbatim(mut self, spelling: String) -> Self {
        if spelling.len() > self.shortest {
            spelling.bytes().for_each(|byte| self.alphabet[usize::from(byte)] = true);
            self.spellings.push(Zeroizing::new(spelling));
        }
        self
    }

    /// Every place where a spelling stands, overlapping ones too.
    pub(super) fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let spellings = if self.may_hold_one(text) { &self.spellings[..] } else { &[] };
        spellings.iter().flat_map(move |spelling| {
            let from = move |at: usize| Some(at + memmem::find(&text[at..], spelling.as_bytes())?);
            std::iter::successors(from(0), move |last| from(last + 1))
                .map(|at| at..at + spelling.len())
        })
    }

    /// False for most text, whose words are too short. Cut into pieces of half a spelling's length, a text
    /// that holds the spelling has one piece wholly within it.
    fn may_hold_one(&self, text: &[u8]) -> bool {
        let is_used = |byte: &u8| self.alphabet[usize::from(*byte)];
        // On binary data a branch for each byte is often mispredicted, and one for four rarely is.
        let are_used = |four: &[u8; 4]| four.iter().fold(true, |all, byte| all & is_used(byte));
        let mut pieces = text.chunks_exact(self.shortest.div_ceil(2));
        pieces.any(|piece| piece.first_chunk().is_none_or(are_used) && piece.iter().all(is_used))
    }

    /// How many bytes at the end of `text` could begin a spelling. They are not compared with it: a
    /// sandbox that saw which bytes were held back could guess the secret, one byte at a time.
    pub(super) fn partial_match_len(&self, text: &[u8]) -> usize {
        let longest = self.spellings.iter().map(|spelling| spelling.len() - 1).max().unwrap_or(0);
        text.iter()
            .rev()
            .take(longest)
            .take_while(|&&byte| self.alphabet[usize::from(byte)])
            .count()
    }

    /// `None` if there is nothing to blank.
    pub fn blanked(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut blanked = None;
        for found in self.find(text) {
            blanked.get_or_insert_with(|| text.to_vec())[found].fill(BLANK);
        }
        blanked
    }

    pub fn blank_headers(&self, headers: &mut HeaderMap) {
        let has_secret = |name: &&HeaderName| {
            self.spellings.iter().any(|spelling| {
                let mut parts = name.as_str().as_bytes().windows(spelling.len());
                parts.any(|part| part.eq_ignore_ascii_case(spelling.as_bytes()))
            })
        };
        for name in headers.keys().filter(has_secret).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            if let Some(blanked) = self.blanked(value.as_bytes()) {
                *value = HeaderValue::try_from(blanked).unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_of_any_length_is_found_at_any_place() {
        const KEY: &str = "Zq7-Lm2_Xv9.Tb4~Hs6+Kd1/";
        for secret in (1..=KEY.len()).map(|length| &KEY[..length]) {
            let spellings = Spellings::of(secret, secret);
            for (before, after) in (0..30).flat_map(|before| [(before, 0), (before, 30)]) {
                let text = [&" ".repeat(before), secret, &" ".repeat(after)].concat();
                let place = before..before + secret.len();
                assert!(spellings.find(text.as_bytes()).any(|found| found == place), "{text:?}");
            }
        }
    }
}
