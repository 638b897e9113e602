//! Whether a regex can match text of a canonical host's shape: labels, with one dot between each two.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// The places in a host, as bits of a set.
const START: u8 = 1;
const IN_LABEL: u8 = 2;
const AFTER_DOT: u8 = 4;
const END: u8 = 8;
const PLACES: [u8; 4] = [START, IN_LABEL, AFTER_DOT, END];

/// For each of [`PLACES`], those that a part of a regex can lead to from there.
#[derive(Clone, Copy)]
struct Moves([u8; 4]);

const NONE: Moves = Moves([0; 4]);
const STAY: Moves = Moves(PLACES);
const LETTER: Moves = Moves([IN_LABEL, IN_LABEL, IN_LABEL, 0]);
const DOT: Moves = Moves([0, AFTER_DOT, 0, 0]);
const AT_START: Moves = Moves([START, 0, 0, 0]);
const AT_END: Moves = Moves([0, END, 0, END]);

/// It errs toward yes: a count above one is taken for any, and a word boundary is taken to hold.
pub(crate) fn fits(hir: &Hir) -> bool {
    Moves::of(hir).then(AT_END).leads_from(START) != 0
}

impl Moves {
    fn of(hir: &Hir) -> Self {
        match hir.kind() {
            HirKind::Look(Look::Start | Look::StartLF | Look::StartCRLF) => AT_START,
            HirKind::Look(Look::End | Look::EndLF | Look::EndCRLF) => AT_END,
            HirKind::Empty | HirKind::Look(_) => STAY,
            HirKind::Literal(literal) => {
                let each = literal.0.iter().map(|&byte| if byte == b'.' { DOT } else { LETTER });
                each.fold(STAY, Self::then)
            }
            HirKind::Class(Class::Bytes(class)) if class.ranges().is_empty() => NONE,
            HirKind::Class(Class::Bytes(class))
                if class.iter().all(|it| !(it.start()..=it.end()).contains(&b'.')) =>
            {
                LETTER
            }
            HirKind::Class(_) => LETTER.or(DOT),
            HirKind::Capture(group) => Self::of(&group.sub),
            HirKind::Concat(parts) => parts.iter().map(Self::of).fold(STAY, Self::then),
            HirKind::Alternation(parts) => parts.iter().map(Self::of).fold(NONE, Self::or),
            HirKind::Repetition(repeat) => {
                let once = Self::of(&repeat.sub);
                // No place is more than three moves away.
                let more = once.or(STAY);
                let many = once.then(more).then(more).then(more);
                let some = if repeat.max == Some(1) { once } else { many };
                if repeat.min == 0 { some.or(STAY) } else { some }
            }
        }
    }

    fn leads_from(self, places: u8) -> u8 {
        let moves = PLACES.into_iter().zip(self.0);
        moves.filter(|(place, _)| places & place != 0).fold(0, |all, (_, to)| all | to)
    }

    fn then(self, next: Self) -> Self {
        Self(self.0.map(|places| next.leads_from(places)))
    }

    fn or(self, other: Self) -> Self {
        Self(PLACES.map(|place| self.leads_from(place) | other.leads_from(place)))
    }
}

#[cfg(test)]
mod tests {
    use crate::HostRegex;

    /// Every regex of up to four of these pieces, against short hosts.
    #[test]
    fn no_regex_that_matches_a_host_is_taken_to_match_none() {
        let pieces = ["", "a", r"\.", ".", "^", "$", "a*", r"(\.a)+", r"(a|\.){2}", r"\.?", "|"];
        let hosts = ["a", "aa", "aaa", "aaaa", "a.a", "aa.a", "a.aa", "a.a.a", "a.a.a.a"];
        let mut regexes = vec![String::new()];
        for _ in 0..4 {
            let longer = regexes.iter().flat_map(|start| pieces.map(|it| format!("{start}{it}")));
            regexes = longer.collect();
        }
        let regexes = regexes.iter().map(|text| HostRegex::new(text).unwrap());
        let dead = Vec::from_iter(regexes.filter(|regex| regex.matches_nothing));
        assert!(dead.len() > 1000, "{}", dead.len());
        for regex in dead {
            assert!(!hosts.iter().any(|host| regex.matches(host)), "{}", regex.text);
        }
    }
}
