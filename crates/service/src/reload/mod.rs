//! Reloads at a signal, or when a file changes.
//!
//! The config changes whole or not at all, and so does each policy by itself. A file that is rejected
//! never holds up another.

mod report;
mod watch;

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use portcullis_config::{FixedConfig, LiveConfig, Snapshot, note_gate};
use portcullis_events::PreparedAudit;
use portcullis_files::{Invalid, Problem};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::life::{Load, audit_options};
use crate::{Context, Service};
use report::Report;
use watch::Watch;

pub(crate) struct Reloader<S> {
    context: Context,
    load: Load,
    publisher: tokio::sync::watch::Sender<Arc<Snapshot>>,
    watch: Watch,
    /// The fixed keys that differed from the running ones when the config last loaded.
    restart_required: Vec<&'static str>,
    hangup: Signal,
    /// tinyproxy's signal for a reload.
    user: Signal,
    service: PhantomData<S>,
}

/// One reading of all files.
struct Attempt<S: Service> {
    snapshot: Snapshot,
    config: Result<NewConfig<S>, Invalid>,
    /// Files beside the snapshot's whose mending has to be noticed.
    suspects: Vec<PathBuf>,
}

struct NewConfig<S: Service> {
    prepared: S::Prepared,
    audit: PreparedAudit,
    restart_required: Vec<&'static str>,
}

impl<S: Service> Reloader<S> {
    /// Records the first snapshot, and notes changes to its files from now on.
    pub(crate) fn new(
        context: Context,
        load: Load,
        publisher: tokio::sync::watch::Sender<Arc<Snapshot>>,
    ) -> anyhow::Result<Self> {
        let first = context.snapshot();
        let report = Report { service: S::NAME, audit: &context.audit };
        report.loaded(&first, &[])?;
        report.rejected_policies(&first);
        Ok(Self {
            watch: Watch::new(&first.config.watched_files()),
            context,
            load,
            publisher,
            restart_required: Vec::new(),
            hangup: signal(SignalKind::hangup())?,
            user: signal(SignalKind::user_defined1())?,
            service: PhantomData,
        })
    }

    pub(crate) async fn run(mut self, service: Arc<S>) {
        let mut has_stalled = false;
        loop {
            let is_asked = tokio::select! {
                _ = self.hangup.recv() => true,
                _ = self.user.recv() => true,
                () = self.watch.changed() => false,
            };
            // The operator has been told of the open file, and wants it all the same.
            if is_asked && has_stalled {
                self.watch.forget_writers();
            }
            let unclosed = self.watch.settled().await.err();
            has_stalled = unclosed.is_some();
            match unclosed {
                Some(file) => self.report().unclosed(&file),
                None => self.reload(&service).await,
            }
        }
    }

    async fn reload(&mut self, service: &Arc<S>) {
        let load = self.load.clone();
        let fixed = self.context.fixed.clone();
        let old = self.context.snapshot();
        let reading = tokio::task::spawn_blocking(move || Attempt::<S>::read(&load, &fixed, &old));
        let Ok(attempt) = reading.await else { return };
        // A writer came back while we read, so this may be half a file.
        if self.watch.is_disturbed() {
            return;
        }
        self.watch.follow([attempt.snapshot.config.watched_files(), attempt.suspects].concat());

        let old = self.context.snapshot();
        let snapshot = Arc::new(attempt.snapshot);
        let prepared = match attempt.config {
            Ok(new) => {
                // The sinks come first, so that a new one hears all that the new rules refuse.
                self.context.audit.reconfigure(new.audit).await;
                self.restart_required = new.restart_required;
                Some(new.prepared)
            }
            Err(invalid) => {
                self.report().rejected_config(&invalid);
                None
            }
        };
        let is_news = prepared.is_some()
            || report::policy_versions(&old) != report::policy_versions(&snapshot);
        let service = service.clone();
        let new = snapshot.clone();
        let _ = tokio::task::spawn_blocking(move || service.reload(&new, prepared)).await;
        self.publisher.send_replace(snapshot.clone());
        self.report().rejected_policies(&snapshot);
        if is_news {
            // A log that cannot be written fails readiness. It must not keep a stricter policy out.
            let _ = self.report().loaded(&snapshot, &self.restart_required);
            tracing::info!("{} reloaded", S::NAME);
        }
    }

    fn report(&self) -> Report<'_> {
        Report { service: S::NAME, audit: &self.context.audit }
    }
}

impl<S: Service> Attempt<S> {
    fn read(load: &Load, fixed: &FixedConfig, old: &Snapshot) -> Self {
        let keep_config = |invalid: Invalid, mut suspects: Vec<PathBuf>| {
            suspects.extend(invalid.0.iter().map(|problem| PathBuf::from(&problem.file)));
            Self { snapshot: old.reload(old.config.clone()), config: Err(invalid), suspects }
        };
        let config = match load() {
            Ok(config) => config,
            Err(invalid) => return keep_config(invalid, Vec::new()),
        };
        note_gate(&config);
        match NewConfig::prepare(fixed, &config.fixed, &config.live) {
            Ok(new) => Self {
                snapshot: old.reload(config.live.into()),
                config: Ok(new),
                suspects: Vec::new(),
            },
            Err(error) => {
                let file = config.fixed.file.clone().unwrap_or_default();
                let problem = Problem::about_file(&file.to_string_lossy(), format!("{error:#}"));
                keep_config(
                    problem.into(),
                    [config.live.watched_files(), config.live.sink_files()].concat(),
                )
            }
        }
    }
}

impl<S: Service> NewConfig<S> {
    fn prepare(
        running: &FixedConfig,
        fixed: &FixedConfig,
        live: &LiveConfig,
    ) -> anyhow::Result<Self> {
        let mut restart_required = running.changed_keys(fixed);
        restart_required.retain(|key| S::FIXED_KEYS.iter().any(|start| key.starts_with(start)));
        Ok(Self {
            prepared: S::prepare(running, live)?,
            audit: audit_options(S::NAME, running, live).prepare()?,
            restart_required,
        })
    }
}
