//! Checking the hash chains in an audit folder, a line at a time.

mod head;
mod walk;

use std::io;
use std::path::PathBuf;

use serde::Serialize;

pub use self::head::Head;
use self::walk::{ChainVerifier, LineLocation};
use crate::AuditError;
use crate::archive::{Archive, Progress, StoredLog};

/// What the check of one log found.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Such as `proxy/evidence`.
    pub log: String,
    /// Where its segments are.
    pub folder: Option<PathBuf>,
    /// How many records are in order, before any finding.
    pub records: u64,
    /// The number of the oldest. Past 1, older segments are gone.
    pub first: Option<u64>,
    /// The head after those records.
    pub head: Option<String>,
    /// The newest record that a given head vouches for.
    pub vouched: Option<u64>,
    /// Whether a line was left unfinished, by a crash or by a write still under way.
    pub torn: bool,
    pub finding: Option<Finding>,
}

/// The first thing that is wrong with a log.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// `changed`, `removed`, `reordered`, `rewritten`, `cut_off` or `head_gone`.
    pub problem: &'static str,
    /// The record's number, if it can be told.
    pub record: Option<u64>,
    pub file: Option<PathBuf>,
    pub line: Option<u64>,
    /// A sentence for a person. It holds nothing from the log but numbers.
    pub detail: String,
}

/// Checks every log in the archive. A head whose log is not there is a finding too.
pub fn verify(archive: &Archive, heads: &[Head]) -> Result<Vec<Verified>, AuditError> {
    let progress = archive.progress();
    let checked = archive.logs.iter().map(|log| check(log, heads, &progress));
    let mut all = checked.collect::<Result<Vec<_>, _>>()?;
    for head in heads {
        if all.iter().all(|verified| verified.log != head.log) {
            all.push(ChainVerifier::new(&head.log, heads).finish());
        }
    }
    Ok(all)
}

fn check(log: &StoredLog, heads: &[Head], progress: &Progress) -> Result<Verified, AuditError> {
    let name = Head::name_of(&log.name);
    let mut verifier = ChainVerifier::new(&name, heads);
    for (index, file) in log.files.iter().enumerate() {
        let Some(start) = file.start else {
            let cause = io::Error::other("it is not a segment; give the state folder, or a copy");
            return Err(AuditError::file("verify", &file.path)(cause));
        };
        let Some(mut lines) = file.lines(progress)? else {
            // A running service prunes the oldest first. Any other gap shows in the chain.
            if log.files[..index].iter().all(|earlier| !earlier.path.exists()) {
                verifier = ChainVerifier::new(&name, heads);
            }
            continue;
        };
        while !verifier.is_done()
            && let Some(line) = lines.next_line()?
        {
            let location = LineLocation { file: &file.path, start, line: line.number };
            verifier.step(&line, location, index + 1 == log.files.len());
        }
    }
    Ok(Verified { folder: log.name.parent().map(PathBuf::from), ..verifier.finish() })
}
