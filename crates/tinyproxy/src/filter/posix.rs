//! POSIX regexes, basic and extended, with glibc's extensions. They are searches, not whole matches.

use super::bracket::{self, Dialect, consume, take_until};
use super::{NOTHING, literal};

const MAX_DEPTH: usize = 15;
const BAD_COUNT: &str =
    "a repetition count in this pattern is malformed\nwrite it like {2} or {2,5}";

pub(super) fn translate(
    pattern: &[u8],
    extended: bool,
    ignore_case: bool,
) -> Result<String, &'static str> {
    let branches = Parser { rest: pattern, extended, ignore_case }.branches(0)?;
    let whole = branches.iter().map(|pieces| {
        let pad = |end: Option<&String>, anchor: &str| match end {
            Some(piece) if piece == anchor || piece == ".*" => "",
            _ => ".*",
        };
        [pad(pieces.first(), "^"), &pieces.concat(), pad(pieces.last(), "$")].concat()
    });
    Ok(whole.collect::<Vec<_>>().join("|"))
}

struct Parser<'p> {
    rest: &'p [u8],
    extended: bool,
    ignore_case: bool,
}

enum Piece {
    /// Cannot be repeated.
    Anchor(&'static str),
    Atom(String),
}

impl Parser<'_> {
    /// The pieces of each alternative, up to the end of the pattern or of the group.
    fn branches(&mut self, depth: usize) -> Result<Vec<Vec<String>>, &'static str> {
        let mut branches = Vec::new();
        let mut pieces = Vec::new();
        loop {
            if self.rest.is_empty() && depth > 0 {
                return Err("a group in this pattern is never closed");
            } else if self.rest.is_empty() || (depth > 0 && self.operator(b')')) {
                branches.push(pieces);
                return Ok(branches);
            } else if self.operator(b'|') {
                branches.push(std::mem::take(&mut pieces));
                continue;
            }
            pieces.push(match self.piece(pieces.is_empty(), depth)? {
                Piece::Anchor(anchor) => anchor.into(),
                Piece::Atom(atom) => self.repeated(atom)?,
            });
        }
    }

    fn piece(&mut self, first: bool, depth: usize) -> Result<Piece, &'static str> {
        if self.operator(b'(') {
            if depth == MAX_DEPTH {
                return Err("the groups in this pattern nest too deeply");
            }
            let branches: Vec<_> = self.branches(depth + 1)?.iter().map(|b| b.concat()).collect();
            return Ok(Piece::Atom(format!("({})", branches.join("|"))));
        }
        let byte = self.next()?;
        let last = self.rest.is_empty() || matches!(self.rest, [b'\\', b')' | b'|', ..]);
        Ok(match byte {
            b'^' if self.extended || first => Piece::Anchor("^"),
            b'$' if self.extended || last => Piece::Anchor("$"),
            b'*' | b'+' | b'?' | b'{' if self.extended => {
                return Err("this pattern repeats nothing\nfor wildcards, use FilterType fnmatch");
            }
            b'.' => Piece::Atom(".".into()),
            b'[' => {
                let dialect = Dialect::Regex { ignore_case: self.ignore_case };
                Piece::Atom(bracket::translate(&mut self.rest, dialect)?)
            }
            b'\\' => self.escaped()?,
            _ => Piece::Atom(literal(byte)),
        })
    }

    fn escaped(&mut self) -> Result<Piece, &'static str> {
        Ok(match self.next()? {
            b'1'..=b'9' => return Err("Portcullis has no back-references\nspell the choices out"),
            b')' | b'{' if !self.extended => return Err("this pattern has a stray \\) or \\{"),
            b'`' => Piece::Anchor("^"),
            b'\'' => Piece::Anchor("$"),
            b'<' => Piece::Anchor(r"\<"),
            b'>' => Piece::Anchor(r"\>"),
            b'b' => Piece::Anchor(r"\b"),
            b'B' => Piece::Anchor(r"\B"),
            class @ (b'w' | b'W' | b's' | b'S') => Piece::Atom(format!(r"\{}", char::from(class))),
            // glibc raises the text to ignore case, but not an escaped letter, such as that of `\d`.
            b'a'..=b'z' if self.ignore_case => Piece::Atom(NOTHING.into()),
            byte => Piece::Atom(literal(byte)),
        })
    }

    /// The atom with the repetitions that follow it. `a+?` is `(a+)?`: nothing here is lazy.
    fn repeated(&mut self, mut atom: String) -> Result<String, &'static str> {
        let mut again = false;
        while let Some(repetition) = self.repetition()? {
            atom = if again { format!("({atom}){repetition}") } else { atom + &repetition };
            again = true;
        }
        Ok(atom)
    }

    fn repetition(&mut self) -> Result<Option<String>, &'static str> {
        if consume(&mut self.rest, b"*") {
            return Ok(Some("*".into()));
        } else if let Some(sign) = [b'+', b'?'].into_iter().find(|&sign| self.operator(sign)) {
            return Ok(Some(char::from(sign).into()));
        } else if !self.operator(b'{') {
            return Ok(None);
        }
        let inside = take_until(&mut self.rest, if self.extended { b"}" } else { br"\}" })?;
        let inside = str::from_utf8(inside).map_err(|_| BAD_COUNT)?;
        let count = |digits: &str| digits.parse::<u16>().map_err(|_| BAD_COUNT);
        let Some((least, most)) = inside.split_once(',') else {
            return Ok(Some(format!("{{{}}}", count(inside)?)));
        };
        let least = if least.is_empty() { 0 } else { count(least)? };
        if !most.is_empty() && count(most)? < least {
            return Err(BAD_COUNT);
        }
        Ok(Some(format!("{{{least},{most}}}")))
    }

    /// Takes an operator that a basic regex writes with a backslash.
    fn operator(&mut self, sign: u8) -> bool {
        consume(&mut self.rest, &[b'\\', sign][usize::from(self.extended)..])
    }

    fn next(&mut self) -> Result<u8, &'static str> {
        self.rest.split_off_first().copied().ok_or("this pattern ends in a backslash")
    }
}
