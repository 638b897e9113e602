//! Reading a file as people save it, and saying where it is wrong.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{Digest, SHA256, digest};
use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::{Invalid, Problem, Size, open_file};

/// A file and a line in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The text of a config or a policy, under the name that messages give it.
#[derive(Debug)]
pub struct Source {
    name: Arc<str>,
    text: String,
    line_starts: Vec<usize>,
    /// Of the bytes as they lie in the file, if it came from one.
    file_hash: Option<Digest>,
}

impl Source {
    pub const DEFAULT_LIMIT: Size = Size(16 << 20);

    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let line_starts =
            std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.into(), text, line_starts, file_hash: None }
    }

    /// Reads UTF-8, or the UTF-16 that Windows tools write.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        Self::read_within(path, Self::DEFAULT_LIMIT)
    }

    /// Like [`Source::read`], for a file of at most `limit`.
    pub fn read_within(path: &Path, limit: Size) -> Result<Self, Invalid> {
        let name = path.display().to_string();
        let fail = |message: String| Invalid::from(Problem::about_file(&name, message));
        let mut bytes = Vec::new();
        open_file(path)
            .and_then(|file| file.take(limit.0.saturating_add(1)).read_to_end(&mut bytes))
            .map_err(|error| fail(format!("cannot read {name}: {error}")))?;
        if bytes.len() as u64 > limit.0 {
            return Err(fail(format!("{name} is larger than the limit of {limit}")));
        }
        let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(
                &units.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>(),
            )
        };
        // Bytes of a legacy encoding are harmless in a comment. In a host they become U+FFFD, which is refused.
        let text = match bytes.as_slice() {
            [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
            [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
            bytes => String::from_utf8_lossy(bytes).into_owned(),
        };
        Ok(Self { file_hash: Some(digest(&SHA256, &bytes)), ..Self::new(&name, &text) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// What `sha256sum` prints for its file.
    pub fn sha256(&self) -> String {
        hex::encode(self.file_hash.unwrap_or_else(|| digest(&SHA256, self.text.as_bytes())))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        toml::from_str(&self.text).map_err(|error| self.explain(&error).into())
    }

    pub fn locate(&self, offset: usize) -> Location {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        Location { file: self.name.clone(), line }
    }

    /// An error at these bytes. A second line in `message` is the mend.
    pub fn error(&self, span: Range<usize>, message: &str) -> Problem {
        Problem::at(self, span, message)
    }

    /// An error at the value of a key, given with its tables, or at the nearest table that is there.
    pub fn error_at_key(&self, path: &[&str], message: &str) -> Problem {
        let root = DeTable::parse(&self.text).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut span = 0..0;
        for key in path {
            let Some(value) = table.and_then(|table| table.get(*key)) else { break };
            table = value.get_ref().as_table();
            span = value.span();
        }
        self.error(span, message)
    }

    fn explain(&self, error: &toml::de::Error) -> Problem {
        let span = error.span().unwrap_or(0..0);
        let message = error.message().trim();
        // serde says: unknown field `x`, expected one of `a`, `b`
        let mut quoted = message.split('`').skip(1).step_by(2);
        let what = match message.split(" `").next() {
            Some("unknown field") => "key",
            Some("unknown variant") => "value",
            Some("missing field") => {
                let key = quoted.next().unwrap_or_default();
                return self.error(span, &format!("`{key}` is missing\nadd a line: {key} = ..."));
            }
            _ => return self.error(span.clone(), &self.reword(message, span.start)),
        };
        let unknown = quoted.next().unwrap_or_default();
        let known: Vec<&str> = quoted.collect();
        let mend = match nearest(unknown, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if ["presets", "mode"].contains(&unknown) => {
                "move this line above the first [[table]]".into()
            }
            None => format!("the {what}s here are: {}", known.join(", ")),
        };
        // Inside a tagged table, serde's span is that of the table's header.
        let found = self.text.get(span.start..).and_then(|rest| rest.find(unknown));
        let span =
            found.map_or(span.clone(), |at| span.start + at..span.start + at + unknown.len());
        self.error(span, &format!("unknown {what} `{unknown}`\n{mend}"))
    }

    /// Adds the mend to the parser's messages for the usual slips.
    fn reword(&self, message: &str, offset: usize) -> String {
        let line = self.line_at(offset).1;
        let mend = if message.contains('\n') {
            return message.to_owned();
        } else if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes"
        } else if line.contains('\u{a0}') {
            "this line has a no-break space, as web pages give; type a plain one"
        } else if line.starts_with("```") {
            "remove this Markdown fence"
        } else if self.name.ends_with(".conf") && !line.contains('=') {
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
            return message.to_owned();
        };
        format!("{message}\n{mend}")
    }

    /// The line that holds `offset`, and where it starts.
    pub(crate) fn line_at(&self, offset: usize) -> (usize, &str) {
        let start = self.line_starts[self.locate(offset).line - 1];
        (start, self.text[start..].lines().next().unwrap_or_default())
    }
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        known.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
