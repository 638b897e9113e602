//! `portcullis session`.

mod print;

use std::net::IpAddr;
use std::path::PathBuf;

use http::Method;
use portcullis_api::session::{Allow, Extend, NewSession, Quarantine};
use portcullis_api::{Client, ClientError, Principal, SessionId};
use portcullis_policies::Period;
use serde_json::{Value, from_value, json};

use crate::{Answer, ConfigFlag, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The mediator's admin socket [default: the config's]
    #[arg(long, value_name = "PATH", env = "PORTCULLIS_ADMIN_SOCKET", global = true)]
    admin_socket: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a session, and print its sockets and its proxy URL
    Create(Create),
    /// List the live sessions, and the callers that are barred
    List,
    /// Print a session's terms, and what it was lately refused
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
    /// Set how long from now a session lives
    Extend {
        id: SessionId,
        /// Like 600 or 10m
        #[arg(long, value_parser = seconds)]
        ttl: u64,
    },
    /// Cut its connections, revoke its credentials, and refuse it more
    Quarantine {
        #[arg(value_name = "ID|ADDRESS|uid:N")]
        who: Principal,
        /// What the alert says
        #[arg(long)]
        reason: Option<String>,
    },
    /// Lift a quarantine, or free an address whose session has ended
    Release {
        #[arg(value_name = "ID|ADDRESS|uid:N")]
        who: Principal,
    },
    /// End a session, and revoke its credentials
    End { id: SessionId },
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
    /// How long it lives, like 600 or 10m [default: 5m]
    #[arg(long, value_parser = seconds)]
    ttl: Option<u64>,
    /// The IP address that its sandbox connects from
    #[arg(long)]
    address: Option<IpAddr>,
    /// A label for its events and its tokens' claims; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Vec<(String, String)>,
}

pub(crate) fn run(config: &ConfigFlag, args: Args) -> anyhow::Result<Answer> {
    let (socket, flag) = match (args.admin_socket, &config.path) {
        (Some(socket), _) => (socket.clone(), Some(("--admin-socket", socket))),
        (None, path) => (config.load()?.admin_socket(), path.clone().map(|it| ("--config", it))),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = Client::new(socket);
    let call = |method, path: &str, body: Option<Value>| {
        runtime.block_on(client.call::<Value>(method, &format!("/v1/{path}"), body.as_ref()))
    };
    let (method, path, body) = args.action.request();
    let answer = match call(method, &path, body) {
        Ok(answer) => answer,
        Err(ClientError::Refused { status, body }) if status.is_client_error() => {
            if args.json {
                output::json(&body)?;
            }
            output::note(format_args!("refused: {}", body.error_description));
            return Ok(Answer::No);
        }
        Err(error) => return Err(error.into()),
    };
    for warning in answer["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        output::note(format_args!("warning: {warning}"));
    }
    if args.json {
        output::json(&answer)?;
        return Ok(Answer::Yes);
    }
    output::line(match args.action {
        Action::List => {
            print::list(&from_value(answer)?, &from_value(call(Method::GET, "callers", None)?)?)
        }
        Action::Create(_) | Action::Show { .. } => print::session(&from_value(answer)?, flag),
        Action::Quarantine { who: Principal::Peer(_), .. }
        | Action::Release { who: Principal::Peer(_) } => print::caller(&from_value(answer)?),
        Action::Allow { .. } => print::allowed(&from_value(answer)?),
        _ => print::state(&from_value(answer)?),
    })?;
    Ok(Answer::Yes)
}

impl Action {
    fn request(&self) -> (Method, String, Option<Value>) {
        let post = |path, body| (Method::POST, path, Some(body));
        let path_of = |who: &Principal, action| match who {
            Principal::Session(id) => format!("sessions/{id}/{action}"),
            Principal::Peer(peer) => format!("callers/{peer}/{action}"),
        };
        match self {
            Self::Create(new) => post("sessions".to_owned(), json!(new.body())),
            Self::List => (Method::GET, "sessions".to_owned(), None),
            Self::Show { id } => (Method::GET, format!("sessions/{id}"), None),
            Self::Allow { id, host, ttl } => {
                post(format!("sessions/{id}/allow"), json!(Allow { host: host.clone(), ttl: *ttl }))
            }
            Self::Extend { id, ttl } => {
                post(format!("sessions/{id}/extend"), json!(Extend { ttl: *ttl }))
            }
            Self::Quarantine { who, reason } => {
                post(path_of(who, "quarantine"), json!(Quarantine { reason: reason.clone() }))
            }
            Self::Release { who } => post(path_of(who, "release"), json!({})),
            Self::End { id } => (Method::DELETE, format!("sessions/{id}"), None),
        }
    }
}

impl Create {
    fn body(&self) -> NewSession {
        NewSession {
            id: self.id.clone(),
            policy: self.policy.clone(),
            allow: self.allow.clone(),
            ttl: self.ttl,
            address: self.address,
            labels: Some(self.label.iter().cloned().collect()),
        }
    }
}

pub(crate) fn seconds(text: &str) -> Result<u64, String> {
    text.parse().or_else(|_| text.parse().map(|Period(period)| period.as_secs()))
}

pub(crate) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name and a value, like tenant=acme")?;
    Ok((name.to_owned(), value.to_owned()))
}
