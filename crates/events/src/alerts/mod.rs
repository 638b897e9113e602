//! Alert sinks: stored cursors on the audit log, each followed by a task of its own.
//!
//! A [`lane`] reads the log into a [`window`], which merges repeats; its [`sink`] retries a
//! [`receiver`] until that has the alert; then its [`cursors`] move on.

mod chat;
mod config;
mod cursors;
mod endpoint;
mod format;
mod lane;
mod receiver;
mod running;
mod signature;
mod sink;
mod syslog;
mod webhook;
mod window;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::Registry;
use tokio::time::Instant;

pub use self::config::AlertConfig;
pub(crate) use self::cursors::FILE as CURSORS_FILE;
pub use self::cursors::has_undelivered;
use self::cursors::{Cursors, LaneEnds};
use self::lane::LaneProgress;
use self::receiver::Receiver;
use self::running::{RunningSink, lane_filters};
use self::sink::Sink;
use crate::AuditError;
use crate::metrics::{AlertMetrics, Backlog};
use crate::writer::AuditWriter;

/// How long a sink that is stopped has to deliver what is left.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The progress of every lane that runs.
pub(crate) type LaneList = Arc<Mutex<Vec<Arc<LaneProgress>>>>;

/// Sinks whose files have been read, and that have not started yet.
pub(crate) struct PreparedSinks(Vec<Receiver>);

pub(crate) struct Sinks {
    running: Vec<RunningSink>,
    lanes: LaneList,
    cursors: Arc<Cursors>,
    metrics: AlertMetrics,
}

impl PreparedSinks {
    pub(crate) fn new(configs: &[AlertConfig]) -> Result<Self, AuditError> {
        check_distinct(configs)?;
        configs.iter().map(Receiver::new).collect::<Result<_, _>>().map(Self)
    }

    fn contains(&self, receiver: &Receiver) -> bool {
        self.0.iter().any(|prepared| prepared.is_same_as(receiver))
    }

    fn lane_ends(&self, logs: &AuditWriter) -> LaneEnds {
        let mut ends = LaneEnds::new();
        for receiver in &self.0 {
            let lanes = lane_filters(&receiver.config, logs);
            let lanes = lanes.iter().map(|lane| (lane.name, lane.log.end()));
            ends.insert(receiver.config.key(), lanes.collect());
        }
        ends
    }
}

impl Sinks {
    pub(crate) fn start(
        prepared: PreparedSinks,
        state: &Path,
        logs: &AuditWriter,
        registry: &Registry,
    ) -> Result<Self, AuditError> {
        let mut sinks = Self {
            running: Vec::new(),
            lanes: LaneList::default(),
            cursors: Arc::new(Cursors::open(state, &prepared.lane_ends(logs), logs)?),
            metrics: AlertMetrics::register(registry).map_err(AuditError::start)?,
        };
        Backlog::register(registry, sinks.lanes.clone()).map_err(AuditError::start)?;
        sinks.start_missing(prepared, logs);
        Ok(sinks)
    }

    /// A sink that has not changed goes on undisturbed, under the label that it has.
    pub(crate) async fn reconfigure(&mut self, prepared: PreparedSinks, logs: &AuditWriter) {
        let ends = prepared.lane_ends(logs);
        let is_outdated = |running: &mut RunningSink| !prepared.contains(&running.sink.receiver);
        let outdated: Vec<_> = self.running.extract_if(.., is_outdated).collect();
        if outdated.is_empty() && self.running.len() == prepared.0.len() {
            return;
        }
        stop(outdated).await;
        let cursors = Arc::clone(&self.cursors);
        let stored = tokio::task::spawn_blocking(move || cursors.reconfigure(&ends)).await;
        if let Ok(Err(cause)) = stored {
            tracing::error!("cannot store the alert cursors: {cause}");
        }
        self.start_missing(prepared, logs);
    }

    fn start_missing(&mut self, prepared: PreparedSinks, logs: &AuditWriter) {
        for receiver in prepared.0 {
            if self.running.iter().any(|running| running.sink.receiver.is_same_as(&receiver)) {
                continue;
            }
            let label = self.unused_label(&receiver.config);
            let metrics = self.metrics.of(&label);
            let sink = Sink::new(label, receiver, metrics);
            self.running.push(RunningSink::start(sink, logs, &self.cursors));
        }
        *self.lanes.lock() = self.running.iter().flat_map(|it| it.progress.clone()).collect();
    }

    /// Sinks that share an origin are numbered, so that their metrics stay apart.
    fn unused_label(&self, config: &AlertConfig) -> String {
        let mut label = config.label();
        let mut number = 1;
        while self.running.iter().any(|running| running.sink.label == label) {
            number += 1;
            label = format!("{} #{number}", config.label());
        }
        label
    }

    pub(crate) fn lanes(&self) -> &LaneList {
        &self.lanes
    }

    pub(crate) async fn close(&mut self) {
        if !stop(std::mem::take(&mut self.running)).await {
            tracing::warn!("some alerts are undelivered, and will be sent at the next start");
        }
    }
}

/// Two sinks with one key would share their cursors.
pub fn check_distinct(configs: &[AlertConfig]) -> Result<(), AuditError> {
    let mut keys = BTreeSet::new();
    match configs.iter().find(|config| !keys.insert(config.key())) {
        Some(twin) => Err(twin.error("two [[alerts]] are alike; give each a `name` of its own")),
        None => Ok(()),
    }
}

/// Lets the lanes store their cursors, so that what they have delivered is not sent again.
/// False if some had to be aborted.
async fn stop(sinks: Vec<RunningSink>) -> bool {
    sinks.iter().for_each(RunningSink::begin_closing);
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    let mut all_finished = true;
    for sink in sinks {
        all_finished &= sink.join(deadline).await;
    }
    all_finished
}
