//! Rewords the errors of the TOML parser and of serde, and adds a hint for the usual mistakes.

use std::ops::Range;

use crate::{Problem, Source, nearest};

pub(crate) fn explain(source: &Source, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or(0..0);
    let message = error.message().trim();
    // serde says: unknown field `x`, expected one of `a`, `b`
    let mut quoted = message.split('`').skip(1).step_by(2);
    let name = quoted.next().unwrap_or_default();
    let known: Vec<&str> = quoted.collect();
    match message.split(" `").next() {
        Some("unknown field") => unknown(source, span, "key", name, &known),
        Some("unknown variant") => unknown(source, span, "value", name, &known),
        Some("missing field") => {
            source.error(span, &format!("`{name}` is missing\nadd a line: {name} = ..."))
        }
        _ => match hint(source, span.start, message) {
            Some(hint) => source.error(span, &format!("{message}\n{hint}")),
            None => source.error(span, message),
        },
    }
}

fn unknown(source: &Source, span: Range<usize>, what: &str, name: &str, known: &[&str]) -> Problem {
    let hint = match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if ["presets", "mode"].contains(&name) => {
            "move this line above the first [[table]]".into()
        }
        None => format!("the {what}s here are: {}", known.join(", ")),
    };
    // Inside a tagged table, serde's span is that of the table's header.
    let span = match source.text().get(span.start..).and_then(|rest| rest.find(name)) {
        Some(at) => span.start + at..span.start + at + name.len(),
        None => span,
    };
    source.error(span, &format!("unknown {what} `{name}`\n{hint}"))
}

fn hint(source: &Source, offset: usize, message: &str) -> Option<&'static str> {
    let has_own_hint = message.contains('\n');
    if has_own_hint {
        return None;
    }
    let (_, line) = source.line_at(offset);
    Some(if line.contains('\0') {
        "this line holds a NUL byte; save the file as UTF-8"
    } else if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes"
    } else if line.contains('\u{a0}') {
        "this line has a no-break space, as web pages give; type a plain one"
    } else if line.starts_with("```") {
        "remove this Markdown fence"
    } else if source.name().ends_with(".conf") && !line.contains('=') {
        "this is not TOML; for a tinyproxy.conf, run `portcullis import`"
    } else if message.contains("escape") {
        "put a pattern in single quotes, where a backslash stands for itself"
    } else if message == "invalid type: map, expected a sequence" {
        "write the table's name in double brackets, like [[allow]]"
    } else if message.ends_with("expected a sequence") {
        "put the value in square brackets, even if there is only one"
    } else if message == "invalid type: sequence, expected a string" {
        "write one value, without square brackets; for several hosts, write a rule for each"
    } else if message.ends_with("struct AllowEntry") || message.ends_with("struct DenyEntry") {
        "write each rule as a table: [[allow]] or [[deny]], then host = \"api.example.com\""
    } else if message.ends_with("expected a nonzero u32") {
        "write a whole number above zero, without quotes"
    } else if message.starts_with("duplicate key") {
        "a table takes each key once; start another [[table]] for another entry"
    } else {
        return None;
    })
}
