//! The lines of one stored file, in bounded memory whatever the file holds.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::PathBuf;

use super::{Progress, StoredFile};
use crate::{AuditError, Event};

/// Far more than any event needs.
pub(super) const MAX_LINE: usize = 1 << 20;

pub struct Lines {
    path: PathBuf,
    reader: BufReader<Box<dyn Read>>,
    text: Vec<u8>,
    number: u64,
    offset: u64,
}

#[derive(Debug)]
pub struct Line<'a> {
    /// Without its newline. Empty if the line is `too_long`.
    pub text: &'a [u8],
    /// From 1.
    pub number: u64,
    /// Of its first byte in the file.
    pub offset: u64,
    /// In the file, newline included.
    pub length: u64,
    pub too_long: bool,
    /// The file ends before its newline: a crash tore it, or it is being written.
    pub torn: bool,
}

impl StoredFile {
    /// None if this is a segment that was deleted since it was found, as a running service does.
    pub fn lines(&self, progress: &Progress) -> Result<Option<Lines>, AuditError> {
        let file = match File::open(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && self.start.is_some() => {
                return Ok(None);
            }
            opened => opened.map_err(AuditError::file("read", &self.path))?,
        };
        Ok(Some(Lines::new(self.path.clone(), progress.watch(file))))
    }
}

impl Lines {
    pub(super) fn new(path: PathBuf, source: impl Read + 'static) -> Self {
        let reader = BufReader::with_capacity(64 << 10, Box::new(source) as Box<dyn Read>);
        Self { path, reader, text: Vec::new(), number: 0, offset: 0 }
    }

    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, AuditError> {
        let mut length = 0;
        let torn = loop {
            self.text.clear();
            let read = (&mut self.reader).take(MAX_LINE as u64).read_until(b'\n', &mut self.text);
            let read = read.map_err(AuditError::file("read", &self.path))?;
            length += read as u64;
            let ended = self.text.pop_if(|last| *last == b'\n').is_some();
            if ended || read < MAX_LINE {
                break !ended;
            }
        };
        if length == 0 {
            return Ok(None);
        }
        let offset = self.offset;
        self.offset += length;
        self.number += 1;
        let too_long = length - u64::from(!torn) >= MAX_LINE as u64;
        let text = if too_long { &[][..] } else { &self.text };
        Ok(Some(Line { text, number: self.number, offset, length, too_long, torn }))
    }
}

impl Line<'_> {
    /// None if the line is damaged. Fields that this release does not know are ignored.
    pub fn event(&self) -> Option<Event> {
        serde_json::from_str(std::str::from_utf8(self.text).ok()?).ok()
    }

    /// Whether this is the start of a record and no more, which no reader takes for an event.
    pub(crate) fn is_fragment(&self) -> bool {
        let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(self.text);
        !self.too_long && parsed.is_err_and(|error| error.is_eof())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_too_long_is_passed_over_and_the_next_is_whole() {
        for long in [MAX_LINE, MAX_LINE + 1, 3 * MAX_LINE] {
            let text = format!("{}\nnext\ntorn", "x".repeat(long));
            let mut lines = Lines::new(PathBuf::new(), std::io::Cursor::new(text));
            let mut seen = Vec::new();
            while let Some(line) = lines.next_line().unwrap() {
                seen.push((line.text.to_vec(), line.offset as usize, line.too_long, line.torn));
            }
            let next = (b"next".to_vec(), long + 1, false, false);
            let torn = (b"torn".to_vec(), long + 6, false, true);
            assert_eq!(seen, [(vec![], 0, true, false), next, torn]);
        }
    }
}
