//! Makes up names that a regex may match. They are guesses: ask the real matcher before trusting one.

use regex_syntax::hir::{Class, ClassBytes, Hir, HirKind, Repetition};

use crate::pattern::HostRegex;

const MAX_SHAPES: usize = 128;
/// No host is longer.
const MAX_PIECES: usize = 253;
/// A class as wide as `\d` stands for whatever comes. A narrower one lists what its author knows.
const WIDE: usize = 10;

/// One way through a regex.
#[derive(Clone, Default)]
pub(super) struct Shape(Vec<Piece>);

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

impl Shape {
    /// Ways through `regex` that between them take each branch.
    pub(super) fn all(regex: &str) -> Vec<Self> {
        HostRegex::parse(regex).map(|hir| shapes(&hir)).unwrap_or_default()
    }

    /// The positions of the holes.
    pub(super) fn holes(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&at| matches!(self.0[at], Piece::Hole(_)))
    }

    /// A name with anything in its holes.
    pub(super) fn name(&self) -> String {
        spell(&self.0, "x")
    }

    /// A name with `text` in one hole and `others` in the rest, and where `text` ends in it.
    pub(super) fn with(&self, hole: usize, text: &str, others: &str) -> Option<(String, usize)> {
        if !matches!(&self.0[hole], Piece::Hole(hole) if hole.takes(text)) {
            return None;
        }
        let head = spell(&self.0[..hole], others) + text;
        let end = head.len();
        Some((head + &spell(&self.0[hole + 1..], others), end))
    }
}

impl Hole {
    fn takes(&self, text: &str) -> bool {
        (self.min..=self.max).contains(&text.len())
            && text.bytes().all(|byte| self.bytes.contains(&byte))
    }
}

fn spell(pieces: &[Piece], filling: &str) -> String {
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

fn shapes(hir: &Hir) -> Vec<Shape> {
    let mut shapes = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![Shape::default()],
        HirKind::Literal(text) => vec![Shape(text.0.iter().copied().map(Piece::Fixed).collect())],
        HirKind::Class(Class::Bytes(class)) => of_class(class),
        HirKind::Class(Class::Unicode(class)) => {
            class.to_byte_class().map(|class| of_class(&class)).unwrap_or_default()
        }
        HirKind::Capture(group) => shapes(&group.sub),
        HirKind::Repetition(repeat) => of_repetition(repeat),
        HirKind::Alternation(branches) => branches.iter().flat_map(shapes).collect(),
        HirKind::Concat(parts) => side_by_side(&parts.iter().map(shapes).collect::<Vec<_>>()),
    };
    shapes.retain(|shape| shape.0.len() <= MAX_PIECES);
    shapes.truncate(MAX_SHAPES);
    shapes
}

fn of_class(class: &ClassBytes) -> Vec<Shape> {
    let bytes: Vec<u8> = class.iter().flat_map(|range| range.start()..=range.end()).collect();
    match bytes.len() < WIDE {
        true => bytes.into_iter().map(|byte| Shape(vec![Piece::Fixed(byte)])).collect(),
        false => vec![Shape(vec![Piece::Hole(Hole { bytes, min: 1, max: 1 })])],
    }
}

fn of_repetition(repeat: &Repetition) -> Vec<Shape> {
    let min = repeat.min as usize;
    let max = repeat.max.map_or(usize::MAX, |max| max as usize);
    let repeated = |shape: Shape| match shape.0.as_slice() {
        [Piece::Hole(hole)] => Shape(vec![Piece::Hole(Hole {
            bytes: hole.bytes.clone(),
            min: min.saturating_mul(hole.min),
            max: max.saturating_mul(hole.max),
        })]),
        pieces => {
            let length = pieces.len().saturating_mul(min.max(1)).min(MAX_PIECES + 1);
            Shape(pieces.iter().cycle().take(length).cloned().collect())
        }
    };
    shapes(&repeat.sub).into_iter().map(repeated).chain((min == 0).then(Shape::default)).collect()
}

/// Every part's first way, then each other way of one part at a time: a sum, not a product.
fn side_by_side(parts: &[Vec<Shape>]) -> Vec<Shape> {
    if parts.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    let others = (0..parts.len()).flat_map(|at| (1..parts[at].len()).map(move |way| (at, way)));
    let join = |(varied, way): (usize, usize)| {
        let chosen = (0..parts.len()).map(|at| &parts[at][if at == varied { way } else { 0 }]);
        Shape(chosen.flat_map(|shape| &shape.0).cloned().collect())
    };
    std::iter::once((0, 0)).chain(others).take(MAX_SHAPES).map(join).collect()
}
