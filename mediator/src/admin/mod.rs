//! The admin API, for the orchestrator. A 2xx says that a change is stored, and in force in both
//! services.

mod access;
mod approvals;
mod labels;
mod remote;

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::extract::{FromRequestParts, Path, State};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use http::StatusCode;
use http::request::Parts;
use portcullis_api::session::{Allow, CallerList, Extend, NewSession, QuarantineRequest, Session};
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_files::Size;
use portcullis_policies::Reason;
use portcullis_service::http::serve_connection;
use portcullis_service::{Context, Listener};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsAcceptor;
use tracing::Instrument;

use self::access::Client;
pub(crate) use self::remote::acceptor;
use crate::control::{BodyLimit, ControlError, JsonBody};
use crate::sessions::{Created, QuarantineCause, SessionError, Sessions};
use crate::socket::SandboxServer;
use crate::wire::{self, only};

const SOCKET_MODE: u32 = 0o600;
const GROUP_SOCKET_MODE: u32 = 0o660;
/// How long a change waits for the proxy.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(2);
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Admin {
    context: Context,
    sessions: Arc<Sessions>,
    sandboxes: SandboxServer,
}

/// The session or the caller that a route's path names.
struct Named<T>(T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

/// The socket, and the TLS listener if the config has one.
pub(crate) struct Listeners {
    socket: Listener,
    remote: Option<(Listener, TlsAcceptor)>,
}

impl Listeners {
    pub(crate) async fn bind(context: &Context) -> anyhow::Result<Self> {
        let path = context.fixed.admin_socket();
        let socket = Listener::unix(&path, SOCKET_MODE).await?;
        if let Some(gid) = context.fixed.find_admin_group()? {
            let given = chown(&path, None, Some(gid));
            given.context(
                "cannot give the admin socket to `admin.group`; the mediator's user must be in it",
            )?;
            fs::set_permissions(&path, Permissions::from_mode(GROUP_SOCKET_MODE))?;
        }
        let mut remote = None;
        if let Some(address) = context.fixed.admin_listen {
            remote = Some((Listener::tcp(address.0)?, acceptor(&context.snapshot().config.admin)?));
        }
        Ok(Self { socket, remote })
    }
}

pub(crate) fn serve(
    context: &Context,
    Listeners { socket, remote }: Listeners,
    sessions: Arc<Sessions>,
    sandboxes: SandboxServer,
) {
    let routes = router(Admin { context: context.clone(), sessions, sandboxes });
    tracing::info!("mediator takes sessions on {socket}");
    if let Some((listener, tls)) = remote {
        tracing::info!("mediator serves its admin routes at https://{listener}");
        context.shutdown.spawn(remote::accept(context.clone(), listener, tls, routes.clone()));
    }
    let context = context.clone();
    context.shutdown.clone().spawn(async move {
        while let Some((stream, peer)) = context.shutdown.accept(&socket).await {
            let client = Client::Local(peer.to_string());
            let serving = serve_connection(context.clone(), stream, None, routes.clone(), client);
            context.shutdown.spawn(serving.instrument(tracing::debug_span!("admin", %peer)));
        }
    });
}

fn router(admin: Admin) -> Router {
    let one_session = only("GET, DELETE", get(show).delete(end));
    Router::new()
        .route("/v1/sessions", only("GET, POST", get(labels::list_sessions).post(create)))
        .route("/v1/sessions/{id}", one_session.clone())
        // An empty id is a 400, since a 404 would tell a script that its session is gone.
        .route("/v1/sessions/", one_session)
        .route("/v1/sessions/{id}/finish", only("POST", post(finish)))
        .route("/v1/sessions/{id}/summary", only("GET", get(approvals::summary)))
        .route("/v1/sessions/{id}/allow", only("POST", post(allow)))
        .route("/v1/sessions/{id}/extend", only("POST", post(extend)))
        .route("/v1/sessions/{id}/quarantine", only("POST", post(quarantine_session)))
        .route("/v1/sessions/{id}/release", only("POST", post(release_session)))
        .route("/v1/callers", only("GET", get(list_callers)))
        .route("/v1/callers/{peer}/quarantine", only("POST", post(quarantine_caller)))
        .route("/v1/callers/{peer}/release", only("POST", post(release_caller)))
        .route("/v1/labels", only("GET", get(labels::list)))
        .route("/v1/labels/quarantine", only("POST", post(labels::quarantine)))
        .route("/v1/labels/release", only("POST", post(labels::release)))
        .route("/v1/activity", only("GET", get(approvals::activity)))
        .route("/v1/approvals", only("GET", get(approvals::list)))
        .route("/v1/approvals/{id}/approve", only("POST", post(approvals::approve)))
        .route("/v1/approvals/{id}/reject", only("POST", post(approvals::reject)))
        .fallback(async || {
            ControlError::NoRoute(
                "/v1/sessions, /v1/callers, /v1/labels, /v1/approvals and /v1/activity",
            )
        })
        .layer(from_fn_with_state(admin.clone(), access::guard))
        .with_state(admin)
}

async fn create(
    State(admin): State<Admin>,
    JsonBody(new): JsonBody<NewSession>,
) -> Result<Response, ControlError> {
    let Created { session, password, socket } = admin.sessions.create(new).await?;
    admin.sandboxes.serve_session(socket);
    admin.confirm(&session.id).await?;
    let followers = &admin.sessions.followers;
    // In a handover, a retired proxy may have confirmed it before the new one has linked.
    let deadline = Instant::now() + CONFIRM_TIMEOUT;
    while followers.is_expected() && !session.proxy_socket.exists() {
        if Instant::now() > deadline {
            return Err(SessionError::NoProxySocket(session.id).into());
        }
        sleep(Duration::from_millis(20)).await;
        admin.confirm(&session.id).await?;
    }
    let login = format!("://{}:{}@", session.id, password.expose_secret());
    let proxy_url = followers.proxy_url().map(|url| url.replacen("://", &login, 1));
    let session = Session { proxy_url, ca_certificate: followers.ca_certificate(), ..session };
    Ok(wire::json(StatusCode::CREATED, &session))
}

async fn show(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
) -> Result<Response, ControlError> {
    Ok(wire::ok(&admin.sessions.show(&id)?))
}

/// A second try waits as the first did, so that its 404 too means that nothing is left.
async fn end(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
) -> Result<Response, ControlError> {
    let ended = admin.sessions.end(&id, "ended by the operator");
    admin.sessions.save().await?;
    admin.confirm(&id).await?;
    Ok(wire::ok(&ended?))
}

/// Ends the session, unless an operator or the clock has, and hands over its summary.
async fn finish(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
) -> Result<Response, ControlError> {
    // Its expiry may have come first, and be still on its way to the log.
    let _ = admin.sessions.end(&id, "its sandbox has ended");
    admin.sessions.save().await?;
    Ok(wire::ok(&admin.sessions.take_summary(&id, SUMMARY_TIMEOUT).await?))
}

async fn allow(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
    JsonBody(allow): JsonBody<Allow>,
) -> Result<Response, ControlError> {
    let session = admin.sessions.allow(&id, allow).await?;
    admin.confirm(&id).await?;
    Ok(wire::ok(&session))
}

async fn extend(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
    JsonBody(extend): JsonBody<Extend>,
) -> Result<Response, ControlError> {
    let session = admin.sessions.extend(&id, extend).await?;
    admin.confirm(&id).await?;
    Ok(wire::ok(&session))
}

async fn quarantine_session(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
    JsonBody(request): JsonBody<QuarantineRequest>,
) -> Result<Response, ControlError> {
    let principal = Principal::Session(id.clone());
    admin.quarantine(&principal, request)?;
    // Now, since the quarantine may make its sandbox end before the proxy has confirmed.
    let session = admin.sessions.show(&id);
    admin.store_and_confirm(&principal).await?;
    Ok(wire::ok(&session?))
}

async fn release_session(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
    _: JsonBody<NoFields>,
) -> Result<Response, ControlError> {
    admin.release(&Principal::Session(id.clone())).await?;
    Ok(wire::ok(&admin.sessions.show(&id)?))
}

async fn list_callers(State(admin): State<Admin>) -> Response {
    wire::ok(&CallerList { callers: admin.sessions.list_callers() })
}

async fn quarantine_caller(
    State(admin): State<Admin>,
    Named(peer): Named<Peer>,
    JsonBody(request): JsonBody<QuarantineRequest>,
) -> Result<Response, ControlError> {
    let principal = admin.sessions.principal_at(peer);
    admin.quarantine(&principal, request)?;
    admin.store_and_confirm(&principal).await?;
    Ok(wire::ok(&admin.sessions.show_caller(peer)))
}

async fn release_caller(
    State(admin): State<Admin>,
    Named(peer): Named<Peer>,
    _: JsonBody<NoFields>,
) -> Result<Response, ControlError> {
    admin.release(&admin.sessions.blocked_principal_at(peer)).await?;
    Ok(wire::ok(&admin.sessions.show_caller(peer)))
}

fn by_the_operator(reason: Option<String>) -> String {
    match reason {
        Some(reason) => format!("by the operator: {reason}"),
        None => "by the operator".to_owned(),
    }
}

impl Admin {
    fn quarantine(
        &self,
        principal: &Principal,
        request: QuarantineRequest,
    ) -> Result<(), SessionError> {
        let why = by_the_operator(request.reason);
        let cause =
            QuarantineCause { reason: Reason::Quarantined, why, caller: None, alerted: false };
        self.sessions.quarantine_unbounded(principal, cause)?;
        Ok(())
    }

    async fn store_and_confirm(&self, principal: &Principal) -> Result<(), SessionError> {
        self.sessions.save_quarantines().await?;
        self.confirm(principal).await
    }

    async fn release(&self, principal: &Principal) -> Result<(), SessionError> {
        self.sessions.release(principal).await?;
        self.confirm(principal).await
    }

    async fn confirm(&self, changed: &(impl Display + Sync)) -> Result<(), SessionError> {
        if self.sessions.followers.confirm(CONFIRM_TIMEOUT).await {
            return Ok(());
        }
        tracing::debug!(%changed, "the proxy did not confirm the change in time");
        Err(SessionError::Unconfirmed(changed.to_string()))
    }
}

impl BodyLimit for Admin {
    fn body_limit(&self) -> Size {
        self.context.limits().admin_request_size
    }
}

impl<T: FromStr<Err = &'static str>> FromRequestParts<Admin> for Named<T> {
    type Rejection = ControlError;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, ControlError> {
        // A segment that is missing or not UTF-8 gets the same message as any other bad name.
        let segment = match Path::<String>::from_request_parts(parts, admin).await {
            Ok(Path(segment)) => segment,
            Err(_) => String::new(),
        };
        segment.parse().map(Self).map_err(ControlError::invalid)
    }
}
