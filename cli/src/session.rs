//! `portcullis session`.

mod fleet;
mod print;
mod print_run;
mod runs;

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use http::Method;
use portcullis_api::session::{Allow, LabelRequest, NewSession, QuarantineRequest};
use portcullis_api::{Client, ClientError, ErrorBody, ErrorCode, Principal, SessionId};
use portcullis_events::Audit;
use portcullis_files::Period;
use portcullis_sandbox::{RunRecord, RunState};
use serde_json::{Value, from_value, json};

use crate::gate::RemoteFlags;
use crate::{ConfigFlag, Exit, output};
pub(crate) use runs::Runs;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The mediator's admin socket [default: the run's, or the config's]
    #[arg(long, value_name = "PATH", env = "PORTCULLIS_ADMIN_SOCKET", global = true)]
    admin_socket: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a session, and print its sockets and its proxy URL
    Create(Create),
    /// List the live sessions, the blocked callers and labels, and your runs
    List {
        /// Only the sessions with this label; repeat it for more
        #[arg(long, value_name = "K=V", value_parser = label)]
        label: Vec<(String, String)>,
    },
    /// Print a session's settings and recent denials, or the record of a past run
    Show { id: SessionId },
    /// Let a session reach one more host
    Allow {
        id: SessionId,
        /// Like api.example.com, *.example.com or example.com:8443
        host: String,
        /// For how long, like 600 or 10m [default: until the session ends]
        #[arg(long, value_parser = seconds)]
        ttl: Option<u64>,
    },
    /// Set the time that a session or a run has left
    Extend {
        id: SessionId,
        /// The new lifetime, like 600 or 10m
        #[arg(long, value_parser = seconds)]
        ttl: u64,
    },
    /// Close a caller's connections, revoke its credentials, and deny its further requests
    Quarantine {
        #[command(flatten)]
        whom: Whom,
        /// The reason to give in the alert
        #[arg(long)]
        reason: Option<String>,
    },
    /// Lift a quarantine, or free an address whose session has ended
    Release(Whom),
    /// End a session, and revoke its credentials
    End { id: SessionId },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Whom {
    #[arg(value_name = "ID|ADDRESS|uid:N")]
    who: Option<Principal>,
    /// Every session with this label, and any that is asked for later
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Option<(String, String)>,
}

#[derive(clap::Args)]
struct Create {
    /// An id that has never been used [default: a random one]
    #[arg(long)]
    id: Option<SessionId>,
    /// A name under [policies] in the config [default: the default policy]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// A host to allow; repeat it for more. With no --policy, these are all that it may reach
    #[arg(long, value_name = "HOST")]
    allow: Option<Vec<String>>,
    /// The session's lifetime, like 600 or 10m [default: 5m]
    #[arg(long, value_parser = seconds)]
    ttl: Option<u64>,
    /// The tokens that it may spend on the model APIs that the gate reads, like 500k or 2M
    #[arg(long, value_name = "TOKENS", value_parser = tokens, value_hint = clap::ValueHint::Other)]
    budget: Option<NonZeroU64>,
    /// The IP address that its sandbox connects from
    #[arg(long)]
    address: Option<IpAddr>,
    /// A label for its events and its tokens' claims; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Vec<(String, String)>,
}

/// Where to look for sessions.
struct Discovery {
    socket: PathBuf,
    runs: Runs,
    /// The flag that led there, with its value, for the commands that we suggest.
    flag: Option<(&'static str, PathBuf)>,
}

pub(crate) fn run(config: &ConfigFlag, args: Args) -> anyhow::Result<Exit> {
    let remote = args.remote.gates()?;
    if !remote.is_empty() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        return runtime.block_on(fleet::run(remote, &args));
    }
    let Discovery { socket, runs, flag } = discover(config, &args)?;
    if matches!(&args.action, Action::List { label } if label.is_empty()) {
        return list(config, &socket, &runs, args.json);
    }
    let id = args.action.session();
    if let Action::Extend { id, ttl } = &args.action
        && let Some(run) = runs.latest(id).filter(|run| run.state == RunState::Running)
    {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(portcullis_sandbox::extend(run, *ttl))?;
        if !args.json {
            output::line(format_args!("the run {id} now has {} left", Period::seconds(*ttl)))?;
            return Ok(Exit::Yes);
        }
        if run.gate.is_none() {
            output::json(run)?;
            return Ok(Exit::Yes);
        }
    }
    if let Action::Allow { id, host, .. } = &args.action
        && runs.latest(id).is_some_and(|run| run.state == RunState::Running)
        && portcullis_sandbox::is_of_this_host(host)
    {
        anyhow::bail!(
            "inside a run, {host} is the sandbox's own; start the run again with --allow {host}"
        );
    }
    let socket = id.and_then(|id| runs.admin_socket_of(id)).unwrap_or(socket);
    let (method, path, body) = args.action.request();
    let mut answer = match (call(&socket, method, &path, body)?, id.and_then(|id| runs.latest(id)))
    {
        (Ok(answer), _) => answer,
        (Err(error), Some(run)) if has_no_session(run, &error) => return from_record(run, &args),
        (Err(ClientError::Refused { status, body }), _) if status.is_client_error() => {
            return refused(&body, args.json);
        }
        (Err(error), _) => return Err(error.into()),
    };
    for warning in answer["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        output::note(format_args!("warning: {warning}"));
    }
    if args.json {
        output::json(&answer)?;
        return Ok(Exit::Yes);
    }
    runs.correct_expiry(&mut answer);
    output::line(args.action.text(answer, flag)?)?;
    Ok(Exit::Yes)
}

fn discover(config: &ConfigFlag, args: &Args) -> anyhow::Result<Discovery> {
    if let Some(socket) = &args.admin_socket {
        let flag = Some(("--admin-socket", socket.clone()));
        return Ok(Discovery { socket: socket.clone(), runs: Runs::default(), flag });
    }
    let loaded = config.load()?;
    let flag = config.path.clone().map(|file| ("--config", file));
    Ok(Discovery { socket: loaded.fixed.admin_socket(), runs: Runs::find(&loaded), flag })
}

fn list(config: &ConfigFlag, socket: &Path, runs: &Runs, as_json: bool) -> anyhow::Result<Exit> {
    // Runs on private services need no gate. But a gate that has run from this config has to answer.
    let needs_gate = || {
        let was_started = Audit::has_been_opened(&config.load()?.fixed.state_dir)?;
        anyhow::Ok(runs.0.is_empty() || config.path.is_some() && was_started)
    };
    let (mut sessions, mut blocked) = match call(socket, Method::GET, "sessions", None)? {
        Ok(mut answer) => {
            let mut blocked = call(socket, Method::GET, "callers", None)??;
            blocked["labels"] = call(socket, Method::GET, "labels", None)??["labels"].take();
            (from_value::<Vec<Value>>(answer["sessions"].take())?, blocked)
        }
        Err(error) if needs_gate()? => return Err(error.into()),
        Err(_) => (Vec::new(), json!({})),
    };
    for (id, socket) in runs.live() {
        if !sessions.iter().any(|session| session["id"] == id.as_str()) {
            sessions.extend(call(&socket, Method::GET, &format!("sessions/{id}"), None)?.ok());
        }
    }
    if !as_json {
        sessions.iter_mut().for_each(|it| runs.correct_expiry(it));
    }
    let mut answer = json!({ "sessions": sessions });
    if as_json {
        if !runs.0.is_empty() {
            answer["runs"] = json!(runs.0);
        }
        output::json(&answer)?;
        return Ok(Exit::Yes);
    }
    blocked["sessions"] = answer["sessions"].take();
    output::line(print::list(&from_value(blocked)?))?;
    if !runs.0.is_empty() {
        output::line(format_args!("\n{}", print_run::list(&runs.0)))?;
    }
    Ok(Exit::Yes)
}

fn call(
    socket: &Path,
    method: Method,
    path: &str,
    body: Option<Value>,
) -> std::io::Result<Result<Value, ClientError>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(Client::new(socket).call(method, &format!("/v1/{path}"), body.as_ref())))
}

/// A live run whose gate does not answer may still have a session.
fn has_no_session(run: &RunRecord, error: &ClientError) -> bool {
    match error {
        ClientError::Refused { body, .. } => body.error == ErrorCode::NotFound,
        ClientError::NoAnswer { .. } => run.state != RunState::Running || run.gate.is_none(),
    }
}

fn from_record(run: &RunRecord, args: &Args) -> anyhow::Result<Exit> {
    match (&args.action, args.json) {
        (Action::Show { .. }, true) => output::json(run)?,
        (Action::Show { .. }, false) => output::line(print_run::run(run))?,
        _ => {
            let why =
                if run.gate.is_some() { "its session has ended" } else { "it has no network" };
            let error_description = format!("there is no session of the run {}: {why}", run.id);
            return refused(
                &ErrorBody { error: ErrorCode::NotFound, error_description },
                args.json,
            );
        }
    }
    Ok(Exit::Yes)
}

fn refused(body: &ErrorBody, as_json: bool) -> anyhow::Result<Exit> {
    if as_json {
        output::json(body)?;
    }
    output::note(format_args!("refused: {}", body.error_description));
    Ok(Exit::No)
}

impl Action {
    /// The existing session that it is about.
    fn session(&self) -> Option<&SessionId> {
        match self {
            Self::Create(_) | Self::List { .. } => None,
            Self::Quarantine { whom, .. } | Self::Release(whom) => whom.who.as_ref()?.session(),
            Self::Show { id }
            | Self::Allow { id, .. }
            | Self::Extend { id, .. }
            | Self::End { id } => Some(id),
        }
    }

    fn request(&self) -> (Method, String, Option<Value>) {
        let post = |path, body| (Method::POST, path, Some(body));
        let act_on = |whom: &Whom, action, body: Value| match &whom.who {
            Some(Principal::Session(id)) => post(format!("sessions/{id}/{action}"), body),
            Some(Principal::Peer(peer)) => post(format!("callers/{peer}/{action}"), body),
            None => {
                let label =
                    whom.label.iter().map(|(name, value)| format!("{name}={value}")).collect();
                let reason = body["reason"].as_str().map(str::to_owned);
                post(format!("labels/{action}"), json!(LabelRequest { label, reason }))
            }
        };
        match self {
            Self::Create(new) => post("sessions".to_owned(), json!(new.body())),
            Self::List { label } => {
                let pairs = label.iter().map(|(name, value)| ("label", format!("{name}={value}")));
                let query = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(pairs)
                    .finish();
                (Method::GET, format!("sessions?{query}"), None)
            }
            Self::Show { id } => (Method::GET, format!("sessions/{id}"), None),
            Self::Allow { id, host, ttl } => {
                post(format!("sessions/{id}/allow"), json!(Allow { host: host.clone(), ttl: *ttl }))
            }
            Self::Extend { id, ttl } => {
                post(format!("sessions/{id}/extend"), json!({ "ttl": ttl }))
            }
            Self::Quarantine { whom, reason } => {
                act_on(whom, "quarantine", json!(QuarantineRequest { reason: reason.clone() }))
            }
            Self::Release(whom) => act_on(whom, "release", json!({})),
            Self::End { id } => (Method::DELETE, format!("sessions/{id}"), None),
        }
    }

    /// Its answer, for a person. `flag` is as for [`print::session`].
    fn text(&self, answer: Value, flag: Option<(&str, PathBuf)>) -> serde_json::Result<String> {
        Ok(match self {
            Self::Create(_) | Self::Show { .. } => print::session(&from_value(answer)?, flag),
            Self::List { .. } => print::list(&from_value(answer)?),
            Self::Allow { .. } => print::allowed(&from_value(answer)?),
            Self::Quarantine { whom, .. } | Self::Release(whom) => match whom.who {
                Some(Principal::Session(_)) => print::state(&from_value(answer)?),
                Some(Principal::Peer(_)) => print::caller(&from_value(answer)?),
                None => print::label(&from_value(answer)?),
            },
            Self::Extend { .. } | Self::End { .. } => print::state(&from_value(answer)?),
        })
    }
}

impl Create {
    fn body(&self) -> NewSession {
        NewSession {
            id: self.id.clone(),
            policy: self.policy.clone(),
            allow: self.allow.clone(),
            ttl: self.ttl,
            budget: self.budget,
            address: self.address,
            labels: Some(self.label.iter().cloned().collect()),
            ..NewSession::default()
        }
    }
}

pub(crate) fn seconds(text: &str) -> Result<u64, String> {
    text.parse().or_else(|_| text.parse().map(|Period(period)| period.as_secs()))
}

pub(crate) fn tokens(text: &str) -> Result<NonZeroU64, &'static str> {
    const HOW: &str = "write a number of tokens above 0, like 50000, 500k or 1.5M";
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let count = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(number), _) => number.parse::<f64>().map(|it| it * 1e3).ok(),
        (_, Some(number)) => number.parse::<f64>().map(|it| it * 1e6).ok(),
        _ => text.replace(',', "").parse::<u64>().map(|it| it as f64).ok(),
    };
    count.filter(|it| it.is_finite()).and_then(|it| NonZeroU64::new(it.round() as u64)).ok_or(HOW)
}

pub(crate) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name and a value, like tenant=acme")?;
    Ok((name.to_owned(), value.to_owned()))
}
