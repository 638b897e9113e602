//! `portcullis diff`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::{Blobs, FileChange, FileVersion, Journal};
use crate::work::report::{self, path_from};
use crate::work::text::{display_path, escape_for_terminal};

/// Past this, a file's difference is still right, but not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// Writes a patch, with all else as lines that begin with `#`. With `names_only`, only the names.
pub fn diff(id: Option<&str>, names_only: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let (journal, outcomes) = Journal::find(id)?;
    let mut is_empty = true;
    for outcome in &outcomes {
        let changes: Vec<&FileChange> =
            outcome.changes.iter().filter(|it| it.is_listed()).collect();
        let notes = report::notes(outcome);
        let held = report::held(outcome);
        is_empty &= changes.is_empty() && notes.is_empty() && held.is_empty();
        if outcomes.len() > 1 {
            writeln!(out, "# in {}", outcome.folder)?;
        }
        for change in changes {
            if names_only {
                writeln!(out, "{:<9} {}", change.verb(), change.path)?
            } else {
                write_patch(out, &change.path, change, &journal.blobs)?
            }
        }
        for note in &notes {
            writeln!(out, "# {note}")?;
        }
        for item in &held {
            writeln!(out, "# held back: {}", item.line)?;
        }
        if names_only {
            continue;
        }
        // As comments, so that `git apply` cannot put them in place.
        let mut patch = Vec::new();
        for held in &outcome.held {
            let path = path_from(&held.top.join(&*held.change.path), &outcome.folder);
            write_patch(&mut patch, &path, &held.change, &journal.blobs)?;
        }
        for (key, value) in outcome.git.iter().flat_map(|it| &it.settings) {
            writeln!(
                patch,
                "git config {}",
                escape_for_terminal(format!("{key} {value}").as_bytes(), "")
            )?;
        }
        for line in str::from_utf8(&patch)?.lines() {
            writeln!(out, "# {line}")?;
        }
    }
    if is_empty {
        crate::print_note(format_args!("the run {} has no changes", journal.info.id));
    }
    Ok(())
}

fn write_patch(
    out: &mut impl Write,
    path: &Path,
    change: &FileChange,
    blobs: &Blobs,
) -> io::Result<()> {
    let name = display_path(path);
    let before = change.before.as_ref().filter(|it| !it.is_folder());
    let after = change.after.as_ref().filter(|it| !it.is_folder());
    writeln!(out, "diff --git a/{name} b/{name}")?;
    match (before.map(mode), after.map(mode)) {
        (None, Some(mode)) => writeln!(out, "new file mode {mode:o}")?,
        (Some(mode), None) => writeln!(out, "deleted file mode {mode:o}")?,
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    let content = |side: Option<&FileVersion>| side.map_or(Ok(Vec::new()), |it| blobs.get(it));
    let (Ok(old), Ok(new)) = (content(before), content(after)) else {
        return writeln!(out, "# there is no copy to show");
    };
    let label = |side: Option<&FileVersion>, mark| {
        side.map_or("/dev/null".into(), |_| format!("{mark}/{name}"))
    };
    let old_label = label(before, "a");
    let new_label = label(after, "b");
    if old == new {
        Ok(())
    } else if old.contains(&0) || new.contains(&0) {
        writeln!(out, "Binary files {old_label} and {new_label} differ")
    } else {
        let old = as_text(&old);
        let new = as_text(&new);
        let difference = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old, &new);
        write!(out, "{}", difference.unified_diff().header(&old_label, &new_label))
    }
}

/// A link has no permissions of its own.
fn mode(version: &FileVersion) -> u32 {
    match version.mode & 0o170000 {
        0o120000 => 0o120000,
        _ => version.mode,
    }
}

/// A carriage return stays only before a line feed, where it cannot hide a part of the line.
fn as_text(content: &[u8]) -> String {
    let text = escape_for_terminal(content, "\t\n\r");
    let lines: Vec<String> = text.split("\r\n").map(|it| it.replace('\r', "\\r")).collect();
    lines.join("\r\n")
}
