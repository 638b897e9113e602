//! Alert sinks: stored cursors on the audit log, each followed by a task of its own.
//!
//! A [`lane`] reads the log into a [`window`], which tells firsts from repeats; its [`sink`]
//! retries a [`receiver`] until that has the alert; then its [`cursors`] move on.

mod access;
mod chat;
mod config;
mod cursors;
mod format;
mod lane;
mod receiver;
mod signature;
mod sink;
mod syslog;
mod webhook;
mod window;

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
use crate::recorder::Recorder;
use crate::{AuditError, Severity};

const CLOSING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Sinks {
    tasks: Mutex<JoinSet<()>>,
    progress: Vec<Arc<Progress>>,
    closing: CancellationToken,
}

impl Sinks {
    pub(crate) fn start(
        configs: &[AlertConfig],
        state: &Path,
        logs: &Recorder,
        registry: &Registry,
    ) -> Result<Self, AuditError> {
        let receivers = configs.iter().map(Receiver::new).collect::<Result<Vec<_>, _>>()?;
        let cursors = Arc::new(Cursors::open(state, &wanted(configs, logs)?)?);
        let metrics = AlertMetrics::register(registry).map_err(AuditError::start)?;
        let closing = CancellationToken::new();
        let (mut tasks, mut all_progress) = (JoinSet::new(), Vec::new());
        for (index, (config, receiver)) in configs.iter().zip(receivers).enumerate() {
            let label = distinct_label(config, &configs[..index]);
            let turn = Arc::new(Mutex::new(Instant::now()));
            let sink = Arc::new(Sink::new(label.clone(), receiver, metrics.of(&label)));
            for (name, log, severities) in lanes(config, logs) {
                let cursor = cursors.get(config.key(), name);
                let (log, owed) = (Arc::clone(log), cursor.from.into());
                let progress = Arc::new(Progress { sink: label.clone(), name, log, owed });
                all_progress.push(Arc::clone(&progress));
                let lane = Lane {
                    sink: Arc::clone(&sink),
                    key: config.key(),
                    severities,
                    heartbeats: config.format.takes_heartbeats(),
                    progress,
                    cursors: Arc::clone(&cursors),
                    closing: closing.clone(),
                };
                if config.format.is_chat() {
                    tasks.spawn(lane.run_chat(cursor, Arc::clone(&turn)));
                } else {
                    tasks.spawn(lane.run(cursor));
                }
            }
        }
        Backlog::register(registry, all_progress.clone()).map_err(AuditError::start)?;
        Ok(Self { tasks: Mutex::new(tasks), progress: all_progress, closing })
    }

    pub(crate) fn progress(&self) -> &[Arc<Progress>] {
        &self.progress
    }

    pub(crate) async fn close(&self) {
        self.closing.cancel();
        let mut tasks = self.tasks.lock().await;
        let finished = async { while tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(CLOSING_TIME, finished).await.is_err() {
            tracing::warn!("some alerts are undelivered, and will be sent at the next start");
            tasks.shutdown().await;
        }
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

fn wanted(configs: &[AlertConfig], logs: &Recorder) -> Result<Wanted, AuditError> {
    let mut wanted = Wanted::new();
    for config in configs {
        let ends = lanes(config, logs).map(|(name, log, _)| (name, log.end())).collect();
        if wanted.insert(config.key(), ends).is_some() {
            return Err(config.error("two [[alerts]] are alike; give each a `name` of its own"));
        }
    }
    Ok(wanted)
}

/// Sinks that share an origin are numbered, so that their metrics stay apart.
fn distinct_label(config: &AlertConfig, earlier: &[AlertConfig]) -> String {
    let label = config.label();
    match earlier.iter().filter(|other| other.label() == label).count() {
        0 => label,
        twins => format!("{label} #{}", twins + 1),
    }
}
