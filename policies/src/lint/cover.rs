//! Whether one rule matches every host that another does. A yes is proof; in doubt, the answer is no.

use std::collections::HashSet;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::escape;
use regex_syntax::hir::HirKind;

use crate::host::is_name_byte;
use crate::host_regex::HostRegex;
use crate::rule::HostMatcher;
use crate::{Host, HostName, HostPattern};

const MAX_STATES: usize = 4096;

pub(crate) fn covers(outer: &HostMatcher, inner: &HostMatcher) -> bool {
    use HostMatcher::{Pattern, Regex};
    use HostPattern::{Exact, Subdomains};
    match (outer, inner) {
        (Pattern(outer), Pattern(Exact(host))) => outer.matches(host),
        (Regex(outer), Pattern(Exact(host))) => outer.matches(&host.text()),
        (Pattern(outer), Pattern(inner @ Subdomains(domain))) => {
            outer == inner
                || matches!(outer, Subdomains(_)) && outer.matches(&Host::Name(domain.clone()))
        }
        (Regex(outer), Pattern(Subdomains(domain))) => {
            let inner = format!(r"([\w-]+\.)+{}", escape(domain.as_str()));
            includes(&outer.text, &inner) == Some(true)
        }
        (Pattern(Exact(host)), Regex(inner)) => {
            includes(&escape(&host.text()), &inner.text) == Some(true)
        }
        (Pattern(Subdomains(domain)), Regex(inner)) => {
            let outer = format!(r".*\.{}", escape(domain.as_str()));
            ends_under(&inner.text, domain) || includes(&outer, &inner.text) == Some(true)
        }
        (Regex(outer), Regex(inner)) => {
            outer.text == inner.text || includes(&outer.text, &inner.text) == Some(true)
        }
    }
}

/// The usual case, which needs no automaton.
fn ends_under(regex: &str, domain: &HostName) -> bool {
    let Ok(hir) = HostRegex::parse(regex) else { return false };
    let HirKind::Concat(parts) = hir.kind() else { return false };
    let last = parts.iter().map(|part| part.kind()).rfind(|it| !matches!(it, HirKind::Look(_)));
    matches!(last, Some(HirKind::Literal(text)) if text.0.ends_with(format!(".{domain}").as_bytes()))
}

/// Walks both automata in step, looking for a text that only `inner` accepts. `None` is giving up.
fn includes(outer: &str, inner: &str) -> Option<bool> {
    let outer = automaton(outer)?;
    let inner = automaton(inner)?;
    let outers = &mut outer.create_cache();
    let inners = &mut inner.create_cache();
    let anchored = start::Config::new().anchored(Anchored::Yes);
    let first =
        (outer.start_state(outers, &anchored).ok()?, inner.start_state(inners, &anchored).ok()?);
    let mut seen = HashSet::from([first]);
    let mut open = vec![first];
    while let Some((in_outer, in_inner)) = open.pop() {
        if inner.next_eoi_state(inners, in_inner).ok()?.is_match()
            && !outer.next_eoi_state(outers, in_outer).ok()?.is_match()
        {
            return Some(false);
        }
        for byte in (0..128).filter(|&byte| is_name_byte(byte) || byte == b':') {
            let in_inner = inner.next_state(inners, in_inner, byte).ok()?;
            if in_inner.is_dead() {
                continue;
            }
            let next = (outer.next_state(outers, in_outer, byte).ok()?, in_inner);
            open.extend(seen.insert(next).then_some(next));
        }
        if seen.len() > MAX_STATES {
            return None;
        }
    }
    Some(true)
}

fn automaton(regex: &str) -> Option<DFA> {
    let config = Config::new().utf8(false).which_captures(WhichCaptures::None);
    let hir = HostRegex::parse(regex).ok()?;
    let nfa = Compiler::new().configure(config).build_from_hir(&hir).ok()?;
    // Clearing the cache would void the states that the walk holds, so a full one is an error.
    let config = DFA::config().match_kind(MatchKind::All).minimum_cache_clear_count(Some(0));
    DFA::builder().configure(config).build_from_nfa(nfa).ok()
}
