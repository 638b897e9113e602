//! The admin routes that the proxy answers: what waits for a person, and what sessions are doing.

use axum::extract::{Path, State};
use axum::response::Response;
use portcullis_api::SessionId;
use portcullis_api::approval::{Activity, Approval, ApprovalList, Lasting};
use portcullis_api::link::Query;
use portcullis_api::session::Allow;
use portcullis_api::summary::LiveSummary;
use portcullis_events::Event;

use super::{Admin, Named};
use crate::control::{ControlError, JsonBody};
use crate::sessions::{SessionError, check_ttl};
use crate::{actor, wire};

pub(super) async fn activity(State(admin): State<Admin>) -> Result<Response, ControlError> {
    let reply = admin.sessions.proxies.ask(Query::Activity).await?;
    Ok(wire::ok(&Activity { sessions: reply.sessions }))
}

pub(super) async fn summary(
    State(admin): State<Admin>,
    Named(id): Named<SessionId>,
) -> Result<Response, ControlError> {
    let refused_credentials = admin.sessions.show(&id)?.refused_credentials;
    let activity = admin.sessions.proxies.ask(Query::Summary(id)).await?.sessions.pop();
    let traffic = activity.map(|it| it.traffic).unwrap_or_default();
    Ok(wire::ok(&LiveSummary { traffic, refused_credentials }))
}

pub(super) async fn list(State(admin): State<Admin>) -> Result<Response, ControlError> {
    let mut approvals = admin.sessions.proxies.ask(Query::Approvals).await?.approvals;
    approvals.sort_by_key(|approval| approval.asked_at);
    Ok(wire::ok(&ApprovalList { approvals }))
}

/// A host that is approved for a while becomes one of its session's, so that it outlasts a restart.
pub(super) async fn approve(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    JsonBody(lasting): JsonBody<Lasting>,
) -> Result<Response, ControlError> {
    let approval = decide(&admin, id, true, lasting).await?;
    if let Some(session) = approval.caller.session()
        && approval.rule.is_none()
        && (lasting.session || lasting.ttl.is_some())
    {
        let allow = Allow { host: approval.target.clone(), ttl: lasting.ttl };
        admin.sessions.allow(session, allow).await?;
        admin.confirm(session).await?;
    }
    Ok(wire::ok(&approval))
}

pub(super) async fn reject(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    JsonBody(lasting): JsonBody<Lasting>,
) -> Result<Response, ControlError> {
    Ok(wire::ok(&decide(&admin, id, false, lasting).await?))
}

async fn decide(
    admin: &Admin,
    id: String,
    is_approved: bool,
    lasting: Lasting,
) -> Result<Approval, SessionError> {
    if let Some(ttl) = lasting.ttl {
        check_ttl(ttl)?;
        if lasting.session {
            return Err(SessionError::Invalid("give ttl or session, not both".into()));
        }
    }
    let missing = format!("no request {} waits; it may have timed out", Event::untrusted(&id));
    let query = Query::Decide { id, is_approved, lasting, actor: actor::current() };
    let reply = admin.sessions.proxies.ask(query).await?;
    reply.approvals.into_iter().next().ok_or(SessionError::NotFound(missing))
}
