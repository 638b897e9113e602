//! Serves one sandbox to an SDK, in lines of JSON on the standard streams. It ends with its input.
//!
//! ```text
//! ← {"id": 0, "done": {"protocol": 1, "session_id": "run_3f9c", "runtime": "gvisor"}}
//! → {"id": 1, "verb": "run_code", "code": "print(1)", "timeout": 30}
//! ← {"id": 1, "stdout": "1\n"}
//! ← {"id": 1, "done": {"error": null, …}}        or {"id": 1, "failed": {"message": "…", "is_missing": false}}
//! ← {"id": 0, "closed": {"input_tokens": 0, …}}
//! ```
//!
//! Calls may overlap. Bytes are in base64.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use parking_lot::Mutex;
use portcullis_api::SessionId;
use portcullis_api::session::{Allow, QuarantineRequest};
use portcullis_sandbox::RuntimeName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::intake::{Backlog, StreamName};
use crate::interpreter::{Caller, Command, Failure, Interpreter, final_spend, timeout_of};

/// An SDK refuses a binary with another.
const PROTOCOL: u32 = 1;

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Verb {
    RunCode { code: String },
    Run { command: Vec<String>, program: String, stdin: String },
    Start { command: Vec<String>, stdin: String },
    PipInstall { arguments: Vec<String> },
    PutFile { path: String, content: String },
    GetFile { path: String },
    ListFiles { path: String },
    Publish { port: String },
    Extend { seconds: u64 },
    Allow { host: String, ttl: Option<u64> },
    Quarantine { reason: Option<String> },
    Spend,
}

/// These have the id of the call that they are about, and no answer.
#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
enum Control {
    Interrupt,
    /// The client has dealt with one piece of a background command's output, so more may come.
    Release {
        stream: StreamName,
        length: usize,
    },
}

#[derive(Serialize)]
struct Reply<T> {
    id: u64,
    #[serde(flatten)]
    content: T,
}

struct Server {
    interpreter: Interpreter,
    /// Unbounded, so that a busy client delays no timeout. Each call's own size is bounded.
    replies: mpsc::UnboundedSender<String>,
    calls: Mutex<HashMap<u64, (CancellationToken, Arc<Backlog>)>>,
}

pub fn serve_sdk(id: Option<SessionId>, runtime: RuntimeName) -> anyhow::Result<()> {
    crate::block_on(async {
        let interpreter = Interpreter::start(id).await?;
        let session_id = interpreter.run.id.clone();
        #[expect(clippy::disallowed_methods, reason = "each call bounds its own replies")]
        let (replies, unsent) = mpsc::unbounded_channel();
        let writing = tokio::spawn(write_replies(unsent));
        let server = Arc::new(Server { interpreter, replies, calls: Mutex::default() });
        let ready = json!({"protocol": PROTOCOL, "session_id": session_id, "runtime": runtime});
        server.reply(0, json!({ "done": ready }));

        let calls = TaskTracker::new();
        let mut lines = BufReader::with_capacity(1 << 20, tokio::io::stdin()).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            // A client that has forked cannot end our input by closing its own end.
            let Ok(request @ Value::Object(_)) = serde_json::from_str(&line) else { break };
            server.begin(request, &calls);
        }
        let ending = server.interpreter.close().await;
        calls.close();
        calls.wait().await;
        server.reply(0, json!({ "closed": final_spend(&ending) }));
        drop(server);
        Ok(writing.await?)
    })
}

impl Server {
    fn begin(self: &Arc<Self>, request: Value, calls: &TaskTracker) {
        let id = request["id"].as_u64().unwrap_or_default();
        if let Ok(control) = Control::deserialize(&request) {
            return self.control(id, control);
        }
        let interrupt = CancellationToken::new();
        let backlog = Arc::<Backlog>::default();
        self.calls.lock().insert(id, (interrupt.clone(), backlog.clone()));
        let server = self.clone();
        calls.spawn(async move {
            let timeout = request["timeout"].as_f64().and_then(timeout_of);
            let on_event = &mut |event| server.reply(id, event);
            let mut caller = Caller { on_event, interrupt, timeout, backlog };
            let answer = match serde_json::from_value(request) {
                Ok(verb) => server.answer(verb, &mut caller).await,
                Err(error) => Err(Failure::Other(format!("a bad argument: {error}"))),
            };
            server.calls.lock().remove(&id);
            let reply = match answer {
                Ok(done) => json!({ "done": done }),
                Err(failure) => {
                    let is_missing = matches!(failure, Failure::NotFound(_));
                    json!({"failed": {"message": failure.to_string(), "is_missing": is_missing}})
                }
            };
            server.reply(id, reply);
        });
    }

    fn control(&self, id: u64, control: Control) {
        let calls = self.calls.lock();
        let Some((interrupt, backlog)) = calls.get(&id) else { return };
        match control {
            Control::Interrupt => interrupt.cancel(),
            Control::Release { stream, length } => backlog.release(stream, length),
        }
    }

    async fn answer(&self, verb: Verb, caller: &mut Caller<'_>) -> Result<Value, Failure> {
        let interpreter = &self.interpreter;
        Ok(match verb {
            Verb::RunCode { code } => json!(interpreter.run_code(&code, caller).await?),
            Verb::Run { command: words, program, stdin } => {
                let command = Command { words, program: decoded(program)?, stdin: decoded(stdin)? };
                json!(interpreter.run(&command, caller).await?)
            }
            Verb::Start { command: words, stdin } => {
                let command = Command { words, stdin: decoded(stdin)?, ..Command::default() };
                json!(interpreter.run_in_background(&command, caller).await?)
            }
            Verb::PipInstall { arguments } => {
                json!(interpreter.pip_install(arguments, caller).await?)
            }
            Verb::PutFile { path, content } => {
                json!(interpreter.put_file(&path, &decoded(content)?).await?)
            }
            Verb::GetFile { path } => {
                BASE64_STANDARD.encode(interpreter.get_file(&path).await?).into()
            }
            Verb::ListFiles { path } => json!(interpreter.list_files(&path).await?),
            Verb::Publish { port } => {
                let publish = port.parse().map_err(anyhow::Error::msg)?;
                json!(interpreter.publish(publish).await?)
            }
            Verb::Extend { seconds } => json!(interpreter.extend(seconds).await?),
            Verb::Allow { host, ttl } => {
                interpreter.check_live().await?;
                json!(interpreter.gate.allow(&Allow { host, ttl }).await?)
            }
            Verb::Quarantine { reason } => {
                interpreter.check_live().await?;
                json!(interpreter.gate.quarantine(&QuarantineRequest { reason }).await?)
            }
            Verb::Spend => json!(interpreter.spend().await?),
        })
    }

    fn reply(&self, id: u64, content: impl Serialize) {
        if let Ok(line) = serde_json::to_string(&Reply { id, content }) {
            let _ = self.replies.send(line + "\n");
        }
    }
}

fn decoded(content: String) -> anyhow::Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(content)?)
}

/// A client that has stopped reading has gone, and its input ends too.
async fn write_replies(mut unsent: mpsc::UnboundedReceiver<String>) {
    let mut stdout = tokio::io::stdout();
    while let Some(reply) = unsent.recv().await {
        let _ = stdout.write_all(reply.as_bytes()).await;
        if unsent.is_empty() {
            let _ = stdout.flush().await;
        }
    }
}
