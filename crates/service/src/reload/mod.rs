//! Changes the policies in force, all at once or not at all, at a signal or when their files change.

mod watch;

use std::sync::Arc;

use portcullis_config::Policies;
use portcullis_events::{Audit, Event, Kind, Severity};
use portcullis_files::{Invalid, Problem};
use tokio::signal::unix::{Signal, SignalKind, signal};

use watch::Watch;

pub(crate) type Load = Arc<dyn Fn() -> Result<Policies, Invalid> + Send + Sync>;

pub(crate) struct Reloader {
    service: &'static str,
    load: Load,
    audit: Audit,
    in_force: tokio::sync::watch::Sender<Arc<Policies>>,
    watch: Watch,
    hangup: Signal,
    /// tinyproxy's signal for it.
    user: Signal,
}

impl Reloader {
    /// Puts the first policies in force, and follows their files from then on.
    pub(crate) fn start(
        service: &'static str,
        load: Load,
        first: Policies,
        audit: Audit,
    ) -> anyhow::Result<tokio::sync::watch::Receiver<Arc<Policies>>> {
        audit.record(&loaded(service, &first))?;
        warn_of_report_mode(service, &first);
        let watch = Watch::new(&first.files);
        let (in_force, policies) = tokio::sync::watch::channel(Arc::new(first));
        let (hangup, user) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
        tokio::spawn(Self { service, load, audit, in_force, watch, hangup, user }.run());
        Ok(policies)
    }

    async fn run(mut self) {
        let mut stalled = false;
        loop {
            let asked = tokio::select! {
                _ = self.hangup.recv() => true,
                _ = self.user.recv() => true,
                () = self.watch.changed() => false,
            };
            // The operator has been told of the open file, and wants it all the same.
            if asked && stalled {
                self.watch.forget_writers();
            }
            let open = self.watch.settled().await.err();
            stalled = open.is_some();
            if let Some(file) = open {
                let file = file.display().to_string();
                let message = format!(
                    "{file} was changed and not closed\nclose it, or send SIGHUP to load it as it is"
                );
                self.apply(Err(Problem::about_file(&file, message).into()));
                continue;
            }
            let load = self.load.clone();
            let Ok(outcome) = tokio::task::spawn_blocking(move || load()).await else { continue };
            // A writer came back while we read, so this may be half a file.
            if self.watch.is_disturbed() {
                continue;
            }
            // A file at fault may be a new one, whose mending must be noticed too.
            let at_fault = outcome
                .as_ref()
                .err()
                .iter()
                .flat_map(|it| &it.0)
                .map(|it| it.file.clone().into())
                .collect();
            let files = outcome
                .as_ref()
                .map_or_else(|_| self.in_force.borrow().files.clone(), |new| new.files.clone());
            self.watch.follow([files, at_fault].concat());
            self.apply(outcome);
        }
    }

    fn apply(&self, outcome: Result<Policies, Invalid>) {
        let service = self.service;
        let event = match outcome {
            Ok(policies) => {
                let event = loaded(service, &policies);
                warn_of_report_mode(service, &policies);
                self.in_force.send_replace(Arc::new(policies));
                tracing::info!(
                    "{service} reloaded its policies; listeners, DNS, parents, Vault, alerts and limits change at a restart"
                );
                event
            }
            Err(invalid) => {
                tracing::error!("{service} keeps its old policies:\n{invalid}");
                let first = invalid.0.first();
                Event {
                    rule: first.and_then(|it| Some(format!("{}:{}", it.file, it.line?))),
                    detail: first
                        .map(|it| format!("the {service} keeps its old policies: {}", it.message)),
                    ..Event::new(Kind::PolicyRejected, Severity::High)
                }
            }
        };
        // A log that cannot be written fails readiness. It must not keep a stricter policy out.
        let _ = self.audit.record(&event);
    }
}

/// Said by the proxy alone, which is what lets the hosts through.
fn warn_of_report_mode(service: &str, policies: &Policies) {
    let default = ("the default policy".to_owned(), &policies.default);
    let named = policies.named.iter().map(|(name, policy)| (format!("the policy {name}"), policy));
    for (name, policy) in named.chain([default]) {
        if policy.only_reports() && service == "proxy" {
            tracing::warn!(
                "{name} has mode = \"report\": it lets through every public host that it does not deny"
            );
        }
    }
}

fn loaded(service: &str, policies: &Policies) -> Event {
    let mode = if policies.default.only_reports() { ", in report mode" } else { "" };
    let detail = format!("{service}: {} rules{mode}", policies.default.rules().len());
    Event { detail: Some(detail), ..Event::new(Kind::PolicyLoaded, Severity::Info) }
}
