//! What passes between the proxy and the mediator. The proxy can follow, report, ask and reply, and nothing
//! here creates or widens a session.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;

use jiff::Timestamp;
use portcullis_policies::{HostPattern, Reason};
use portcullis_scan::Fingerprint;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

use crate::approval::{Approval, Lasting, SessionActivity};
use crate::session::{KeyHeader, OwnPolicy};
use crate::summary::Traffic;
use crate::{Peer, Principal, SessionId};

/// `POST` a [`Follow`] for an [`Update`]. A connection's first call gets the whole state at once.
/// Each later call confirms that the last update is in force, and waits up to 5 s for the next.
pub const FOLLOW: &str = "/link/v1/follow";
/// `POST` a [`Report`] for `{}`, which comes once the proxy has confirmed the report's quarantines.
pub const REPORT: &str = "/link/v1/report";
/// `POST` an [`Inject`] for an [`Injected`].
pub const INJECT: &str = "/link/v1/inject";
/// `POST` a [`Sign`] for a [`Signature`].
pub const SIGN: &str = "/link/v1/sign";
/// `POST` the [`Reply`] to the last [`Query`], or an empty one, and wait up to 5 s for the next.
pub const QUERIES: &str = "/link/v1/queries";
/// A sandbox's own routes lie under this, for the caller that the two headers name.
pub const SANDBOX: &str = "/link/v1/sandbox";
pub const PEER_HEADER: &str = "portcullis-peer";
/// Left out for a caller with no session.
pub const SESSION_HEADER: &str = "portcullis-session";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow {
    /// Where a session's password is used, such as `http://127.0.0.1:8888`.
    pub proxy_url: Option<String>,
    /// The CA for TLS interception, as PEM, once the proxy has loaded it for a session.
    pub ca_certificate: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    /// Whoever is not listed is [`Entry::Clear`].
    pub whole: bool,
    pub entries: Vec<(Principal, Entry)>,
    /// Of the config's secret files, for the scan.
    #[serde(default)]
    pub fingerprints: Vec<Fingerprint>,
}

/// What the mediator holds about a principal. The proxy stores its copy in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    /// A session that has not ended.
    Session(Box<Terms>),
    /// A peer in quarantine.
    Quarantined,
    /// An address whose session has ended. It does not fall back to the default policy.
    Vacated,
    /// A session that has ended, or a peer that is not blocked.
    Clear,
}

/// All that either service needs to enforce a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub base: Base,
    pub allow: Vec<Allowance>,
    #[serde(default)]
    pub presets: Vec<String>,
    /// The credentials whose secrets its creator supplies. Only their names are here.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Where they go in a request, for those that no preset places.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub key_headers: BTreeMap<String, KeyHeader>,
    /// `[[allow]]`s and `[[deny]]`s that it adds to its base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<OwnPolicy>,
    /// As `mode = "ask"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    /// Tokens, for all model APIs together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<NonZeroU64>,
    /// Of those secrets, and of the ones that its sandbox has masked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fingerprints: Vec<Fingerprint>,
    /// Whether plain presets are intercepted, and lend their keys.
    #[serde(default)]
    pub intercept_presets: bool,
    /// Whether the proxy sends a [`Tally`] at its end.
    #[serde(default)]
    pub summary: bool,
    pub expires_at: Timestamp,
    pub quarantined: bool,
    pub address: Option<IpAddr>,
    /// The local users who have come as this session over TCP. Its quarantine covers them too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub users: BTreeSet<u32>,
    /// Standard base64 of the SHA-256 of its proxy password. The user name is the session's id.
    pub password_sha256: String,
    pub labels: BTreeMap<String, String>,
    /// The proxy listens here. The mediator has made the folder.
    pub proxy_socket: PathBuf,
}

/// The policy that a session's allowances add to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    Default,
    Named(String),
    /// The default policy's denies, guards and `[quarantine]`, with none of its hosts or grants.
    DeniesOnly,
    Own(OwnPolicy),
}

/// A host that one session may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub host: HostPattern,
    /// `None` for 80 and 443.
    pub port: Option<u16>,
    /// `None` for as long as the session lives.
    pub until: Option<Timestamp>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub denials: Vec<Denials>,
    pub quarantines: Vec<Quarantine>,
    #[serde(default)]
    pub tallies: Vec<Tally>,
    /// Additions to sessions' [`Terms::users`].
    #[serde(default)]
    pub users: Vec<(SessionId, u32)>,
}

/// The traffic of a session that has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Tally {
    pub session: SessionId,
    /// When this proxy started, and so began to count.
    pub since: Timestamp,
    pub traffic: Traffic,
}

/// What the proxy has refused one principal since its last report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Denials {
    pub principal: Principal,
    /// How many count toward `after_denials`.
    pub strikes: u32,
    /// At most 32.
    pub refused: Vec<Refused>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub host: String,
    pub port: Option<u16>,
    pub reason: Reason,
    pub count: u64,
}

/// A quarantine that the proxy has begun by itself, and enforces until the mediator has taken it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quarantine {
    pub principal: Principal,
    /// `None` if the proxy's record of the quarantine was damaged.
    pub caller: Option<Peer>,
    pub reason: Reason,
    pub why: String,
    /// The mediator was unreachable, so the proxy has raised the critical alert itself.
    pub alerted: bool,
}

/// What an operator wants of the proxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Approvals,
    Activity,
    /// The activity of one session, with its whole lists.
    Summary(SessionId),
    Decide {
        id: String,
        is_approved: bool,
        lasting: Lasting,
        actor: Option<String>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// Those that wait, or the one that has been decided.
    pub approvals: Vec<Approval>,
    pub sessions: Vec<SessionActivity>,
}

/// A request whose rule, by the proxy's copy of the policy, injects this credential.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inject {
    pub principal: Principal,
    pub peer: Peer,
    pub credential: String,
    /// `host:port`.
    pub target: String,
    pub method: String,
    /// With no query.
    pub path: String,
    /// Whether the origin has just refused the one that was given before.
    pub was_rejected: bool,
}

/// A request to AWS, as it will leave.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sign {
    pub request: Inject,
    pub query: Option<String>,
    pub service: String,
    pub region: String,
    /// Those to sign, in lower case.
    pub headers: Vec<(String, String)>,
    pub payload: Payload,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    /// The body's SHA-256 in hex, or AWS's word for an unsigned body.
    Hash(String),
    /// The body itself, where it says what the call does.
    Form(String),
}

/// It is good for one request, and holds no secret key.
#[derive(Debug, Serialize, Deserialize)]
pub struct Signature {
    #[serde(serialize_with = "expose")]
    pub authorization: SecretString,
    pub date: String,
    #[serde(serialize_with = "expose")]
    pub key_id: SecretString,
    /// Empty for keys that have none.
    #[serde(serialize_with = "expose")]
    pub session_token: SecretString,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Injected {
    pub header: String,
    /// The header's value, with `{}` for `sent`.
    pub format: String,
    /// The secret, or under HTTP Basic the encoded pair.
    #[serde(serialize_with = "expose")]
    pub sent: SecretString,
    #[serde(serialize_with = "expose")]
    pub secret: SecretString,
    /// Of a secret that lasts.
    pub fingerprint: Option<Fingerprint>,
    /// Further headers that must not pass.
    pub remove: Vec<String>,
    /// For how many seconds after the request it may serve this principal and target again.
    pub reuse: u64,
}

fn expose<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(secret.expose_secret())
}

impl Terms {
    /// Bounds `users`.
    pub const MAX_USERS: usize = 16;

    /// The next moment at which these terms allow less.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self.allow.iter().filter_map(|allowance| allowance.until);
        ends.chain([self.expires_at]).filter(|&end| end > now).min()
    }
}
