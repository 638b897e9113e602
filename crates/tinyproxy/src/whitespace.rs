//! White space and line ends as tinyproxy sees them: C's `isspace`, and only LF ends a line.

use portcullis_files::{Problem, Source};

pub(crate) fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}

/// Refuses a line that an editor may show as two, or that tinyproxy cuts short. What follows the
/// break looks like a rule, but tinyproxy takes it for a comment, drops it, or does not start.
///
/// The line is not quoted, since it may hold a password.
pub(crate) fn refuse_hidden_line_breaks(source: &Source) -> Result<(), Problem> {
    let mut offset = 0;
    for line in source.text().split_inclusive('\n') {
        if let Some(name) = line.trim_matches(is_space).chars().find_map(break_name) {
            let message = format!(
                "this line holds {name}, which ends no line for tinyproxy\n\
                 remove it, or save the file as UTF-8 with LF or CRLF line ends"
            );
            return Err(Problem::about_line(&source.locate(offset), &message));
        }
        offset += line.len();
    }
    Ok(())
}

fn break_name(c: char) -> Option<&'static str> {
    match c {
        '\0' => Some("a NUL byte"),
        '\r' => Some("a carriage return with no line feed"),
        '\x0b' => Some("a vertical tab"),
        '\x0c' => Some("a form feed"),
        '\u{85}' => Some("a next-line character (U+0085)"),
        '\u{2028}' => Some("a line separator (U+2028)"),
        '\u{2029}' => Some("a paragraph separator (U+2029)"),
        _ => None,
    }
}
