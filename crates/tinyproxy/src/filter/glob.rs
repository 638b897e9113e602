//! `fnmatch` patterns, with no flags: they match the whole text, and case counts.

use super::bracket::{self, Dialect};
use super::{NOTHING, literal};

pub(super) fn translate(mut rest: &[u8]) -> Result<String, &'static str> {
    let mut regex = String::from("^");
    while let Some(&byte) = rest.split_off_first() {
        regex += &match byte {
            b'*' => ".*".into(),
            b'?' => ".".into(),
            b'\\' => rest.split_off_first().map_or(NOTHING.into(), |&byte| literal(byte)),
            b'[' if rest.contains(&b']') => bracket::translate(&mut rest, Dialect::Glob)?,
            _ => literal(byte),
        };
    }
    Ok(regex + "$")
}
