//! A character that TOML allows in a comment, but that editors may show as a line break.

use portcullis_files::{Problem, Source};

/// What follows one looks like a rule of its own, and is still part of the comment.
pub(super) fn warn(source: &Source) -> Option<Problem> {
    let is_break = |c| matches!(c, '\u{85}' | '\u{2028}' | '\u{2029}');
    let (at, found) = source.text().char_indices().find(|&(_, c)| is_break(c))?;
    let message = format!(
        "editors may show this U+{:04X} as a line break, but it ends neither a line nor a comment\n\
         replace it with a plain line break or a space",
        u32::from(found)
    );
    Some(source.error(at..at + found.len_utf8(), &message))
}
