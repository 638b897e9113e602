//! Whether a regex can do with certain characters.

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::host_shape;

const NAME: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789-_.";
const IPV6: &[u8] = b"abcdef0123456789:";

/// False if it needs a character that no host has, or an empty label.
pub fn can_match_a_host(hir: &Hir) -> bool {
    host_shape::fits(hir) && (can_match_within(hir, NAME) || can_match_within(hir, IPV6))
}

/// Whether it matches some text of these bytes. Its anchors are taken to hold.
pub fn can_match_within(hir: &Hir, alphabet: &[u8]) -> bool {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Unicode(_)) => true,
        HirKind::Literal(literal) => literal.0.iter().all(|byte| alphabet.contains(byte)),
        HirKind::Class(Class::Bytes(class)) => class
            .iter()
            .any(|range| alphabet.iter().any(|byte| (range.start()..=range.end()).contains(byte))),
        HirKind::Repetition(repeat) => repeat.min == 0 || can_match_within(&repeat.sub, alphabet),
        HirKind::Capture(group) => can_match_within(&group.sub, alphabet),
        HirKind::Concat(parts) => parts.iter().all(|part| can_match_within(part, alphabet)),
        HirKind::Alternation(parts) => parts.iter().any(|part| can_match_within(part, alphabet)),
    }
}
