//! One pass over every event of an archive.

use std::fmt;
use std::path::Path;

use super::Archive;
use crate::{AuditError, Event};

/// The lines that held no event. Shown, it is a sentence for the person.
#[derive(Clone, Debug, Default)]
pub struct Damage {
    pub lines: u64,
    /// Where the first one is.
    pub first: Option<String>,
}

impl Archive {
    /// Visits each event, a log at a time and so not in the order of time, with a progress bar.
    ///
    /// A torn last line of a log is not damage: nobody was told that it was written.
    pub fn scan(&self, mut visit: impl FnMut(Event)) -> Result<Damage, AuditError> {
        let progress = self.progress();
        let mut damage = Damage::default();
        for log in &self.logs {
            for (index, file) in log.files.iter().enumerate() {
                let Some(mut lines) = file.lines(&progress)? else { continue };
                let may_tear = file.start.is_some() && index + 1 == log.files.len();
                while let Some(line) = lines.next_line()? {
                    // The chain does not cover a segment's unfinished line, so it may be a forgery.
                    match line.event().filter(|_| !line.torn || file.start.is_none()) {
                        Some(event) => visit(event),
                        None if line.torn && may_tear => break,
                        None => damage.add(&file.path, format_args!("line {}", line.number)),
                    }
                }
            }
        }
        Ok(damage)
    }
}

impl Damage {
    pub(super) fn add(&mut self, path: &Path, location: fmt::Arguments<'_>) {
        self.lines += 1;
        self.first.get_or_insert_with(|| format!("{location} of {}", path.display()));
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lines, &self.first) {
            (_, None) => write!(f, "no line is damaged"),
            (1, Some(first)) => write!(f, "skipped a damaged line, at {first}"),
            (lines, Some(first)) => {
                write!(f, "skipped {lines} damaged lines, the first at {first}")
            }
        }
    }
}
