//! After any crashes, a log holds every record that was whole, nothing else, and it verifies.

use std::error::Error;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use uuid::Uuid;

use super::Log;
use crate::archive::Archive;
use crate::verify;

/// Makes segments of 4 KiB.
const BUDGET: u64 = 64 << 10;

/// Each line of the input is a record, or `!`, a size and some debris: a crash that loses that
/// much of the last segment, and leaves the debris in its place.
pub(crate) fn check(input: &[u8]) -> bool {
    let folder = std::env::temp_dir().join(format!("portcullis-fuzz-{}", Uuid::new_v4()));
    let outcome = simulate(input, &folder).map_err(|error| error.to_string());
    let _ = fs::remove_dir_all(&folder);
    assert!(outcome.is_ok(), "{outcome:?}");
    outcome == Ok(true)
}

fn simulate(input: &[u8], folder: &Path) -> Result<bool, Box<dyn Error>> {
    let open = || Log::open(folder, "traffic", BUDGET);
    let archive = || Archive::find(&[folder.into()]);
    // Each record's text, and the position of its end.
    let mut log = open()?;
    let mut whole = Vec::<(String, u64)>::new();
    let mut crashed = false;
    for line in input.split(|&byte| byte == b'\n').take(16).chain([&b"last"[..]]) {
        // A final `+` makes it longer than a segment, and than a block that recovery reads.
        let grown = |bytes: &[u8]| match bytes.ends_with(b"+") {
            true => bytes.repeat(4096 / bytes.len() + 1),
            false => bytes.to_vec(),
        };
        if let [b'!', lost, debris @ ..] = line {
            let end = log.end();
            drop(log);
            let last = archive()?.files().last().cloned().ok_or("no segment")?;
            let start = last.start.ok_or("no position")?;
            let kept = end.saturating_sub(u64::from(*lost)).max(start);
            let mut file = OpenOptions::new().append(true).open(last.path)?;
            file.set_len(kept - start)?;
            file.write_all(&grown(debris))?;
            whole.retain(|&(_, end)| end <= kept);
            log = open()?;
            crashed = true;
        } else {
            let text = String::from_utf8_lossy(&grown(line)).into_owned();
            log.append(format!("{}\n", json!({ "text": text })).as_bytes())?;
            whole.push((text, log.end()));
        }
    }

    let mut read = Vec::new();
    let mut at = 0;
    while at < log.end() {
        at = log.read_lines(at..log.end(), |at, line| {
            let record: Value = serde_json::from_slice(line).unwrap_or_default();
            read.push((record["text"].as_str().unwrap_or("?").to_owned(), at + line.len() as u64));
        })?;
    }
    assert_eq!(read, whole);
    let verified = verify(&archive()?, &[])?;
    let found: Vec<_> =
        verified.iter().map(|it| (it.records, it.torn, it.finding.is_some())).collect();
    assert_eq!(found, [(whole.len() as u64, false, false)], "{verified:?}");
    Ok(crashed)
}
