//! A service's handle on its audit log and alert sinks.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::alerts::{CURSORS_FILE, PreparedSinks, Sinks};
use crate::worker::Worker;
use crate::writer::Recorder;
use crate::{AlertConfig, AuditError, Event, heartbeat, stdout};

const LOCK_FILE: &str = "audit.lock";
/// How long a reader of standard output has to take the last lines.
const CLOSING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct AuditOptions {
    /// `"proxy"` or `"mediator"`: the name of this service's folders.
    pub service: &'static str,
    pub state_dir: PathBuf,
    /// Bytes on disk, for each of the two logs.
    pub budget: u64,
    pub alerts: Vec<AlertConfig>,
    /// Also show events of `medium` and above on standard error.
    pub terminal: bool,
    /// Also print every record on standard output.
    pub stdout: bool,
    /// The time between heartbeats.
    pub heartbeat: Duration,
}

/// Cheap to clone. The sinks and threads stop when the last clone is dropped.
#[derive(Clone)]
pub struct Audit(Arc<Running>);

/// Options whose sinks' files have been read, so that putting them in force cannot fail.
pub struct PreparedAudit {
    options: AuditOptions,
    sinks: PreparedSinks,
}

struct Running {
    recorder: Arc<Recorder>,
    outputs: Mutex<Outputs>,
    _workers: Vec<Worker>,
    _lock: File,
}

/// All that follows the logs.
struct Outputs {
    sinks: Sinks,
    heartbeat_interval: Duration,
    heartbeat: AbortOnDropHandle<()>,
    stdout: Option<AbortOnDropHandle<()>>,
    closing: CancellationToken,
}

impl AuditOptions {
    /// Reads and checks the sinks' files. It sends nothing.
    pub fn prepare(self) -> Result<PreparedAudit, AuditError> {
        Ok(PreparedAudit { sinks: PreparedSinks::new(&self.alerts)?, options: self })
    }

    fn log_folder(&self) -> PathBuf {
        self.state_dir.join("audit").join(self.service)
    }

    fn start_heartbeat(
        &self,
        recorder: &Arc<Recorder>,
        closing: &CancellationToken,
    ) -> AbortOnDropHandle<()> {
        let recorder = Arc::clone(recorder);
        let task = heartbeat::beat(
            self.service,
            self.log_folder(),
            self.heartbeat,
            recorder,
            closing.clone(),
        );
        AbortOnDropHandle::new(tokio::spawn(task))
    }

    fn start_stdout(
        &self,
        recorder: &Recorder,
        closing: &CancellationToken,
    ) -> Option<AbortOnDropHandle<()>> {
        let task = self.stdout.then(|| stdout::copy(recorder, closing.clone()))?;
        Some(AbortOnDropHandle::new(tokio::spawn(task)))
    }
}

impl Audit {
    /// What it keeps in a service's own folder, beside the logs under `audit`.
    pub const STATE_FILES: [&str; 2] = [LOCK_FILE, CURSORS_FILE];

    /// Whether either service has ever run on this state folder.
    pub fn has_been_opened(state_dir: &Path) -> std::io::Result<bool> {
        let exists = |service| state_dir.join(service).join(LOCK_FILE).try_exists();
        Ok(exists("proxy")? || exists("mediator")?)
    }

    /// Asking takes the lock for a moment, so ask only where no service can be starting.
    pub fn is_open(state_dir: &Path, service: &str) -> bool {
        let lock = File::open(state_dir.join(service).join(LOCK_FILE));
        lock.is_ok_and(|lock| lock.try_lock().is_err())
    }

    /// Opens the logs and starts the sinks. Call it inside a tokio runtime.
    pub fn open(options: AuditOptions, registry: &Registry) -> Result<Self, AuditError> {
        let state = options.state_dir.join(options.service);
        let lock = lock(&options, &state)?;
        let recorder = Arc::new(Recorder::open(&options.log_folder(), &options, registry)?);
        let sinks =
            Sinks::start(PreparedSinks::new(&options.alerts)?, &state, &recorder, registry)?;
        let workers = recorder.start(sinks.lanes()).map_err(AuditError::start)?;
        let closing = CancellationToken::new();
        let outputs = Mutex::new(Outputs {
            sinks,
            heartbeat_interval: options.heartbeat,
            heartbeat: options.start_heartbeat(&recorder, &closing),
            stdout: options.start_stdout(&recorder, &closing),
            closing,
        });
        Ok(Self(Arc::new(Running { recorder, outputs, _workers: workers, _lock: lock })))
    }

    /// Puts new options in force. `service` and `state_dir` must be those that it was opened with.
    pub async fn reconfigure(&self, PreparedAudit { options, sinks }: PreparedAudit) {
        let recorder = &self.0.recorder;
        let mut outputs = self.0.outputs.lock().await;
        if outputs.closing.is_cancelled() {
            return;
        }
        recorder.reconfigure(&options);
        outputs.sinks.reconfigure(sinks, recorder).await;
        if outputs.heartbeat_interval != options.heartbeat {
            outputs.heartbeat_interval = options.heartbeat;
            outputs.heartbeat = options.start_heartbeat(recorder, &outputs.closing);
        }
        if outputs.stdout.is_some() != options.stdout {
            outputs.stdout = options.start_stdout(recorder, &outputs.closing);
        }
    }

    /// Records an event, and never waits for a sink or a sync.
    ///
    /// Evidence is in its file when this returns. Traffic follows within 50 ms.
    pub fn record(&self, event: &Event) -> Result<(), AuditError> {
        self.0.recorder.record(event)
    }

    /// Why the logs cannot be written, for as long as that lasts.
    pub fn ready(&self) -> Result<(), String> {
        let recorder = &self.0.recorder;
        recorder.evidence.failure().or_else(|| recorder.traffic.failure()).map_or(Ok(()), Err)
    }

    /// Flushes and syncs, then gives the sinks a second. What they still owe goes at the next start.
    pub async fn close(&self) {
        let recorder = Arc::clone(&self.0.recorder);
        let _ = tokio::task::spawn_blocking(move || recorder.settle()).await;
        let mut outputs = self.0.outputs.lock().await;
        let Outputs { sinks, heartbeat, stdout, closing, .. } = &mut *outputs;
        closing.cancel();
        let finished = async {
            for task in stdout.iter_mut().chain([heartbeat]).filter(|task| !task.is_finished()) {
                let _ = task.await;
            }
        };
        let _ = tokio::join!(sinks.close(), tokio::time::timeout(CLOSING_TIME, finished));
    }
}

/// Two writers would tear each other's lines and cursors. The kernel frees the lock when we die.
fn lock(options: &AuditOptions, state: &Path) -> Result<File, AuditError> {
    fs::create_dir_all(&options.state_dir)
        .map_err(AuditError::file("create", &options.state_dir))?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(state);
    created.map_err(AuditError::file("create", state))?;
    let path = state.join(LOCK_FILE);
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
    let file = file.map_err(AuditError::file("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(AuditError::InUse { service: options.service, path: options.state_dir.clone() })
        }
        Err(TryLockError::Error(cause)) => Err(AuditError::file("lock", &path)(cause)),
    }
}
