//! Names and content that a sandbox chose, as text for a terminal and for our own files.

use std::ffi::OsString;
use std::fmt::{self, Write as _};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How many names one message lists.
const MAX_LISTED: usize = 20;

/// A path that JSON can hold though it is not UTF-8, and that shows as plain text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RawPath(pub(crate) PathBuf);

impl Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl<P: AsRef<Path>> From<&P> for RawPath {
    fn from(path: &P) -> Self {
        Self(path.as_ref().to_owned())
    }
}

impl fmt::Display for RawPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display_path(&self.0))
    }
}

impl Serialize for RawPath {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        raw_path::serialize(&self.0, to)
    }
}

impl<'de> Deserialize<'de> for RawPath {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        raw_path::deserialize(from).map(Self)
    }
}

/// For `#[serde(with)]`.
pub(crate) mod raw_path {
    use super::*;

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&percent_encode(path.as_os_str().as_bytes(), ESCAPED))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(from)?;
        Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

pub(crate) fn display_path(path: &Path) -> String {
    escape_for_terminal(path.as_os_str().as_bytes(), "")
}

/// With an escape for each byte that is not UTF-8, and for each character but those in `kept` that
/// a terminal would obey or not show.
pub(crate) fn escape_for_terminal(bytes: &[u8], kept: &str) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for it in chunk.valid().chars() {
            if portcullis_files::is_unprintable(it) && !kept.contains(it) {
                text.extend(it.escape_default());
            } else {
                text.push(it);
            }
        }
        for byte in chunk.invalid().iter() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The first few with `separator` between them, and a count of the rest.
pub(crate) fn join_truncated(names: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut names = names.into_iter();
    let mut first: Vec<String> = names.by_ref().take(MAX_LISTED).collect();
    let rest = names.count();
    if rest > 0 {
        first.push(format!("and {rest} more"));
    }
    first.join(separator)
}

/// As one word of a shell command that we show to the user. Quotes do not stop a terminal from
/// obeying control characters, so those are escaped first.
pub fn shell_quote(word: &str) -> String {
    let word = escape_for_terminal(word.as_bytes(), "");
    // Quoting fails only on a NUL, which is escaped by now.
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

/// The lines that are UTF-8. Git's files have no encoding, so one line in another
/// must neither hide the rest nor be read as something that it does not say.
pub(crate) fn utf8_lines(bytes: &[u8]) -> String {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines.filter_map(|line| str::from_utf8(line).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_is_stored_whole_and_shown_as_one_plain_line() {
        let name =
            RawPath(OsString::from_vec(b"a%41\n\x1b[2J\xff\xe2\x80\xae\xc3\xa9".into()).into());
        let stored = serde_json::to_string(&name).unwrap();
        assert_eq!(serde_json::from_str::<RawPath>(&stored).unwrap(), name);
        assert_eq!(name.to_string(), r"a%41\n\u{1b}[2J\xff\u{202e}é");
    }

    #[test]
    fn a_quoted_word_is_one_argument_and_holds_no_control_character() {
        assert_eq!(shell_quote("refs/heads/main"), "refs/heads/main");
        for word in ["", "a b", "it's $(x) `y`", "*.example.com", "!!"] {
            assert_eq!(shlex::split(&shell_quote(word)).unwrap(), [word]);
        }
        assert_eq!(shlex::split(&shell_quote("a\0\n\x1b[2J")).unwrap(), [r"a\u{0}\n\u{1b}[2J"]);
    }

    #[test]
    fn a_line_in_another_encoding_is_left_out_and_the_rest_stay() {
        assert_eq!(utf8_lines(b"first\r\n# caf\xe9\nlast"), "first\r\nlast");
    }
}
