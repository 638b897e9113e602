//! Makes up names that a regex may match. They are guesses: ask the real matcher before trusting one.

use regex_syntax::hir::{Class, ClassBytes, Hir, HirKind, Repetition};

use crate::host_regex::HostRegex;

const MAX_TEMPLATES: usize = 128;
/// No host is longer.
const MAX_PIECES: usize = 253;
/// A class as wide as `\d` stands for whatever comes. A narrower one lists what its author knows.
const WIDE: usize = 10;

/// One path through a regex: fixed bytes, and holes to fill in.
#[derive(Clone, Default)]
pub(super) struct Template(Vec<Piece>);

#[derive(Clone)]
enum Piece {
    Fixed(u8),
    Hole(Hole),
}

/// A stretch that the regex leaves open.
#[derive(Clone)]
struct Hole {
    bytes: Vec<u8>,
    min: usize,
    max: usize,
}

impl Template {
    /// Paths through `regex` that between them take each branch.
    pub(super) fn all(regex: &str) -> Vec<Self> {
        HostRegex::parse(regex).map(|hir| templates(&hir)).unwrap_or_default()
    }

    /// The positions of the holes.
    pub(super) fn holes(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&at| matches!(self.0[at], Piece::Hole(_)))
    }

    /// A name with anything in its holes.
    pub(super) fn name(&self) -> String {
        fill(&self.0, "x")
    }

    /// A name with `text` in one hole and `others` in the rest, and where `text` ends in it.
    pub(super) fn with(&self, hole: usize, text: &str, others: &str) -> Option<(String, usize)> {
        if !matches!(&self.0[hole], Piece::Hole(hole) if hole.takes(text)) {
            return None;
        }
        let head = fill(&self.0[..hole], others) + text;
        let end = head.len();
        Some((head + &fill(&self.0[hole + 1..], others), end))
    }
}

impl Hole {
    fn takes(&self, text: &str) -> bool {
        (self.min..=self.max).contains(&text.len())
            && text.bytes().all(|byte| self.bytes.contains(&byte))
    }
}

fn fill(pieces: &[Piece], filling: &str) -> String {
    let mut name = String::new();
    for piece in pieces {
        match piece {
            Piece::Fixed(byte) => name.push(char::from(*byte)),
            Piece::Hole(hole) if hole.takes(filling) => name.push_str(filling),
            Piece::Hole(hole) => {
                let byte = hole.bytes.last().map_or('x', |&byte| char::from(byte));
                name.extend(std::iter::repeat_n(byte, hole.min.clamp(1, MAX_PIECES)));
            }
        }
    }
    name
}

fn templates(hir: &Hir) -> Vec<Template> {
    let mut templates = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![Template::default()],
        HirKind::Literal(text) => {
            vec![Template(text.0.iter().copied().map(Piece::Fixed).collect())]
        }
        HirKind::Class(Class::Bytes(class)) => of_class(class),
        HirKind::Class(Class::Unicode(class)) => {
            class.to_byte_class().map(|class| of_class(&class)).unwrap_or_default()
        }
        HirKind::Capture(group) => templates(&group.sub),
        HirKind::Repetition(repeat) => of_repetition(repeat),
        HirKind::Alternation(branches) => branches.iter().flat_map(templates).collect(),
        HirKind::Concat(parts) => concatenate(&parts.iter().map(templates).collect::<Vec<_>>()),
    };
    templates.retain(|template| template.0.len() <= MAX_PIECES);
    templates.truncate(MAX_TEMPLATES);
    templates
}

fn of_class(class: &ClassBytes) -> Vec<Template> {
    let bytes: Vec<u8> = class.iter().flat_map(|range| range.start()..=range.end()).collect();
    match bytes.len() < WIDE {
        true => bytes.into_iter().map(|byte| Template(vec![Piece::Fixed(byte)])).collect(),
        false => vec![Template(vec![Piece::Hole(Hole { bytes, min: 1, max: 1 })])],
    }
}

fn of_repetition(repeat: &Repetition) -> Vec<Template> {
    let min = repeat.min as usize;
    let max = repeat.max.map_or(usize::MAX, |max| max as usize);
    let repeated = |template: Template| match template.0.as_slice() {
        [Piece::Hole(hole)] => Template(vec![Piece::Hole(Hole {
            bytes: hole.bytes.clone(),
            min: min.saturating_mul(hole.min),
            max: max.saturating_mul(hole.max),
        })]),
        pieces => {
            let length = pieces.len().saturating_mul(min.max(1)).min(MAX_PIECES + 1);
            Template(pieces.iter().cycle().take(length).cloned().collect())
        }
    };
    templates(&repeat.sub)
        .into_iter()
        .map(repeated)
        .chain((min == 0).then(Template::default))
        .collect()
}

/// Every part's first way, then each other way of one part at a time: a sum, not a product.
fn concatenate(parts: &[Vec<Template>]) -> Vec<Template> {
    if parts.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    let others = (0..parts.len()).flat_map(|at| (1..parts[at].len()).map(move |way| (at, way)));
    let join = |(varied, way): (usize, usize)| {
        let chosen = (0..parts.len()).map(|at| &parts[at][if at == varied { way } else { 0 }]);
        Template(chosen.flat_map(|template| &template.0).cloned().collect())
    };
    std::iter::once((0, 0)).chain(others).take(MAX_TEMPLATES).map(join).collect()
}
