//! Errors and warnings that say where, what, and what to do.

use std::fmt;
use std::ops::Range;

use serde::Serialize;

use crate::{Source, redact};

/// How much of a long line is shown on either side of the fault.
const CONTEXT: usize = 100;

/// One error or warning about a file.
#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub level: &'static str,
    pub message: String,
    pub mend: Option<String>,
    pub file: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
    #[serde(skip)]
    excerpt: Box<str>,
}

/// Why a file cannot be used.
#[derive(Clone, Debug)]
pub struct Invalid(pub Vec<Problem>);

impl Problem {
    pub(crate) fn at(source: &Source, span: Range<usize>, message: &str) -> Self {
        let (start, line) = source.line_at(span.start);
        let column = line.char_indices().take_while(|(at, _)| start + at < span.start).count();
        let (line, message) = redact::secrets(line, message);
        let shown = line.chars().skip(column.saturating_sub(CONTEXT)).take(2 * CONTEXT);
        Self {
            line: source.locate(span.start).line.try_into().ok(),
            column: (column + 1).try_into().ok(),
            excerpt: shown.map(|c| if c.is_control() { ' ' } else { c }).collect(),
            ..Self::about_file(source.name(), message)
        }
    }

    /// An error that belongs to no line. A second line in `message` is the mend.
    pub fn about_file(file: &str, message: String) -> Self {
        let (message, mend) = match message.split_once('\n') {
            Some((what, mend)) => (what.to_owned(), Some(mend.to_owned())),
            None => (message, None),
        };
        Self {
            level: "error",
            message,
            mend,
            file: file.to_owned(),
            line: None,
            column: None,
            excerpt: Box::default(),
        }
    }

    pub fn into_warning(self) -> Self {
        Self { level: "warning", ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.level, self.message)?;
        let gutter = self.line.map_or(1, |line| line.to_string().len());
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(
                f,
                "\n{:gutter$} ┌─ {}:{line}:{column}\n{line} │ {}",
                "", self.file, self.excerpt
            )?;
        }
        match &self.mend {
            Some(mend) => write!(f, "\n{:gutter$} = {mend}", ""),
            None => Ok(()),
        }
    }
}

impl Invalid {
    /// `value`, unless there are problems.
    pub fn unless<T>(problems: Vec<Problem>, value: T) -> Result<T, Self> {
        if problems.is_empty() { Ok(value) } else { Err(Self(problems)) }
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
