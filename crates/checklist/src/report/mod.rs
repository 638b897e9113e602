//! The verdicts, as a table or JSON. All text from a file is made printable here, once.

mod sarif;

use std::fmt;

use portcullis_events::Event;
use serde::Serialize;

use super::controls::{CONTROLS, Status};
use super::description::{Description, Role};

/// What an audit found.
#[derive(Serialize)]
pub struct Checklist {
    version: u32,
    /// No control failed.
    pub ok: bool,
    sandboxes: Vec<Audited>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Audited {
    name: String,
    controls: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    id: &'static str,
    status: Status,
    owasp: &'static str,
    mend: Option<&'static str>,
    /// The worst comes first.
    findings: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    status: Status,
    message: String,
    file: String,
    line: Option<usize>,
}

#[derive(Serialize)]
struct Skipped {
    name: String,
    reason: &'static str,
}

impl Checklist {
    pub(crate) fn judge(sandboxes: &[Description], skipped: &[Description]) -> Self {
        let sandboxes = Vec::from_iter(sandboxes.iter().map(audit));
        let skipped = skipped.iter().map(|it| Skipped {
            name: Event::untrusted(&it.name),
            reason: match it.role() {
                Role::Gate => "it is the gate",
                Role::Sandbox => "--sandbox does not name it",
                Role::Other => "nothing marks it as a sandbox",
            },
        });
        let ok = sandboxes.iter().flat_map(|it| &it.controls).all(|it| it.status != Status::Fail);
        Self { version: 1, ok, sandboxes, skipped: skipped.collect() }
    }
}

fn audit(sandbox: &Description) -> Audited {
    let controls = CONTROLS.iter().map(|control| {
        let mut findings = (control.judge)(sandbox);
        findings.sort_by_key(|it| std::cmp::Reverse(it.status));
        let status = findings.first().map_or(Status::Unknown, |it| it.status);
        findings.truncate(findings.iter().filter(|it| it.status != Status::Pass).count().max(1));
        findings.dedup_by(|one, other| one.message == other.message);
        let findings = findings.into_iter().map(|it| {
            let at = if it.at.file.is_empty() { &sandbox.at } else { &it.at };
            let file = at
                .file
                .chars()
                .map(|it| if it.is_alphanumeric() || matches!(it, ' '..='~') { it } else { '?' });
            Line {
                status: it.status,
                message: Event::untrusted(&it.message),
                file: file.collect(),
                line: Some(at.line).filter(|it| *it > 0),
            }
        });
        let mend = (status != Status::Pass).then(|| control.mend(sandbox.platform));
        Verdict { id: control.id, status, owasp: control.risk, mend, findings: findings.collect() }
    });
    Audited { name: Event::untrusted(&sandbox.name), controls: controls.collect() }
}

impl fmt::Display for Checklist {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for sandbox in &self.sandboxes {
            writeln!(out, "{}", sandbox.name)?;
            for Verdict { id, status, owasp, mend, findings } in &sandbox.controls {
                let risk = owasp.split(':').next().unwrap_or(owasp);
                for Line { status, message, file, line } in findings {
                    let line = line.map(|it| format!(":{it}")).unwrap_or_default();
                    writeln!(
                        out,
                        "  {:7}  {id:17}  {risk}  {message} ({file}{line})",
                        word(*status)
                    )?;
                }
                if let Some(mend) = mend.filter(|_| *status >= Status::Warn) {
                    writeln!(out, "{:37}mend: {mend}", "")?;
                }
            }
            writeln!(out)?;
        }
        for Skipped { name, reason } in &self.skipped {
            writeln!(out, "skipped {name}: {reason}")?;
        }
        let counts = [Status::Pass, Status::Warn, Status::Fail, Status::Unknown].map(|status| {
            let count = self
                .sandboxes
                .iter()
                .flat_map(|it| &it.controls)
                .filter(|it| it.status == status)
                .count();
            format!("{count} {}", word(status))
        });
        write!(out, "{}", counts.join(", "))
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Pass => "pass",
        Status::Unknown => "unknown",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    }
}
