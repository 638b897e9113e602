//! Alert sinks: stored cursors on the audit log, each followed by a task of its own.
//!
//! A [`lane`] reads the log into a [`window`], which tells firsts from repeats; its [`sink`]
//! retries a [`receiver`] until that has the alert; then its [`cursors`] move on.

mod chat;
mod config;
mod cursors;
mod endpoint;
mod format;
mod lane;
mod receiver;
mod signature;
mod sink;
mod syslog;
mod webhook;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::config::AlertConfig;
pub(crate) use self::cursors::FILE as CURSORS_FILE;
pub use self::cursors::has_undelivered;
use self::cursors::{Cursors, Wanted};
use self::lane::Lane;
pub(crate) use self::lane::Progress;
use self::receiver::Receiver;
use self::sink::Sink;
use crate::log::Log;
use crate::metrics::{AlertMetrics, Backlog};
use crate::writer::Recorder;
use crate::{AuditError, Severity};

const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The progress of every lane that runs.
pub(crate) type LaneList = Arc<parking_lot::Mutex<Vec<Arc<Progress>>>>;

/// Sinks whose files have been read, and that have not started yet.
pub(crate) struct PreparedSinks(Vec<Receiver>);

pub(crate) struct Sinks {
    running: Vec<RunningSink>,
    lanes: LaneList,
    cursors: Arc<Cursors>,
    metrics: AlertMetrics,
    closing: CancellationToken,
}

/// Dropping it stops its lanes. What they still owe stays behind their cursors.
struct RunningSink {
    sink: Arc<Sink>,
    tasks: JoinSet<()>,
    progress: Vec<Arc<Progress>>,
}

impl PreparedSinks {
    pub(crate) fn new(configs: &[AlertConfig]) -> Result<Self, AuditError> {
        let mut keys = BTreeSet::new();
        if let Some(twin) = configs.iter().find(|config| !keys.insert(config.key())) {
            return Err(twin.error("two [[alerts]] are alike; give each a `name` of its own"));
        }
        configs.iter().map(Receiver::new).collect::<Result<_, _>>().map(Self)
    }

    fn wanted(&self, logs: &Recorder) -> Wanted {
        let ends = |config| lanes(config, logs).map(|(name, log, _)| (name, log.end())).collect();
        self.0.iter().map(|receiver| (receiver.config.key(), ends(&receiver.config))).collect()
    }

    /// Sinks that share an origin are numbered, so that their metrics stay apart.
    fn labelled(self) -> Vec<(String, Receiver)> {
        let mut seen = BTreeMap::<String, usize>::new();
        let label = |receiver: Receiver| {
            let label = receiver.config.label();
            let count = seen.entry(label.clone()).or_default();
            *count += 1;
            match *count {
                1 => (label, receiver),
                number => (format!("{label} #{number}"), receiver),
            }
        };
        self.0.into_iter().map(label).collect()
    }
}

impl Sinks {
    pub(crate) fn start(
        prepared: PreparedSinks,
        state: &Path,
        logs: &Recorder,
        registry: &Registry,
    ) -> Result<Self, AuditError> {
        let mut sinks = Self {
            running: Vec::new(),
            lanes: LaneList::default(),
            cursors: Arc::new(Cursors::open(state, &prepared.wanted(logs))?),
            metrics: AlertMetrics::register(registry).map_err(AuditError::start)?,
            closing: CancellationToken::new(),
        };
        Backlog::register(registry, sinks.lanes.clone()).map_err(AuditError::start)?;
        sinks.start_missing(prepared.labelled(), logs);
        Ok(sinks)
    }

    /// A sink that has not changed goes on undisturbed.
    pub(crate) async fn reconfigure(&mut self, prepared: PreparedSinks, logs: &Recorder) {
        let wanted = prepared.wanted(logs);
        let labelled = prepared.labelled();
        let stays = |it: &RunningSink| labelled.iter().any(|(label, new)| it.is(label, new));
        if self.running.len() == labelled.len() && self.running.iter().all(stays) {
            return;
        }
        for mut stopped in self.running.extract_if(.., |it| !stays(it)).collect::<Vec<_>>() {
            stopped.tasks.shutdown().await;
        }
        let cursors = Arc::clone(&self.cursors);
        let stored = tokio::task::spawn_blocking(move || cursors.reconfigure(&wanted)).await;
        if let Ok(Err(cause)) = stored {
            tracing::error!("cannot store the alert cursors: {cause}");
        }
        self.start_missing(labelled, logs);
    }

    fn start_missing(&mut self, labelled: Vec<(String, Receiver)>, logs: &Recorder) {
        for (label, receiver) in labelled {
            if !self.running.iter().any(|it| it.is(&label, &receiver)) {
                let metrics = self.metrics.of(&label);
                let started = self.start_sink(Sink::new(label, receiver, metrics), logs);
                self.running.push(started);
            }
        }
        *self.lanes.lock() = self.running.iter().flat_map(|it| it.progress.clone()).collect();
    }

    fn start_sink(&self, sink: Sink, logs: &Recorder) -> RunningSink {
        let config = Arc::clone(&sink.receiver.config);
        let turn = Arc::new(Mutex::new(Instant::now()));
        let mut running =
            RunningSink { sink: Arc::new(sink), tasks: JoinSet::new(), progress: Vec::new() };
        for (name, log, severities) in lanes(&config, logs) {
            let cursor = self.cursors.get(config.key(), name);
            let progress = Arc::new(Progress {
                sink: running.sink.label.clone(),
                name,
                log: Arc::clone(log),
                owed: cursor.from.into(),
            });
            running.progress.push(Arc::clone(&progress));
            let lane = Lane {
                sink: Arc::clone(&running.sink),
                key: config.key(),
                severities,
                heartbeats: config.format.takes_heartbeats(),
                progress,
                cursors: Arc::clone(&self.cursors),
                closing: self.closing.clone(),
            };
            if config.format.is_chat() {
                running.tasks.spawn(lane.run_chat(cursor, Arc::clone(&turn)));
            } else {
                running.tasks.spawn(lane.run(cursor));
            }
        }
        running
    }

    pub(crate) fn lanes(&self) -> &LaneList {
        &self.lanes
    }

    pub(crate) async fn close(&mut self) {
        self.closing.cancel();
        let finished = async {
            for sink in &mut self.running {
                while sink.tasks.join_next().await.is_some() {}
            }
        };
        if tokio::time::timeout(CLOSING_TIME, finished).await.is_err() {
            tracing::warn!("some alerts are undelivered, and will be sent at the next start");
            for sink in &mut self.running {
                sink.tasks.shutdown().await;
            }
        }
    }
}

impl RunningSink {
    fn is(&self, label: &str, receiver: &Receiver) -> bool {
        self.sink.label == label && self.sink.receiver.is_same_as(receiver)
    }
}

/// Critical events have a lane to themselves, so that no flood of lesser ones can delay them.
fn lanes<'l>(
    config: &AlertConfig,
    logs: &'l Recorder,
) -> impl Iterator<Item = (&'static str, &'l Arc<Log>, RangeInclusive<Severity>)> + use<'l> {
    let all = [
        ("critical", &logs.evidence, Severity::Critical..=Severity::Critical),
        ("evidence", &logs.evidence, config.min_severity..=Severity::High),
        ("traffic", &logs.traffic, config.min_severity..=Severity::Low),
    ];
    all.into_iter().filter(|(.., severities)| !severities.is_empty())
}
