//! Errors and warnings that say where, what, and what to do.
//!
//! Wherever a message is given as one string, its first line says what is wrong, and the rest is the
//! hint.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use crate::render::{self, Excerpt};
use crate::{Location, Source, redact};

/// One error or warning about a file.
#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub(crate) level: Level,
    pub message: String,
    /// How to fix it.
    #[serde(rename = "mend")]
    pub hint: Option<String>,
    pub file: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
    #[serde(skip)]
    pub(crate) excerpt: Option<Box<Excerpt>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Error,
    Warning,
}

/// Why a file cannot be used.
#[derive(Clone, Debug)]
pub struct Invalid(pub Vec<Problem>);

impl Problem {
    pub(crate) fn at(source: &Source, span: Range<usize>, message: &str) -> Self {
        let (start, line) = source.line_at(span.start);
        let chars_before = |end| line.char_indices().take_while(|(at, _)| start + at < end).count();
        let marked = chars_before(span.start)..chars_before(span.end);
        let line_number = source.locate(span.start).line;
        let (line, message) = redact::secrets(line, message);
        Self {
            line: line_number.try_into().ok(),
            column: (marked.start + 1).try_into().ok(),
            excerpt: Some(Box::new(Excerpt::new(source.name(), line_number, &line, marked))),
            ..Self::about_file(source.name(), message)
        }
    }

    /// An error that names its line, but does not quote it.
    pub fn about_line(location: &Location, message: &str) -> Self {
        let message = format!("{location}: {message}");
        Self { line: location.line.try_into().ok(), ..Self::about_file(&location.file, message) }
    }

    /// An error that belongs to no line.
    pub fn about_file(file: &str, message: String) -> Self {
        let (message, hint) = match message.split_once('\n') {
            Some((what, hint)) => (what.to_owned(), Some(hint.to_owned())),
            None => (message, None),
        };
        Self {
            level: Level::Error,
            message,
            hint,
            file: file.to_owned(),
            line: None,
            column: None,
            excerpt: None,
        }
    }

    pub fn into_warning(self) -> Self {
        Self { level: Level::Warning, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match render::problem(self) {
            Ok(text) => f.write_str(text.trim_end()),
            // `to_string` would panic on an error.
            Err(_) => f.write_str(&render::printable(&self.message)),
        }
    }
}

impl Invalid {
    /// `value`, unless there are problems.
    pub fn unless<T>(problems: Vec<Problem>, value: T) -> Result<T, Self> {
        if problems.is_empty() { Ok(value) } else { Err(Self(problems)) }
    }

    /// The messages and their hints, for use inside another error.
    pub fn one_line(&self) -> String {
        let mut parts = Vec::new();
        for problem in &self.0 {
            parts.push(problem.message.as_str());
            parts.extend(problem.hint.as_deref());
        }
        render::printable(&parts.join("; "))
    }
}

impl From<Problem> for Invalid {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Invalid {}
