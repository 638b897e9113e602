//! SARIF 2.1.0. Passes are left out, since code scanners show every result as a problem.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{CONTROLS, Checklist, ControlResult, ReportedFinding, Status};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

impl Checklist {
    pub fn sarif(&self) -> Value {
        let rules = CONTROLS.map(|it| json!({ "id": it.id, "shortDescription": { "text": it.title }, "properties": { "tags": ["security", it.risk] } }));
        let mut results = Vec::new();
        for sandbox in &self.sandboxes {
            for control in &sandbox.controls {
                results.extend(
                    control.findings.iter().filter_map(|it| result(&sandbox.name, control, it)),
                );
            }
        }
        let skipped = self.skipped.iter().map(|it| json!({ "level": "note", "message": message(&format!("skipped {}: {}", it.name, it.reason)) }));
        json!({
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": { "name": "portcullis", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
                "invocations": [{ "executionSuccessful": true, "toolExecutionNotifications": Vec::from_iter(skipped) }],
                "results": results,
            }],
        })
    }
}

fn result(sandbox: &str, control: &ControlResult, finding: &ReportedFinding) -> Option<Value> {
    let level = match finding.status {
        Status::Pass => return None,
        Status::Unknown => "note",
        Status::Warn => "warning",
        Status::Fail => "error",
    };
    let scheme = if finding.file.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(&finding.file, IN_PATH));
    Some(json!({
        "ruleId": control.id,
        "level": level,
        "message": message(&format!("{sandbox}: {}. Fix: {}.", finding.message, control.fix?)),
        "locations": [{ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": finding.line.unwrap_or(1) } } }],
    }))
}

/// In SARIF's plain text, brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}
