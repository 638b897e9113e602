//! The verdicts, as a table or JSON. All text from a file is made printable here, once.

mod sarif;

use std::fmt;

use portcullis_events::Event;
use serde::Serialize;

use crate::controls::CONTROLS;
use crate::description::{Description, Role};
use crate::finding::Status;

/// What an audit found.
#[derive(Serialize)]
pub struct Checklist {
    version: u32,
    /// No control failed.
    pub ok: bool,
    sandboxes: Vec<SandboxReport>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct SandboxReport {
    name: String,
    controls: Vec<ControlResult>,
}

#[derive(Serialize)]
struct ControlResult {
    id: &'static str,
    status: Status,
    owasp: &'static str,
    #[serde(rename = "mend")]
    fix: Option<&'static str>,
    /// The worst comes first.
    findings: Vec<ReportedFinding>,
}

#[derive(Serialize)]
struct ReportedFinding {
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
    pub(crate) fn evaluate(sandboxes: &[Description], skipped: &[Description]) -> Self {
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

fn audit(sandbox: &Description) -> SandboxReport {
    let controls = CONTROLS.iter().map(|control| {
        let mut findings = (control.evaluate)(sandbox);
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
            ReportedFinding {
                status: it.status,
                message: Event::untrusted(&it.message),
                file: file.collect(),
                line: Some(at.line).filter(|it| *it > 0),
            }
        });
        let fix = (status != Status::Pass).then(|| control.fix(sandbox.platform));
        ControlResult {
            id: control.id,
            status,
            owasp: control.risk,
            fix,
            findings: findings.collect(),
        }
    });
    SandboxReport { name: Event::untrusted(&sandbox.name), controls: controls.collect() }
}

impl fmt::Display for Checklist {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for sandbox in &self.sandboxes {
            writeln!(out, "{}", sandbox.name)?;
            for ControlResult { id, status, owasp, fix, findings } in &sandbox.controls {
                let risk = owasp.split(':').next().unwrap_or(owasp);
                for ReportedFinding { status, message, file, line } in findings {
                    let line = line.map(|it| format!(":{it}")).unwrap_or_default();
                    writeln!(
                        out,
                        "  {:7}  {id:17}  {risk}  {message} ({file}{line})",
                        label(*status)
                    )?;
                }
                if let Some(fix) = fix.filter(|_| *status >= Status::Warn) {
                    writeln!(out, "{:37}fix: {fix}", "")?;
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
            format!("{count} {}", label(status))
        });
        write!(out, "{}", counts.join(", "))
    }
}

fn label(status: Status) -> &'static str {
    match status {
        Status::Pass => "pass",
        Status::Unknown => "unknown",
        Status::Warn => "warn",
        Status::Fail => "FAIL",
    }
}
