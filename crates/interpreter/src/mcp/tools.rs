//! The tools. The comment on an argument is what a model reads of it.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use parking_lot::Mutex;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::text::{MAX_PICTURE, MAX_TEXT, Transcript, clipped};
use crate::intake::{Backlog, Event, picture_type};
use crate::interpreter::{Caller, Command, Exit, Failure, Interpreter, timeout_of};
use crate::wire::FileKind;

const DEFAULT_TIMEOUT: f64 = 60.0;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a command in the background has, to fail or to say that it listens.
const FIRST_OUTPUT: Duration = Duration::from_secs(1);
/// Each may hold its output until it is asked for.
const MAX_BACKGROUND: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCode {
    /// Python
    code: String,
    /// Seconds until it is interrupted. Default: 60
    timeout: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunCommand {
    /// A line for /bin/sh
    command: String,
    /// Seconds until it is killed. Default: 60, and no limit in the background
    timeout: Option<f64>,
    /// Leave it running, as for a server. The answer has its number
    #[serde(default)]
    background: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CheckCommand {
    /// As run_command gave it
    number: usize,
    /// Kill it, and all that it started
    #[serde(default)]
    stop: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PipInstall {
    /// Such as ["pandas", "matplotlib>=3.8"]
    packages: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    path: String,
    /// The byte to start at, for a long text
    #[serde(default)]
    offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    path: String,
    content: String,
    /// Whether the content is in base64
    #[serde(default)]
    base64: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListFiles {
    /// A folder. Default: the work folder
    path: Option<String>,
}

pub(super) struct Tools {
    pub(super) interpreter: Arc<Interpreter>,
    /// By their numbers, less one. An ended command is taken out once that has been told.
    background: Mutex<Vec<Option<Arc<Background>>>>,
}

#[derive(Default)]
struct Background {
    unread: Mutex<Transcript>,
    backlog: Arc<Backlog>,
    exit: Mutex<Option<Result<Exit, Failure>>>,
    stop: CancellationToken,
    ended: CancellationToken,
}

/// Many clients show a model no instructions of the server's, so `run_code` has the rules too.
pub(super) fn list(rules: &str) -> Vec<Tool> {
    let run_code = format!(
        "Run Python in a sandbox, as in a notebook. Variables last between calls. The answer has the output, \
         the last expression's value, and matplotlib's figures as pictures. \
         Native packages load only if pip_install has installed them, or they were there at the start.\n\n{rules}"
    );
    let reads = || ToolAnnotations::new().read_only(true).open_world(false);
    vec![
        tool::<RunCode>("run_code", &run_code),
        tool::<RunCommand>("run_command", "Run a shell command in the sandbox, under the rules that run_code describes. Unless it is in the background, all that it starts ends with it."),
        tool::<CheckCommand>("check_command", "Get the new output of a command in the background, or stop it."),
        tool::<PipInstall>("pip_install", "Install Python packages in the sandbox, from an index that it may reach or from its own files."),
        tool::<ReadFile>("read_file", "Read a text, a PNG or a JPEG in the sandbox. A relative path starts at the work folder.").annotate(reads()),
        tool::<WriteFile>("write_file", "Create or replace a file in the sandbox, and the folders above it."),
        tool::<ListFiles>("list_files", "List a folder in the sandbox, with each file's size in bytes.").annotate(reads()),
    ]
}

fn tool<T: JsonSchema + 'static>(name: &'static str, description: &str) -> Tool {
    Tool::new(name, description.to_owned(), JsonObject::new()).with_input_schema::<T>()
}

impl Tools {
    pub(super) fn new(interpreter: Interpreter) -> Self {
        Self { interpreter: interpreter.into(), background: Mutex::default() }
    }

    /// `None` if there is no such tool.
    pub(super) async fn call(
        &self,
        name: &str,
        arguments: Value,
        interrupt: CancellationToken,
    ) -> Result<Option<CallToolResult>, Failure> {
        Ok(Some(match name {
            "run_code" => self.run_code(parse(arguments)?, interrupt).await?,
            "run_command" => self.run_command(parse(arguments)?, interrupt).await?,
            "check_command" => self.check_command(parse(arguments)?).await?,
            "pip_install" => self.pip_install(parse(arguments)?, interrupt).await?,
            "read_file" => self.read_file(parse(arguments)?).await?,
            "write_file" => self.write_file(parse(arguments)?).await?,
            "list_files" => self.list_files(parse(arguments)?).await?,
            _ => return Ok(None),
        }))
    }

    async fn run_code(
        &self,
        RunCode { code, timeout }: RunCode,
        interrupt: CancellationToken,
    ) -> Result<CallToolResult, Failure> {
        let mut transcript = Transcript::default();
        let timeout = timeout_of(timeout.unwrap_or(DEFAULT_TIMEOUT));
        let on_event = &mut |event| transcript.add(event);
        let mut caller = Caller::new(on_event, interrupt, timeout);
        let evaluation = self.interpreter.run_code(&code, &mut caller).await?;
        if let Some(error) = &evaluation.error {
            transcript.note(clipped(error.traceback.trim_end()));
        }
        if evaluation.state_lost {
            transcript.note("The variables of earlier calls are lost.");
        }
        transcript.note_limits(evaluation.truncated, &evaluation.refused);
        Ok(transcript.into_result(evaluation.error.is_some()))
    }

    async fn run_command(
        &self,
        RunCommand { command, timeout, background }: RunCommand,
        interrupt: CancellationToken,
    ) -> Result<CallToolResult, Failure> {
        let words = vec!["/bin/sh".to_owned(), "-c".to_owned(), command];
        let command = Command { words, ..Command::default() };
        if background {
            return self.start(command, timeout.and_then(timeout_of)).await;
        }
        let mut transcript = Transcript::default();
        let timeout = timeout_of(timeout.unwrap_or(DEFAULT_TIMEOUT));
        let on_event = &mut |event| transcript.add(event);
        let mut caller = Caller::new(on_event, interrupt, timeout);
        let exit = self.interpreter.run(&command, &mut caller).await?;
        Ok(with_exit(transcript, &exit))
    }

    async fn start(
        &self,
        command: Command,
        limit: Option<Duration>,
    ) -> Result<CallToolResult, Failure> {
        let job = Arc::<Background>::default();
        let number = {
            let mut all = self.background.lock();
            if all.iter().flatten().count() >= MAX_BACKGROUND {
                return Err(Failure::Other(format!(
                    "there are {MAX_BACKGROUND} commands in the background; stop one with check_command"
                )));
            }
            all.push(Some(job.clone()));
            all.len()
        };
        let ended = job.ended.clone();
        let interpreter = self.interpreter.clone();
        tokio::spawn(async move {
            let on_event = &mut |event| job.unread.lock().add(event);
            let backlog = job.backlog.clone();
            let mut caller = Caller { backlog, ..Caller::new(on_event, job.stop.clone(), limit) };
            let exit = interpreter.run_in_background(&command, &mut caller).await;
            *job.exit.lock() = Some(exit);
            job.ended.cancel();
        });
        let _ = timeout(FIRST_OUTPUT, ended.cancelled()).await;
        self.check_command(CheckCommand { number, stop: false }).await
    }

    async fn check_command(
        &self,
        CheckCommand { number, stop }: CheckCommand,
    ) -> Result<CallToolResult, Failure> {
        let index = number.wrapping_sub(1);
        let job = self.background.lock().get(index).cloned().flatten();
        let job = job.ok_or_else(|| Failure::Other(format!("no command {number} is running")))?;
        if stop {
            job.stop.cancel();
            job.ended.cancelled().await;
        }
        let refused = self.interpreter.gate.new_refusals().await;
        let mut transcript = std::mem::take(&mut *job.unread.lock());
        transcript.note_limits(job.backlog.clear(), &refused);
        let Some(exit) = job.exit.lock().take() else {
            transcript.note(format!("Command {number} is running."));
            return Ok(transcript.into_result(false));
        };
        self.background.lock()[index] = None;
        let mut result = with_exit(transcript, &Exit { truncated: false, ..exit? });
        if stop {
            result.is_error = Some(false);
        }
        Ok(result)
    }

    async fn pip_install(
        &self,
        PipInstall { packages }: PipInstall,
        interrupt: CancellationToken,
    ) -> Result<CallToolResult, Failure> {
        let on_event = &mut drop;
        let mut caller = Caller::new(on_event, interrupt, Some(INSTALL_TIMEOUT));
        let said = format!("Installed {}.", packages.join(", "));
        self.interpreter.pip_install(packages, &mut caller).await?;
        Ok(text(said))
    }

    async fn read_file(
        &self,
        ReadFile { path, offset }: ReadFile,
    ) -> Result<CallToolResult, Failure> {
        let bytes = self.interpreter.get_file(&path).await?;
        if let Some(media_type) =
            picture_type(&bytes).filter(|_| bytes.len() <= MAX_PICTURE / 4 * 3)
        {
            let picture = ContentBlock::image(BASE64_STANDARD.encode(bytes), media_type);
            return Ok(CallToolResult::success(vec![picture]));
        }
        let Ok(whole) = str::from_utf8(&bytes) else {
            return Err(Failure::Other(format!(
                "its {} bytes are neither UTF-8 nor a small picture; read them with run_code",
                bytes.len()
            )));
        };
        let start = whole.floor_char_boundary(offset);
        let end = whole.floor_char_boundary(start + MAX_TEXT);
        let mut transcript = Transcript::default();
        transcript.add(Event::Stdout(whole[start..end].to_owned()));
        if end < whole.len() {
            transcript.note(format!("It has {} bytes. The next offset is {end}.", whole.len()));
        }
        Ok(transcript.into_result(false))
    }

    async fn write_file(
        &self,
        WriteFile { path, content, base64 }: WriteFile,
    ) -> Result<CallToolResult, Failure> {
        let bytes = match base64 {
            true => BASE64_STANDARD.decode(content.replace(['\r', '\n'], "")),
            false => Ok(content.into_bytes()),
        };
        let bytes =
            bytes.map_err(|why| Failure::Other(format!("the content is not base64: {why}")))?;
        self.interpreter.put_file(&path, &bytes).await?;
        Ok(text(format!("Wrote {} bytes.", bytes.len())))
    }

    async fn list_files(&self, ListFiles { path }: ListFiles) -> Result<CallToolResult, Failure> {
        let entries = self.interpreter.list_files(path.as_deref().unwrap_or(".")).await?;
        let lines = entries.iter().map(|entry| {
            let name = entry.name.0.replace(char::is_control, "?");
            match entry.kind {
                FileKind::Directory => format!("{name}/\n"),
                FileKind::Symlink => format!("{name} (a link)\n"),
                FileKind::File | FileKind::Other => format!("{name} {}\n", entry.size),
            }
        });
        let listing = clipped(&lines.collect::<String>());
        Ok(text(if listing.is_empty() { "It is empty.".to_owned() } else { listing }))
    }
}

/// A bad argument is a result, so that the model can mend it.
fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T, Failure> {
    serde_json::from_value(arguments)
        .map_err(|why| Failure::Other(format!("a bad argument: {why}")))
}

fn text(text: String) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

fn with_exit(mut transcript: Transcript, exit: &Exit) -> CallToolResult {
    if exit.timed_out {
        transcript.note("It was killed at its timeout.");
    } else if exit.exit_status != 0 {
        transcript.note(format!("Exit status {}.", exit.exit_status));
    }
    transcript.note_limits(exit.truncated, &exit.refused);
    transcript.into_result(exit.exit_status != 0)
}
