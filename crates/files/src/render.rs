//! Draws a [`Problem`] for a terminal, with codespan-reporting.

use std::ops::Range;

use codespan_reporting::diagnostic::{Diagnostic, Label, Severity};
use codespan_reporting::files::{Error, Files};
use codespan_reporting::term::{Config, emit_into_string};

use crate::Problem;
use crate::problem::Level;

/// How many characters of a long line are shown on either side of the fault.
const CONTEXT: usize = 100;

/// The part of one line that is shown. The renderer sees no more of the file than this.
#[derive(Clone, Debug, Default)]
pub(crate) struct Excerpt {
    file: String,
    line: usize,
    column: usize,
    text: String,
    /// The bytes of `text` to underline.
    marked: Range<usize>,
}

pub(crate) fn problem(problem: &Problem) -> Result<String, Error> {
    let severity = match problem.level {
        Level::Error => Severity::Error,
        Level::Warning => Severity::Warning,
    };
    let mut diagnostic = Diagnostic::new(severity).with_message(printable(&problem.message));
    if let Some(hint) = &problem.hint {
        diagnostic.notes.push(hint.lines().map(printable).collect::<Vec<_>>().join("\n"));
    }
    let Some(excerpt) = problem.excerpt.as_deref() else {
        return emit_into_string(&Config::default(), &Excerpt::default(), &diagnostic);
    };
    diagnostic.labels.push(Label::primary((), excerpt.marked.clone()));
    emit_into_string(&Config::default(), excerpt, &diagnostic)
}

/// Whether it could drive a terminal, break a line, reorder text or hide in it.
pub fn is_unprintable(c: char) -> bool {
    let is_mark = matches!(c, '\u{200b}' | '\u{200e}' | '\u{200f}');
    c.is_control() || is_mark || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

impl Excerpt {
    /// `marked` counts characters of `text`, which is the whole line.
    pub(crate) fn new(file: &str, line: usize, text: &str, marked: Range<usize>) -> Self {
        let skipped = marked.start.saturating_sub(CONTEXT);
        let text = printable(&text.chars().skip(skipped).take(2 * CONTEXT).collect::<String>());
        let offset = |column: usize| {
            let found = text.char_indices().nth(column.saturating_sub(skipped));
            found.map_or(text.len(), |(at, _)| at)
        };
        let column = marked.start + 1;
        let marked = offset(marked.start)..offset(marked.end.max(marked.start));
        Self { file: printable(file), line, column, text, marked }
    }
}

/// A file of one line, which reports the position that the line has in the real file.
impl<'a> Files<'a> for Excerpt {
    type FileId = ();
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(&self.file)
    }

    fn source(&'a self, (): ()) -> Result<&'a str, Error> {
        Ok(&self.text)
    }

    fn line_index(&self, (): (), _byte_index: usize) -> Result<usize, Error> {
        Ok(0)
    }

    fn line_number(&self, (): (), _line_index: usize) -> Result<usize, Error> {
        Ok(self.line)
    }

    fn column_number(
        &self,
        (): (),
        _line_index: usize,
        _byte_index: usize,
    ) -> Result<usize, Error> {
        Ok(self.column)
    }

    fn line_range(&self, (): (), _line_index: usize) -> Result<Range<usize>, Error> {
        Ok(0..self.text.len())
    }
}

#[cfg(test)]
mod tests {
    use crate::Source;

    #[test]
    fn the_fault_is_underlined_and_the_json_keeps_its_fields() {
        let problem = Source::new("f", "\né = 'abc'\n").error(6..11, "what\nhow").into_warning();
        assert_eq!(
            problem.to_string(),
            "warning: what\n  ┌─ f:2:5\n  │\n2 │ é = 'abc'\n  │     ^^^^^\n  │\n  = how"
        );
        assert_eq!(
            serde_json::to_string(&problem).unwrap(),
            r#"{"level":"warning","message":"what","mend":"how","file":"f","line":2,"column":5}"#
        );
    }

    #[test]
    fn a_long_line_is_cut_around_the_fault_and_keeps_its_column() {
        let text = format!("{0}X{0}", "é".repeat(5000));
        let shown = Source::new("f", &text).error(10_000..text.len(), "what").to_string();
        assert!(shown.contains("f:1:5001") && shown.contains("éXé"), "{shown}");
        assert!(shown.chars().count() < 500, "{shown}");
    }

    #[test]
    fn no_control_character_is_shown_from_any_part() {
        let hostile = "a\x1b[2J\u{9b}\r\u{202e}\u{2028}b";
        let problem = Source::new(hostile, hostile).error(0..1, &format!("{hostile}\n{hostile}"));
        let shown = problem.to_string();
        assert_eq!(shown.matches("a [2J    b").count(), 4, "{shown:?}");
    }

    #[test]
    fn any_span_is_drawn_with_its_place() {
        let source = Source::new("f", "é\t界\n\n");
        for start in 0..10 {
            for end in 0..10 {
                assert!(source.error(start..end, "what").to_string().contains("┌─ f:"));
            }
        }
    }
}
