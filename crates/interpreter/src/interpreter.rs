//! What a client can do with a live sandbox.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use portcullis_api::{ClientError, SessionId};
use portcullis_sandbox::{Publish, RunRecord, TIMED_OUT};
use serde::Serialize;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::gate::{Gate, Refusal, Spend};
use crate::intake::{Backlog, Event, Intake, MAX_FILE, Taken};
use crate::link::{Ending, Link, NONSENSE};
use crate::printable;
use crate::wire::{CodeError, FileEntry, MAX_PIECE, Report, Request};

/// An engine may have to pull its image first.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const FILE_TIMEOUT: Duration = Duration::from_secs(30);
/// What a call may take once it is interrupted, before the whole sandbox is ended.
const GRACE_PERIOD: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 10_000;
const MAX_MESSAGE: usize = 2000;
const KILLED: u8 = 137;

pub(crate) struct Interpreter {
    pub(crate) run: RunRecord,
    pub(crate) gate: Gate,
    link: Link,
    /// Code and commands in the foreground take turns, so that a refusal belongs to one of them.
    turn: Mutex<()>,
    inputs: AtomicU64,
}

/// The client's side of a call.
pub(crate) struct Caller<'c> {
    pub(crate) on_event: &'c mut (dyn FnMut(Event) + Send),
    pub(crate) interrupt: CancellationToken,
    pub(crate) timeout: Option<Duration>,
    pub(crate) backlog: Arc<Backlog>,
}

#[derive(Default)]
pub(crate) struct Command {
    pub(crate) words: Vec<String>,
    pub(crate) program: Vec<u8>,
    pub(crate) stdin: Vec<u8>,
}

#[derive(Serialize)]
pub(crate) struct Exit {
    pub(crate) exit_status: u8,
    pub(crate) timed_out: bool,
    pub(crate) truncated: bool,
    pub(crate) refused: Vec<Refusal>,
}

#[derive(Serialize)]
pub(crate) struct Evaluation {
    pub(crate) error: Option<CodeError>,
    pub(crate) timed_out: bool,
    pub(crate) truncated: bool,
    /// The variables of earlier calls have gone.
    pub(crate) state_lost: bool,
    pub(crate) refused: Vec<Refusal>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// A file or a program.
    #[error("{0}")]
    NotFound(String),
    #[error("the sandbox has ended{}{}", if .0.message.is_empty() { "" } else { ": " }, .0.message)]
    Ended(Ending),
    #[error("{0}")]
    Other(String),
}

struct Answer {
    last: Report,
    intake: Intake,
    timed_out: bool,
}

impl Interpreter {
    /// Starts the run that this process's own arguments describe. `run` says itself why it fails.
    pub(crate) async fn start(id: Option<SessionId>) -> anyhow::Result<Self> {
        let id = id.map_or_else(portcullis_sandbox::new_run_id, Ok)?;
        let link = Link::start(&id)?;
        let started = async {
            ask(&link, &Request::Hello, START_TIMEOUT).await?;
            let run = portcullis_sandbox::find_run(&id);
            let run = run.ok_or_else(|| Failure::Other("the run has no record".into()))?;
            Ok::<_, Failure>((Gate::of(&run).await?, run))
        };
        match started.await {
            Ok((gate, run)) => {
                link.note_start();
                Ok(Self { run, gate, link, turn: Mutex::default(), inputs: AtomicU64::default() })
            }
            Err(Failure::Ended(_)) => anyhow::bail!("the interpreter did not start"),
            Err(failure) => {
                link.close(None).await;
                Err(failure.into())
            }
        }
    }

    pub(crate) async fn run_code(
        &self,
        code: &str,
        caller: &mut Caller<'_>,
    ) -> Result<Evaluation, Failure> {
        let _turn = self.wait_for_turn(&caller.interrupt).await?;
        let Answer { last, intake, timed_out } =
            exchange(&self.link, &Request::Evaluate { code }, caller).await?;
        let has_died = matches!(last, Report::Exited(_));
        let (mut error, truncated, state_lost) = match last {
            Report::Evaluated { error, truncated, state_lost } => (error, truncated, state_lost),
            Report::Exited(status) => (Some(death(status)), false, true),
            _ => return Err(self.nonsense().await),
        };
        if timed_out {
            let seconds = caller.timeout.unwrap_or_default().as_secs_f64();
            let fate = if has_died { "had to be killed" } else { "was interrupted" };
            let value = format!("the code {fate} after its timeout of {seconds} s");
            let place = error.filter(|_| !has_died).map(|it| it.traceback).unwrap_or_default();
            let place = place.strip_suffix("KeyboardInterrupt\n").unwrap_or(&place);
            let traceback = format!("{place}TimeoutError: {value}\n");
            error = Some(CodeError { name: "TimeoutError".into(), value, traceback });
        }
        let truncated = truncated || intake.truncated;
        let refused = self.gate.new_refusals().await;
        Ok(Evaluation { error, timed_out, truncated, state_lost, refused })
    }

    pub(crate) async fn run(
        &self,
        command: &Command,
        caller: &mut Caller<'_>,
    ) -> Result<Exit, Failure> {
        let _turn = self.wait_for_turn(&caller.interrupt).await?;
        let was_live = !self.link.is_closed();
        match self.run_in_background(command, caller).await {
            Ok(exit) => Ok(Exit { refused: self.gate.new_refusals().await, ..exit }),
            Err(Failure::Ended(ending)) if was_live => self.exit_at_limit(ending, caller),
            Err(failure) => Err(failure),
        }
    }

    /// It waits for no turn, and what it is refused shows in the next call that does.
    pub(crate) async fn run_in_background(
        &self,
        Command { words, program, stdin }: &Command,
        caller: &mut Caller<'_>,
    ) -> Result<Exit, Failure> {
        if words.is_empty() {
            return Err(Failure::Other("the command is empty".into()));
        }
        let program = self.send_input(program).await?;
        let stdin = self.send_input(stdin).await?;
        let request = Request::Run { command: words, program, stdin };
        let Answer { last, intake, timed_out } = exchange(&self.link, &request, caller).await?;
        let Report::Exited(status) = last else { return Err(self.nonsense().await) };
        let exit_status = if timed_out { TIMED_OUT } else { status };
        Ok(Exit { exit_status, timed_out, truncated: intake.truncated, refused: Vec::new() })
    }

    /// A failure says what pip said last, and what the gate refused.
    pub(crate) async fn pip_install(
        &self,
        arguments: Vec<String>,
        caller: &mut Caller<'_>,
    ) -> Result<Exit, Failure> {
        let words = ["pip", "install"].map(String::from).into_iter().chain(arguments).collect();
        let mut said = String::new();
        let on_event = &mut |event| {
            if let Event::Stderr(text) = &event {
                said += text;
                said.drain(..said.ceil_char_boundary(said.len().saturating_sub(MAX_MESSAGE)));
            }
            (caller.on_event)(event);
        };
        let mut own = Caller::new(on_event, caller.interrupt.clone(), caller.timeout);
        let exit = self.run(&Command { words, ..Command::default() }, &mut own).await?;
        let mut message = match exit.exit_status {
            0 => return Ok(exit),
            TIMED_OUT => "pip install timed out".to_owned(),
            KILLED => "pip install was killed, as at the memory limit".to_owned(),
            status => format!("pip install ended with status {status}"),
        };
        if let Some(Refusal { what, reason, .. }) = exit.refused.first() {
            message += &format!(
                ", and the gate refused {what} ({reason}); the option `registries` allows this host's own package indexes"
            );
        }
        Err(Failure::Other(printable(format!("{message}\n{said}").trim())))
    }

    pub(crate) async fn put_file(&self, path: &str, content: &[u8]) -> Result<(), Failure> {
        if content.len() > MAX_FILE {
            return Err(Failure::Other(format!("a file can have at most {} MiB", MAX_FILE >> 20)));
        }
        for start in (0..content.len().max(1)).step_by(MAX_PIECE) {
            let piece = &content[start..content.len().min(start + MAX_PIECE)];
            let content = &BASE64_STANDARD.encode(piece);
            ask(&self.link, &Request::Put { path, content, appends: start > 0 }, FILE_TIMEOUT)
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn get_file(&self, path: &str) -> Result<Vec<u8>, Failure> {
        Ok(ask(&self.link, &Request::Get { path }, FILE_TIMEOUT).await?.intake.file)
    }

    pub(crate) async fn list_files(&self, path: &str) -> Result<Vec<FileEntry>, Failure> {
        match ask(&self.link, &Request::List { path }, FILE_TIMEOUT).await?.last {
            Report::Listed(entries) if entries.len() <= MAX_ENTRIES => Ok(entries),
            _ => Err(self.nonsense().await),
        }
    }

    pub(crate) async fn publish(&self, publish: Publish) -> Result<SocketAddr, Failure> {
        self.check_live().await?;
        Ok(portcullis_sandbox::publish(&self.run, publish).await?)
    }

    pub(crate) async fn extend(&self, seconds: u64) -> Result<(), Failure> {
        self.check_live().await?;
        Ok(portcullis_sandbox::extend(&self.run, seconds).await?)
    }

    pub(crate) async fn spend(&self) -> Result<Spend, Failure> {
        if self.has_ended() {
            Ok(final_spend(&self.close().await))
        } else {
            self.gate.spend().await
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.link.is_closed()
    }

    pub(crate) async fn check_live(&self) -> Result<(), Failure> {
        if self.has_ended() { Err(Failure::Ended(self.close().await)) } else { Ok(()) }
    }

    pub(crate) async fn close(&self) -> Ending {
        self.link.close(None).await
    }

    /// Gives its name. An input that got no piece is empty.
    async fn send_input(&self, bytes: &[u8]) -> Result<u64, Failure> {
        let name = self.inputs.fetch_add(1, Relaxed);
        for piece in bytes.chunks(MAX_PIECE) {
            let content = &BASE64_STANDARD.encode(piece);
            ask(&self.link, &Request::Input { name, content }, FILE_TIMEOUT).await?;
        }
        Ok(name)
    }

    async fn wait_for_turn(
        &self,
        interrupt: &CancellationToken,
    ) -> Result<MutexGuard<'_, ()>, Failure> {
        let turn = interrupt.run_until_cancelled(self.turn.lock()).await;
        turn.ok_or_else(|| Failure::Other("the call was cancelled before it began".into()))
    }

    /// If a limit took the whole sandbox with it, that is the command's result.
    fn exit_at_limit(&self, ending: Ending, caller: &mut Caller<'_>) -> Result<Exit, Failure> {
        let Some(run) = ending.record.as_ref().filter(|run| !run.limits_hit.is_empty()) else {
            return Err(Failure::Ended(ending));
        };
        (caller.on_event)(Event::Stderr(ending.message.clone()));
        let summary = run.summary.clone().unwrap_or_default();
        Ok(Exit {
            exit_status: run.exit_status.filter(|&status| status != 0).unwrap_or(KILLED),
            timed_out: run.limits_hit.iter().any(|limit| limit == "timeout"),
            truncated: false,
            refused: self.gate.untold(&summary.traffic, &summary.refused_credentials),
        })
    }

    async fn nonsense(&self) -> Failure {
        Failure::Ended(self.link.close(Some(NONSENSE)).await)
    }
}

impl<'c> Caller<'c> {
    pub(crate) fn new(
        on_event: &'c mut (dyn FnMut(Event) + Send),
        interrupt: CancellationToken,
        timeout: Option<Duration>,
    ) -> Self {
        Self { on_event, interrupt, timeout, backlog: Arc::default() }
    }
}

pub(crate) fn final_spend(ending: &Ending) -> Spend {
    let summary = ending.record.as_ref().and_then(|run| run.summary.as_ref());
    summary.map(|summary| Spend::of(&summary.traffic)).unwrap_or_default()
}

/// A client's number of seconds. One that is too large is no limit.
pub(crate) fn timeout_of(seconds: f64) -> Option<Duration> {
    (seconds < 1e9).then(|| Duration::from_secs_f64(seconds.max(0.0)))
}

/// For a request that has no events.
async fn ask(link: &Link, request: &Request<'_>, timeout: Duration) -> Result<Answer, Failure> {
    let interrupt = CancellationToken::new();
    exchange(link, request, &mut Caller::new(&mut drop, interrupt, Some(timeout))).await
}

async fn exchange(
    link: &Link,
    request: &Request<'_>,
    caller: &mut Caller<'_>,
) -> Result<Answer, Failure> {
    let mut call = link.open(request);
    let mut intake = Intake::new(caller.backlog.clone());
    let mut deadline = caller.timeout.map(|timeout| Instant::now() + timeout);
    let mut is_interrupted = false;
    let mut timed_out = false;
    let reason_to_close = loop {
        tokio::select! {
            report = call.reports.recv() => {
                let Some(report) = report else { break None };
                match intake.take(report) {
                    Some(Taken::Nothing) => {}
                    Some(Taken::Event(event)) => (caller.on_event)(event),
                    Some(Taken::Last(Report::Failed { message, is_missing })) => {
                        let message = printable(&message[..message.floor_char_boundary(MAX_MESSAGE)]);
                        let kind = if is_missing { Failure::NotFound } else { Failure::Other };
                        return Err(kind(message));
                    }
                    Some(Taken::Last(last)) => return Ok(Answer { last, intake, timed_out }),
                    None => break Some(NONSENSE),
                }
                continue;
            }
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if is_interrupted {
                    break Some("it stopped answering");
                }
                timed_out = true;
            }
            () = caller.interrupt.cancelled(), if !is_interrupted => {}
        }
        call.interrupt();
        is_interrupted = true;
        deadline = Some(Instant::now() + GRACE_PERIOD);
    };
    Err(Failure::Ended(link.close(reason_to_close).await))
}

fn death(status: u8) -> CodeError {
    let cause = match status {
        KILLED => "was killed, as at the memory limit".to_owned(),
        status => format!("ended with status {status}"),
    };
    let value = format!("the interpreter {cause}; its variables are lost, and its files are not");
    let name = "InterpreterDied".to_owned();
    CodeError { traceback: format!("{name}: {value}\n"), name, value }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(format!("{error:#}"))
    }
}
