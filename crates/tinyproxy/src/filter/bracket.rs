//! Bracket expressions, such as `[a-z0-9-]` and `[^[:digit:]]`, in the C locale.

use super::{NOTHING, literal};

const UNCLOSED: &str = "a [ in this pattern is never closed";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// A backslash stands for itself.
    Regex { ignore_case: bool },
    /// A backslash escapes, and `!` negates too.
    Glob,
}

/// Takes what follows a `[` from `rest`, up to and with the `]`.
pub(super) fn translate(rest: &mut &[u8], dialect: Dialect) -> Result<String, &'static str> {
    let negated = consume(rest, b"^") || (dialect == Dialect::Glob && consume(rest, b"!"));
    // glibc ignores case by raising both the pattern and the text, the ends of ranges included.
    let ignore_case = dialect == Dialect::Regex { ignore_case: true };
    let fold = |byte: u8| if ignore_case { byte.to_ascii_uppercase() } else { byte };
    let mut members = Vec::new();
    let mut first = true;
    while std::mem::take(&mut first) || !consume(rest, b"]") {
        if consume(rest, b"[:") {
            let is_member = class(take_until(rest, b":]")?)?;
            members.extend((0..=u8::MAX).filter(is_member).map(fold));
            continue;
        }
        let low = fold(element(rest, dialect)?);
        let is_range = !rest.starts_with(b"-]") && consume(rest, b"-");
        let high = if is_range { fold(element(rest, dialect)?) } else { low };
        if low > high && dialect != Dialect::Glob {
            return Err("a range in this pattern runs backwards");
        }
        members.extend(low..=high);
    }
    let listed =
        |byte: &u8| members.contains(&fold(*byte)) && !(ignore_case && byte.is_ascii_uppercase());
    Ok(render(&(0..=u8::MAX).filter(listed).collect::<Vec<_>>(), negated))
}

fn render(members: &[u8], negated: bool) -> String {
    if members.is_empty() {
        return if negated { "." } else { NOTHING }.into();
    }
    let show = |byte| if byte == b'-' { r"\-".into() } else { literal(byte) };
    // Capitals get a range of their own, so that the text shows whether case matters.
    let runs =
        members.chunk_by(|a, b| b - a == 1 && a.is_ascii_uppercase() == b.is_ascii_uppercase());
    let ranges = runs.map(|run| match *run {
        [low, _, .., high] => format!("{}-{}", show(low), show(high)),
        _ => run.iter().copied().map(show).collect(),
    });
    format!("[{}{}]", if negated { "^" } else { "" }, ranges.collect::<String>())
}

fn element(rest: &mut &[u8], dialect: Dialect) -> Result<u8, &'static str> {
    for (open, close) in [(b"[.", b".]"), (b"[=", b"=]")] {
        if consume(rest, open) {
            let &[byte] = take_until(rest, close)? else {
                return Err("[. .] and [= =] hold one character");
            };
            return Ok(byte);
        }
    }
    if dialect == Dialect::Glob {
        consume(rest, b"\\");
    }
    rest.split_off_first().copied().ok_or(UNCLOSED)
}

fn class(name: &[u8]) -> Result<fn(&u8) -> bool, &'static str> {
    Ok(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| b" \t".contains(byte),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return Err("this pattern names an unknown [:class:]"),
    })
}

/// Takes `start` from `rest`, if it is there.
pub(super) fn consume(rest: &mut &[u8], start: &[u8]) -> bool {
    rest.strip_prefix(start).map(|after| *rest = after).is_some()
}

/// Takes all up to `end` from `rest`, and `end` too.
pub(super) fn take_until<'p>(rest: &mut &'p [u8], end: &[u8]) -> Result<&'p [u8], &'static str> {
    let at = rest.windows(end.len()).position(|window| window == end);
    let (inside, after) = rest.split_at(at.ok_or("a bracket in this pattern is never closed")?);
    *rest = &after[end.len()..];
    Ok(inside)
}
