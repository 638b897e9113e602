//! What `host_regex` matches.

use std::cell::RefCell;
use std::sync::{LazyLock, OnceLock};

use regex_automata::nfa::thompson::backtrack::{BoundedBacktracker, Cache};
use regex_automata::nfa::thompson::{NFA, WhichCaptures};
use regex_syntax::ast::{self, Ast, ClassSetItem};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, HirKind, Look, Repetition};

use crate::alphabet::can_match_a_host;
use crate::host::is_name_byte;

const MAX_COMPILED: usize = 256 << 10;
/// A pattern of this [`weight`] is far within that, so it need not be compiled to be checked.
const SURELY_SMALL: usize = 1000;
/// A bit for each state at each place in a host. Only what a search needs is taken.
const MAX_VISITED: usize = 4 << 20;

static HOST_BYTES: LazyLock<ClassBytes> = LazyLock::new(|| {
    let bytes = (0..128).filter(|&byte| is_name_byte(byte) || byte == b':');
    ClassBytes::new(bytes.map(|byte| ClassBytesRange::new(byte, byte)))
});

/// Pieces of text, of which every matching host contains one.
#[derive(Clone, Debug)]
pub(crate) struct AnyOf {
    pub(crate) texts: Box<[Box<[u8]>]>,
    /// Whether the host ends with it.
    pub(crate) is_suffix: bool,
}

/// A regex that matches whole hosts, whatever the case that it was written in.
#[derive(Clone, Debug)]
pub struct HostRegex {
    pub(crate) text: Box<str>,
    pub(crate) required: Box<[AnyOf]>,
    /// Whether no host can match it.
    pub(crate) matches_nothing: bool,
    /// On first use, since most rules of a large policy never meet a host that could match.
    compiled: OnceLock<Option<Box<BoundedBacktracker>>>,
}

impl HostRegex {
    pub fn new(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let hir = Self::parse(text)?;
        if weight(&hir) > SURELY_SMALL && compile(&hir).is_none() {
            let why = "this regex is too complex\nlower its repetition counts, or split the rule";
            return Err(why.into());
        }
        let required = required_texts(&hir, true);
        let certain = required.iter().filter(|it| it.texts.len() == 1);
        Self::refuse_more_than_a_host(&Vec::from_iter(certain.flat_map(|it| it.texts.concat())))?;
        Ok(Self {
            text: text.into(),
            required: required.into(),
            matches_nothing: !can_match_a_host(&hir),
            compiled: OnceLock::new(),
        })
    }

    /// Such a regex matches nothing, so a `[[deny]]` with it would silently let its host through.
    fn refuse_more_than_a_host(required: &[u8]) -> Result<(), &'static str> {
        if required.contains(&b'/') {
            return Err("this regex has a path, but it is matched against a host\n\
                leave out the slash and what follows");
        }
        // An IPv6 address has colons, but no dots.
        if required.contains(&b':') && required.contains(&b'.') {
            return Err("this regex has a port, but it is matched against a host\n\
                leave out the colon and what follows, and list the port in `ports`");
        }
        Ok(())
    }

    /// The pattern, anchored at both ends and narrowed to the characters of a canonical host.
    pub(crate) fn parse(text: &str) -> Result<Hir, String> {
        if !text.is_ascii() {
            return Err(
                "a regex matches ASCII names\nwrite the name in its xn-- form, or use `host`"
                    .into(),
            );
        }
        if text.contains("://") || text.contains(":\\/\\/") {
            return Err("this regex is for a URL, but it is matched against a host\nleave out the scheme and path".into());
        }
        let hir = translate(text).map_err(|cause| {
            let cause = cause.rsplit("error: ").next().unwrap_or_default();
            let hint = match text.starts_with("*.") {
                true => format!("for a wildcard, write host = \"{text}\""),
                false => "write a pattern like '^api\\.example\\.com$'".into(),
            };
            format!("this is not a regex: {cause}\n{hint}")
        })?;
        Ok(Hir::concat(vec![Hir::look(Look::Start), narrow(hir), Hir::look(Look::End)]))
    }

    pub(crate) fn matches(&self, host: &str) -> bool {
        self.try_match(host) == Some(true)
    }

    /// `None` would be a fault of ours: the pattern has been checked, and a host is short.
    pub(crate) fn try_match(&self, host: &str) -> Option<bool> {
        thread_local! {
            static CACHE: RefCell<Option<Cache>> = const { RefCell::new(None) };
        }
        let regex =
            self.compiled.get_or_init(|| compile(&Self::parse(&self.text).ok()?)).as_ref()?;
        CACHE.with_borrow_mut(|cache| {
            let cache = cache.get_or_insert_with(|| regex.create_cache());
            cache.reset(regex);
            regex.try_is_match(cache, host).ok()
        })
    }
}

/// On text as short as a host the DFAs gain nothing, and thousands of them cost time and memory. This
/// engine visits no state twice at one place, so its time is linear too.
fn compile(hir: &Hir) -> Option<Box<BoundedBacktracker>> {
    let config = NFA::config()
        .utf8(false)
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(MAX_COMPILED));
    let nfa = NFA::compiler().configure(config).build_from_hir(hir).ok()?;
    let config = BoundedBacktracker::config().visited_capacity(MAX_VISITED);
    BoundedBacktracker::builder().configure(config).build_from_nfa(nfa).ok().map(Box::new)
}

/// No less than the number of its automaton's states and ranges.
fn weight(hir: &Hir) -> usize {
    let inner = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 0,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(Class::Bytes(class)) => class.ranges().len(),
        HirKind::Class(Class::Unicode(_)) => usize::MAX,
        HirKind::Capture(group) => weight(&group.sub),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1);
            weight(&repeat.sub).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(weight).fold(0, usize::saturating_add)
        }
    };
    inner.saturating_add(2)
}

/// Ignoring case takes most of the time, and changes nothing for a pattern with no capital.
fn translate(text: &str) -> Result<Hir, String> {
    let mut parser = ast::parse::ParserBuilder::new().nest_limit(50).build();
    let ast = parser.parse(text).map_err(|error| error.to_string())?;
    let mut translator = TranslatorBuilder::new();
    translator.unicode(false).utf8(false).case_insensitive(ast::visit(&ast, NoCapital).is_err());
    translator.build().translate(text, &ast).map_err(|error| error.to_string())
}

/// Fails at whatever may match a capital and not its small letter.
struct NoCapital;

impl ast::Visitor for NoCapital {
    type Output = ();
    type Err = ();

    fn finish(self) -> Result<(), ()> {
        Ok(())
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), ()> {
        match ast {
            Ast::Literal(literal) if literal.c.is_ascii_uppercase() => Err(()),
            // With the flag `u` come classes of capitals, and letters that fold into ASCII.
            Ast::Flags(_) => Err(()),
            Ast::Group(group) if group.flags().is_some_and(|it| !it.items.is_empty()) => Err(()),
            _ => Ok(()),
        }
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
        match item {
            ClassSetItem::Literal(literal) if literal.c.is_ascii_uppercase() => Err(()),
            ClassSetItem::Range(range) if range.start.c <= 'Z' && range.end.c >= 'A' => Err(()),
            ClassSetItem::Ascii(_) => Err(()),
            _ => Ok(()),
        }
    }
}

/// Drops from every class what no host contains. `[Aa]` becomes a literal `a`, which the index can use.
fn narrow(hir: Hir) -> Hir {
    match hir.into_kind() {
        HirKind::Class(Class::Bytes(mut class)) => {
            class.intersect(&HOST_BYTES);
            Hir::class(Class::Bytes(class))
        }
        HirKind::Class(class) => Hir::class(class),
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Capture(group) => narrow(*group.sub),
        HirKind::Repetition(repeat) => {
            Hir::repetition(Repetition { sub: Box::new(narrow(*repeat.sub)), ..repeat })
        }
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(narrow).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.into_iter().map(narrow).collect()),
    }
}

/// `is_last` says that nothing can follow it in a host.
fn required_texts(hir: &Hir, is_last: bool) -> Vec<AnyOf> {
    match hir.kind() {
        HirKind::Literal(literal) => {
            vec![AnyOf { texts: [literal.0.clone()].into(), is_suffix: is_last }]
        }
        HirKind::Concat(parts) => {
            let last = parts.iter().rposition(|part| !matches!(part.kind(), HirKind::Look(_)));
            let of_part = |(at, part)| required_texts(part, is_last && Some(at) == last);
            parts.iter().enumerate().flat_map(of_part).collect()
        }
        HirKind::Repetition(repeat) if repeat.min > 0 => required_texts(&repeat.sub, is_last),
        HirKind::Alternation(branches) => {
            let best =
                |branch| required_texts(branch, is_last).into_iter().max_by_key(AnyOf::shortest);
            let of_each: Option<Vec<_>> = branches.iter().map(best).collect();
            Vec::from_iter(of_each.map(|each| AnyOf {
                is_suffix: each.iter().all(|it| it.is_suffix),
                texts: each.into_iter().flat_map(|it| it.texts).collect(),
            }))
        }
        _ => Vec::new(),
    }
}

impl AnyOf {
    pub(crate) fn shortest(&self) -> Option<usize> {
        self.texts.iter().map(|text| text.len()).min()
    }
}

#[cfg(test)]
mod tests {
    use portcullis_files::Source;

    use super::*;
    use crate::Policy;

    #[test]
    fn a_regex_with_a_port_or_a_path_is_refused() {
        assert!(HostRegex::new(r"^a\.test:443$").unwrap_err().contains("has a port"));
        assert!(HostRegex::new(r"a\.test/.*").unwrap_err().contains("has a path"));
        assert!(HostRegex::new(r"(a\.test|2001:db8::1)").is_ok());
        assert!(HostRegex::new("2001:db8::.*").unwrap().matches("2001:db8::1"));
    }

    #[test]
    fn a_deny_that_can_match_no_host_is_refused() {
        let load = |regex| {
            let text = format!("[[deny]]\nhost_regex = '{regex}'");
            Policy::parse(&Source::new("policy", &text))
        };
        for regex in ["", " ", "^$", r"a\.test, b\.test", r"\*\.test", r"a\stest", "(a b|c@d)"] {
            assert!(load(regex).unwrap_err().to_string().contains("matches no host"), "{regex}");
        }
        for regex in [r"a\.test\.", r"\.a\.test$", r"a\.\.test", r"a^\.test", r"a$\.test", r".*[.]"]
        {
            assert!(load(regex).unwrap_err().to_string().contains("matches no host"), "{regex}");
        }
        for regex in [r"a\.test\.?", r".*\.a\.test$", r"(^|.*\.)a\.test", r"(a\.){3}test"] {
            assert!(load(regex).is_ok(), "{regex}");
        }
        for regex in [".*", r"a\.test|b c", r"a\.test ?", r"(?x) a \. test", "::1"] {
            assert!(load(regex).is_ok(), "{regex}");
        }
    }

    #[test]
    fn a_capital_counts_as_its_small_letter_however_it_is_written() {
        for pattern in ["A", r"\x41", "[A]", "[0-_]", r"[\t-Z]", "[[:upper:]]", "(?x)[ 0 - Z ]"] {
            assert!(HostRegex::new(pattern).unwrap().matches("a"), "{pattern}");
        }
        for pattern in [r"(?u)\p{Lu}", r"(?u:[\p{Lu}])", r"(?u)\x{212A}"] {
            assert!(HostRegex::new(pattern).unwrap().matches("k"), "{pattern}");
        }
        for pattern in [r"(?u)\P{Lu}", "[^A]", "[^0-_]", "[a-z--A]", "[[:^upper:]]"] {
            assert!(!HostRegex::new(pattern).unwrap().matches("a"), "{pattern}");
        }
    }

    #[test]
    fn a_regex_that_loads_can_always_be_matched() {
        let longest = "a".repeat(253);
        for unit in ["a", "a?", "[acegikmoqsuwy02468]", "(a|b|cd)*", "(a{2}|)+", r"\b"] {
            let mut was_refused = false;
            for count in (0..18).map(|power| 1 << power) {
                match HostRegex::new(&format!("({unit}){{{count}}}")) {
                    Ok(regex) => assert!(regex.try_match(&longest).is_some(), "{unit} {count}"),
                    Err(why) => was_refused = why.contains("too complex"),
                }
            }
            assert!(was_refused || unit == r"\b", "{unit}");
        }
    }
}
