//! Checking the hash chains in an audit folder, a line at a time.

mod head;
mod walk;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::head::Head;
use self::walk::Walk;
use crate::AuditError;
use crate::log::Segments;

const LOGS: [&str; 2] = ["evidence", "traffic"];
/// Far more than any event takes. It bounds memory whatever a file holds.
const LONGEST_LINE: u64 = 16 << 20;

/// What the check of one log found.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// Such as `proxy/evidence`.
    pub log: String,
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

struct Segment {
    path: PathBuf,
    start: u64,
    length: u64,
}

/// Checks every log under `folder`, the `audit` of a state folder, and every log that a head names.
///
/// `progress` is told the bytes read so far, and the bytes in all.
pub fn verify(
    folder: &Path,
    heads: &[Head],
    mut progress: impl FnMut(u64, u64),
) -> Result<Vec<Verified>, AuditError> {
    let mut logs = find(folder).map_err(AuditError::file("read", folder))?;
    for head in heads {
        logs.entry(head.log.clone()).or_default();
    }
    let (total, mut done) = (logs.values().flatten().map(|segment| segment.length).sum(), 0);
    let mut advance = |bytes| {
        done += bytes;
        progress(done, total);
    };
    logs.iter().map(|(log, segments)| check(log, segments, heads, &mut advance)).collect()
}

fn find(folder: &Path) -> io::Result<BTreeMap<String, Vec<Segment>>> {
    let mut logs = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        for name in LOGS.into_iter().filter(|_| entry.path().is_dir()) {
            let files = Segments::new(&entry.path(), name);
            let found = files.list()?.into_iter().map(|range| Segment {
                path: files.path(range.start),
                start: range.start,
                length: range.end - range.start,
            });
            let service = crate::Event::untrusted(&entry.file_name().to_string_lossy());
            logs.entry(format!("{service}/{name}")).or_insert_with(Vec::new).extend(found);
        }
    }
    logs.retain(|_, segments| !segments.is_empty());
    Ok(logs)
}

fn check(
    log: &str,
    segments: &[Segment],
    heads: &[Head],
    advance: &mut impl FnMut(u64),
) -> Result<Verified, AuditError> {
    let mut walk = Walk::new(log, heads);
    for (index, segment) in segments.iter().enumerate() {
        let is_gone = |segment: &Segment| !segment.path.exists();
        match read(segment, &mut walk, advance) {
            // A running service has pruned it since we listed it.
            Err(e) if e.kind() == ErrorKind::NotFound && segments[..index].iter().all(is_gone) => {
                walk = Walk::new(log, heads);
            }
            outcome => outcome.map_err(AuditError::file("read", &segment.path))?,
        }
    }
    Ok(walk.finish())
}

fn read<'s>(
    segment: &'s Segment,
    walk: &mut Walk<'s>,
    advance: &mut impl FnMut(u64),
) -> io::Result<()> {
    let mut file = BufReader::with_capacity(256 << 10, File::open(&segment.path)?);
    let (mut line, mut number) = (Vec::new(), 0);
    while !walk.is_over() && file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        number += 1;
        advance(line.len() as u64);
        if !line.ends_with(b"\n") && (line.len() as u64) < LONGEST_LINE {
            walk.note_torn_line();
            break;
        }
        walk.step(&line, (segment, number));
        line.clear();
    }
    Ok(())
}
