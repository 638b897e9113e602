//! Watches one decoded stream for a prefix, and then follows what comes after it.

use std::sync::LazyLock;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::dfa::DFA;

use super::formats::{Edges, FORMS, Form};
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
    shapes: Vec<Shape>,
}

#[derive(Clone, Copy)]
enum Shape {
    Known(&'static Form),
    PrivateKey { gap: usize },
    Token { claims_at: Option<usize> },
}

pub(super) struct Matcher {
    prefixes: &'static Prefixes,
    state: StateID,
    /// A bit for each of the last bytes, set for a letter or a digit.
    in_word: u64,
    /// Oldest first. Each ends within its shape's length, so they are few.
    candidates: Vec<Candidate>,
}

/// What has followed a prefix, and could still become a secret.
struct Candidate {
    shape: Shape,
    from: u64,
    text: Vec<u8>,
}

impl Prefixes {
    #[expect(clippy::expect_used, reason = "the patterns are constants")]
    fn new() -> Self {
        let mut all = Vec::new();
        for form in FORMS {
            all.extend(form.prefixes.iter().map(|&prefix| (prefix.into(), Shape::Known(form))));
        }
        let labels = ["", "RSA ", "EC ", "DSA ", "OPENSSH ", "ENCRYPTED "].map(|label| (label, ""));
        for (label, block) in labels.into_iter().chain([("PGP ", " BLOCK")]) {
            let header = format!("BEGIN {label}PRIVATE KEY{block}-----");
            let in_a_form = header.replace(' ', "+");
            all.extend([header, in_a_form].map(|header| (header, Shape::PrivateKey { gap: 0 })));
        }
        all.extend(token::prefixes().map(|prefix| (prefix, Shape::Token { claims_at: None })));
        let (patterns, shapes): (Vec<String>, _) = all.into_iter().unzip();
        let automaton = DFA::new(patterns).expect("a few short patterns fit");
        let start = automaton.start_state(Anchored::No).expect("it is built unanchored");
        Self { automaton, start, shapes }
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
        let Prefixes { automaton, shapes, .. } = self.prefixes;
        let prefix = automaton.match_pattern(self.state, 0);
        let shape = shapes[prefix.as_usize()];
        let is_sought = match shape {
            Shape::Known(form) => {
                let mid_word = self.in_word >> automaton.pattern_len(prefix) & 1 == 1;
                form.is_sought(search) && !(mid_word && form.edges == Edges::Both)
            }
            Shape::PrivateKey { .. } => !search.only_tokens,
            Shape::Token { .. } => {
                // No token holds another's header, and following each would take quadratic time.
                self.candidates.retain(|older| !matches!(older.shape, Shape::Token { .. }));
                true
            }
        };
        if is_sought {
            self.candidates.push(Candidate { shape, from, text: Vec::new() });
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
        let is_in = |signs: &[u8]| byte.is_ascii_alphanumeric() || signs.contains(&byte);
        let text = &mut self.text;
        match &mut self.shape {
            Shape::Known(form) if text.len() == form.length => {
                verdict(!is_in(b"_-") && form.is_real(text), form.kind)
            }
            Shape::Known(form) => {
                text.push(byte);
                if is_in(form.signs) && text.len() == form.length && form.edges == Edges::Open {
                    return verdict(form.is_real(text), form.kind);
                }
                Ok(is_in(form.signs))
            }
            Shape::PrivateKey { gap } if text.is_empty() && b" \t\r\n+\\nr\"',".contains(&byte) => {
                *gap += 1;
                Ok(*gap <= KEY_GAP)
            }
            Shape::PrivateKey { .. } => {
                text.push(byte);
                // DER starts with a sequence, OpenSSH's format with its name, PGP with a key packet.
                let is_material = is_in(b"+/") && matches!(text[0], b'M' | b'b' | b'l' | b'x');
                match text.len() {
                    KEY_LINE => verdict(is_material && !text.ends_with(b"xxxxx"), PRIVATE_KEY),
                    _ => Ok(is_material),
                }
            }
            Shape::Token { claims_at: Some(at) } if byte == b'.' => {
                verdict(token::is_astray(&text[*at..], search), token::KIND)
            }
            Shape::Token { claims_at } if byte == b'.' => {
                *claims_at = Some(text.len());
                Ok(true)
            }
            Shape::Token { .. } => {
                text.push(byte);
                Ok(is_in(b"_-") && text.len() < token::LONGEST)
            }
        }
    }
}
