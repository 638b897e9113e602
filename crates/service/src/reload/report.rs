//! Tells the operator and the audit log what a load put in force, and what it rejected.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use portcullis_config::{LoadedPolicy, Snapshot};
use portcullis_events::{
    AlertConfig, Audit, AuditError, Event, Kind, PolicyState, PolicyVersion, Severity,
};
use portcullis_files::{Invalid, Problem};

pub(super) struct Report {
    service: &'static str,
    audit: Audit,
    /// The rejections of this load and of the last, so that saving one file does not repeat another's alert.
    told: HashSet<Rejection>,
    told_before: HashSet<Rejection>,
}

/// What was said, and when the file at fault was last written.
type Rejection = (String, Option<SystemTime>);

impl Report {
    pub(super) fn new(service: &'static str, audit: Audit) -> Self {
        Self { service, audit, told: HashSet::new(), told_before: HashSet::new() }
    }

    /// Starts the report of another load. One that the operator asked for tells everything again.
    pub(super) fn begin(&mut self, is_asked: bool) {
        self.told_before = std::mem::take(&mut self.told);
        if is_asked {
            self.told_before.clear();
        }
    }

    pub(super) fn loaded(
        &self,
        snapshot: &Snapshot,
        restart_required: &[&str],
    ) -> Result<(), AuditError> {
        let service = self.service;
        let default = &snapshot.default.policy;
        let mut detail = match default.rules().len() {
            1 => format!("{service}: 1 rule"),
            count => format!("{service}: {count} rules"),
        };
        if default.only_reports() {
            detail += ", in report mode";
        }
        let mut severity = Severity::Info;
        if !restart_required.is_empty() {
            let keys = restart_required.join(", ");
            let warning = format!("the {service} has to be restarted for the change to {keys}");
            tracing::warn!("{warning}");
            detail = format!("{detail}; {warning}");
            severity = Severity::Medium;
        }
        let withheld =
            policies(snapshot).flat_map(|(_, loaded)| loaded).flat_map(|it| &it.withheld);
        let withheld = Vec::from_iter(BTreeSet::from_iter(withheld.map(String::as_str))).join(", ");
        if !withheld.is_empty() {
            let warning =
                format!("a policy cannot use {withheld} until it and the config have both loaded");
            tracing::warn!("{service}: {warning}");
            detail = format!("{detail}; {warning}");
        }
        self.warn_of_report_mode(snapshot);
        self.audit.record(&Event {
            detail: Some(detail),
            config_sha256: snapshot.config.sha256.clone(),
            policies: policy_versions(snapshot),
            restart_required: restart_required.iter().map(ToString::to_string).collect(),
            ..Event::new(Kind::PolicyLoaded, severity)
        })
    }

    /// Recorded while those sinks still run, so that it is the last that they hear.
    pub(super) fn removed_sinks(&self, old: &[AlertConfig], new: &[AlertConfig]) {
        for sink in old.iter().filter(|old| !new.iter().any(|it| it.key() == old.key())) {
            let detail =
                format!("the {}'s config no longer has the sink {}", self.service, sink.label());
            tracing::warn!("{detail}");
            let event =
                Event { detail: Some(detail), ..Event::new(Kind::SinkRemoved, Severity::High) };
            // A log that cannot be written fails readiness by itself.
            let _ = self.audit.record(&event);
        }
    }

    pub(super) fn rejected_policies(&mut self, snapshot: &Snapshot) {
        for (name, invalid) in &snapshot.rejected {
            let outcome = match name {
                None => "keeps its old default policy".to_owned(),
                Some(name) if matches!(snapshot.named.get(name), Some(Some(_))) => {
                    format!("keeps its old policy {name}")
                }
                Some(name) => format!("denies all under the policy {name}"),
            };
            self.rejected(&outcome, invalid);
        }
    }

    pub(super) fn rejected_config(&mut self, invalid: &Invalid) {
        self.rejected("keeps its old config", invalid);
    }

    pub(super) fn unusable_file(&mut self, error: &anyhow::Error) {
        self.rejected("cannot use a file", &Problem::about_file("", format!("{error:#}")).into());
    }

    fn rejected(&mut self, outcome: &str, invalid: &Invalid) {
        let service = self.service;
        let text = format!("{service} {outcome}:\n{invalid}");
        let first = invalid.0.first();
        let written = first.and_then(|it| std::fs::metadata(&it.file).ok()?.modified().ok());
        let rejection = (text, written);
        let is_repeat = self.told_before.contains(&rejection);
        self.told.insert(rejection.clone());
        if is_repeat {
            return;
        }
        tracing::error!("{}", rejection.0);
        // A log that cannot be written fails readiness by itself.
        let _ = self.audit.record(&Event {
            rule: first.and_then(|it| Some(format!("{}:{}", it.file, it.line?))),
            detail: first.map(|it| format!("the {service} {outcome}: {}", it.message)),
            ..Event::new(Kind::PolicyRejected, Severity::High)
        });
    }

    /// Said by the proxy alone, which is what lets the hosts through.
    fn warn_of_report_mode(&self, snapshot: &Snapshot) {
        for (name, loaded) in policies(snapshot) {
            if self.service == "proxy" && loaded.is_some_and(|it| it.policy.only_reports()) {
                let name =
                    name.map_or("the default policy".into(), |name| format!("the policy {name}"));
                tracing::warn!(
                    "{name} has mode = \"report\": it lets through every public host that it does not deny"
                );
            }
        }
    }
}

pub(super) fn policy_versions(snapshot: &Snapshot) -> Vec<PolicyVersion> {
    let version = |(name, loaded): (Option<&String>, Option<&Arc<LoadedPolicy>>)| PolicyVersion {
        name: match name.map(String::as_str) {
            None => "default".to_owned(),
            Some("default") => "policies.default".to_owned(),
            Some(name) => name.to_owned(),
        },
        state: match loaded {
            None => PolicyState::DenyAll,
            Some(_) if snapshot.rejected.contains_key(&name.cloned()) => PolicyState::Stale,
            Some(_) => PolicyState::Loaded,
        },
        file: loaded.and_then(|it| it.file.clone()),
        sha256: loaded.and_then(|it| it.sha256.clone()),
        rules: loaded.map_or(0, |it| it.policy.rules().len()),
    };
    policies(snapshot).map(version).collect()
}

/// The default policy comes first, with no name.
fn policies(
    snapshot: &Snapshot,
) -> impl Iterator<Item = (Option<&String>, Option<&Arc<LoadedPolicy>>)> {
    let named = snapshot.named.iter().map(|(name, loaded)| (Some(name), loaded.as_ref()));
    std::iter::once((None, Some(&snapshot.default))).chain(named)
}
