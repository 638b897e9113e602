//! One run, and the calls that are open to the server in it. The sandbox ends with this process, however that ends.

use std::collections::HashMap;
use std::io::Write as _;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::StreamExt;
use parking_lot::Mutex;
use portcullis_api::SessionId;
use portcullis_sandbox::{RunRecord, SupervisorProcess};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use crate::printable;
use crate::wire::{self, Report, Request};

/// How long a server whose input has ended may take to end, before it is signalled.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The sandbox can write to the run's standard error too.
const MAX_MESSAGES: usize = 64 << 10;
const MAX_TAIL: usize = 4 << 10;
pub(crate) const NONSENSE: &str = "it answered with nonsense";

pub(crate) struct Link {
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<Vec<u8>>,
    ending: watch::Receiver<Option<Ending>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Ending {
    /// Why we ended it, and the last of `run`'s own messages.
    pub(crate) message: String,
    pub(crate) record: Option<Box<RunRecord>>,
}

/// A call's reports. They end if the sandbox does.
pub(crate) struct OpenCall<'l> {
    link: &'l Link,
    number: u64,
    pub(crate) reports: mpsc::Receiver<Report>,
}

#[derive(Default)]
struct Shared {
    calls: Mutex<Calls>,
    closing: CancellationToken,
}

#[derive(Default)]
struct Calls {
    last_number: u64,
    open: HashMap<u64, mpsc::Sender<Report>>,
    reason_to_close: Option<&'static str>,
    has_started: bool,
}

impl Link {
    pub(crate) fn start(id: &SessionId) -> anyhow::Result<Self> {
        let mut supervisor = SupervisorProcess::spawn(Some(id), Stdio::piped)?;
        let child = &mut supervisor.child;
        let input = child.stdin.take().context("there is no pipe")?;
        let output = child.stdout.take().context("there is no pipe")?;
        let errors = child.stderr.take().context("there is no pipe")?;
        let shared = Arc::<Shared>::default();
        #[expect(clippy::disallowed_methods, reason = "only our own caller adds to it")]
        let (requests, unsent) = mpsc::unbounded_channel();
        let (ended, ending) = watch::channel(None);
        let id = id.clone();
        let link = Self { shared: shared.clone(), requests, ending };
        tokio::spawn(async move {
            let serving = async {
                tokio::select! {
                    () = write_requests(unsent, input) => {}
                    () = shared.read_reports(output) => {}
                    () = shared.closing.cancelled() => {}
                }
                shared.close(None);
                if timeout(EXIT_TIMEOUT, supervisor.child.wait()).await.is_err() {
                    supervisor.signal(Signal::TERM);
                }
                let _ = supervisor.wait().await;
            };
            // In this order, the messages of the start are passed on before the first answer.
            let (tail, ()) = tokio::join!(biased; pass_on_messages(errors, &shared), serving);
            let reason = shared.calls.lock().reason_to_close;
            let message = Vec::from_iter(reason.into_iter().chain([tail.trim()])).join("\n");
            let record = portcullis_sandbox::find_run(&id).map(Box::new);
            ended.send_replace(Some(Ending { message: message.trim().to_owned(), record }));
        });
        Ok(link)
    }

    pub(crate) fn open(&self, request: &Request<'_>) -> OpenCall<'_> {
        let (sender, reports) = mpsc::channel(1);
        let mut calls = self.shared.calls.lock();
        calls.last_number += 1;
        let number = calls.last_number;
        if !self.is_closed() {
            calls.open.insert(number, sender);
            let _ = self.requests.send(wire::encode(number, request));
        }
        OpenCall { link: self, number, reports }
    }

    /// What `run` has said until now is no cause of its end.
    pub(crate) fn note_start(&self) {
        self.shared.calls.lock().has_started = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shared.closing.is_cancelled()
    }

    /// Returns once every process has died, the session has ended and the files have gone.
    pub(crate) async fn close(&self, reason: Option<&'static str>) -> Ending {
        self.shared.close(reason);
        let mut ending = self.ending.clone();
        let ending = ending.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        ending.unwrap_or(Ending { message: String::new(), record: None })
    }
}

impl OpenCall<'_> {
    pub(crate) fn interrupt(&self) {
        let _ = self.link.requests.send(wire::encode(self.number, &Request::Interrupt));
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.link.shared.calls.lock().open.remove(&self.number);
    }
}

impl Shared {
    async fn read_reports(&self, output: ChildStdout) {
        let codec = LinesCodec::new_with_max_length(wire::MAX_LINE);
        let mut lines = FramedRead::with_capacity(output, codec, 64 << 10);
        while let Some(line) = lines.next().await {
            let Some((number, report)) = line.ok().as_deref().and_then(wire::decode) else {
                return self.close(Some(NONSENSE));
            };
            let call = self.calls.lock().open.get(&number).cloned();
            match call {
                Some(call) => drop(call.send(report).await),
                None => return self.close(Some(NONSENSE)),
            }
        }
    }

    fn close(&self, reason: Option<&'static str>) {
        let mut calls = self.calls.lock();
        if !self.closing.is_cancelled() {
            calls.reason_to_close = reason;
        }
        calls.open.clear();
        self.closing.cancel();
    }
}

/// If the server has gone, its last reports and the end of its output still have to be read.
async fn write_requests(mut unsent: mpsc::UnboundedReceiver<Vec<u8>>, mut input: ChildStdin) {
    while let Some(line) = unsent.recv().await {
        let _ = input.write_all(&line).await;
    }
}

/// Copies the first of `run`'s messages to our own standard error, and returns the last.
async fn pass_on_messages(mut errors: ChildStderr, shared: &Shared) -> String {
    let mut piece = vec![0; MAX_MESSAGES];
    let mut tail = Vec::new();
    let mut room = MAX_MESSAGES;
    while let Ok(length @ 1..) = errors.read(&mut piece).await {
        let shown = printable(&String::from_utf8_lossy(&piece[..length.min(room)]));
        let _ = std::io::stderr().write_all(shown.as_bytes());
        room = room.saturating_sub(length);
        if shared.calls.lock().has_started {
            tail.extend_from_slice(&piece[..length]);
        }
        tail.drain(..tail.len().saturating_sub(MAX_TAIL));
    }
    printable(&String::from_utf8_lossy(&tail))
}
