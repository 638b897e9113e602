//! Numbers and times, as a report writes them.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;

/// With its thousands set apart.
pub(super) struct Number(pub(super) u64);

/// In UTC, to the second.
pub(super) struct Time(pub(super) Timestamp);

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Number(count), if count == 1 { "" } else { "s" })
}

pub(super) fn at_least(partial: bool) -> &'static str {
    if partial { "at least " } else { "" }
}

impl Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut digits = self.0.to_string();
        for place in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(place, ',');
        }
        f.pad(&digits)
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{:.0}", self.0).replace('T', " ").trim_end_matches('Z'))
    }
}
