//! Watches one decoded stream for a prefix, and then follows what comes after it.

use std::sync::LazyLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::dfa::DFA;

use super::formats::{Boundary, FORMATS, SecretFormat};
use super::{Leak, Search, token};

const PRIVATE_KEY: &str = "a private key";
/// One line of PEM, which is all that an Ed25519 key has.
const KEY_LINE: usize = 64;
/// How much indentation and quoting may stand between a key's header and its first line.
const KEY_GAP: usize = 128;

static PREFIXES: LazyLock<Prefixes> = LazyLock::new(Prefixes::new);

struct Prefixes {
    automaton: DFA,
    start: StateID,
    /// By the number of the prefix.
    kinds: Vec<SecretKind>,
}

#[derive(Clone, Copy)]
enum SecretKind {
    Known(&'static SecretFormat),
    PrivateKey { gap: usize },
    Token { claims_at: Option<usize> },
}

pub(super) struct Matcher {
    prefixes: &'static Prefixes,
    state: StateID,
    /// A bit for each of the last bytes, set for a letter or a digit.
    in_word: u64,
    /// Oldest first. Each ends within its kind's length, so they are few.
    candidates: Vec<Candidate>,
}

/// What has followed a prefix, and could still become a secret.
struct Candidate {
    kind: SecretKind,
    from: u64,
    text: Vec<u8>,
}

impl Prefixes {
    #[expect(clippy::expect_used, reason = "the patterns are constants")]
    fn new() -> Self {
        let mut all = Vec::new();
        for format in FORMATS {
            all.extend(
                format.prefixes.iter().map(|&prefix| (prefix.into(), SecretKind::Known(format))),
            );
        }
        let labels = ["", "RSA ", "EC ", "DSA ", "OPENSSH ", "ENCRYPTED "].map(|label| (label, ""));
        for (label, block) in labels.into_iter().chain([("PGP ", " BLOCK")]) {
            let header = format!("BEGIN {label}PRIVATE KEY{block}-----");
            let form_encoded = header.replace(' ', "+");
            all.extend(
                [header, form_encoded].map(|header| (header, SecretKind::PrivateKey { gap: 0 })),
            );
        }
        all.extend(token::prefixes().map(|prefix| (prefix, SecretKind::Token { claims_at: None })));
        let (patterns, kinds): (Vec<String>, _) = all.into_iter().unzip();
        let automaton = DFA::new(patterns).expect("a few short patterns fit");
        let start = automaton.start_state(Anchored::No).expect("it is built unanchored");
        Self { automaton, start, kinds }
    }
}

impl Default for Matcher {
    fn default() -> Self {
        Self { prefixes: &PREFIXES, state: PREFIXES.start, in_word: 0, candidates: Vec::new() }
    }
}

impl Matcher {
    /// `end` is where in the raw stream this byte's encoding ends.
    #[inline]
    pub(super) fn push(&mut self, byte: u8, end: u64, search: &Search) -> Result<(), Leak> {
        if !self.candidates.is_empty() {
            self.follow(byte, search)?;
        }
        self.in_word = self.in_word << 1 | u64::from(byte.is_ascii_alphanumeric());
        self.state = self.prefixes.automaton.next_state(Anchored::No, self.state, byte);
        if self.prefixes.automaton.is_match(self.state) {
            self.begin(end, search);
        }
        Ok(())
    }

    /// Where the bytes start that could be part of a secret.
    pub(super) fn held_from(&self) -> Option<u64> {
        self.candidates.first().map(|candidate| candidate.from)
    }

    fn begin(&mut self, from: u64, search: &Search) {
        let Prefixes { automaton, kinds, .. } = self.prefixes;
        let prefix = automaton.match_pattern(self.state, 0);
        let kind = kinds[prefix.as_usize()];
        let is_searched_for = match kind {
            SecretKind::Known(format) => {
                let mid_word = self.in_word >> automaton.pattern_len(prefix) & 1 == 1;
                format.is_searched_for(search) && !(mid_word && format.boundary == Boundary::Both)
            }
            SecretKind::PrivateKey { .. } => !search.only_tokens,
            SecretKind::Token { .. } => {
                // No token holds another's header, and following each would take quadratic time.
                self.candidates.retain(|older| !matches!(older.kind, SecretKind::Token { .. }));
                true
            }
        };
        if is_searched_for {
            self.candidates.push(Candidate { kind, from, text: Vec::new() });
        }
    }

    fn follow(&mut self, byte: u8, search: &Search) -> Result<(), Leak> {
        let mut found = Ok(());
        self.candidates.retain_mut(|candidate| {
            candidate.push(byte, search).inspect_err(|leak| found = Err(*leak)).unwrap_or(false)
        });
        found
    }
}

impl Candidate {
    /// Whether it could still become a secret.
    fn push(&mut self, byte: u8, search: &Search) -> Result<bool, Leak> {
        let verdict = |is_secret, kind| if is_secret { Err(Leak(kind)) } else { Ok(false) };
        let is_in =
            |punctuation: &[u8]| byte.is_ascii_alphanumeric() || punctuation.contains(&byte);
        let text = &mut self.text;
        match &mut self.kind {
            SecretKind::Known(format) if text.len() == format.length => {
                verdict(!is_in(b"_-") && format.is_plausible(text), format.kind)
            }
            SecretKind::Known(format) => {
                text.push(byte);
                if is_in(format.punctuation)
                    && text.len() == format.length
                    && format.boundary == Boundary::None
                {
                    return verdict(format.is_plausible(text), format.kind);
                }
                Ok(is_in(format.punctuation))
            }
            SecretKind::PrivateKey { gap }
                if text.is_empty() && b" \t\r\n+\\nr\"',".contains(&byte) =>
            {
                *gap += 1;
                Ok(*gap <= KEY_GAP)
            }
            SecretKind::PrivateKey { .. } => {
                text.push(byte);
                // DER starts with a sequence, OpenSSH's format with its name, PGP with a key packet.
                let is_material = is_in(b"+/") && matches!(text[0], b'M' | b'b' | b'l' | b'x');
                match text.len() {
                    KEY_LINE => verdict(is_material && !text.ends_with(b"xxxxx"), PRIVATE_KEY),
                    _ => Ok(is_material),
                }
            }
            SecretKind::Token { claims_at: Some(at) } if byte == b'.' => {
                verdict(token::is_for_other_audience(&text[*at..], search), token::KIND)
            }
            SecretKind::Token { claims_at } if byte == b'.' => {
                *claims_at = Some(text.len());
                Ok(true)
            }
            SecretKind::Token { .. } => {
                text.push(byte);
                Ok(is_in(b"_-") && text.len() < token::MAX_LENGTH)
            }
        }
    }
}
