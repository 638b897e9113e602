//! The orchestrator's socket. A 2xx says that a change is stored, and in force in both services.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use portcullis_api::session::{self, NewSession, Quarantine, Session};
use portcullis_api::summary::Summary;
use portcullis_api::{Principal, SessionId};
use portcullis_policies::Reason;
use portcullis_service::http::{Response, serve_connection, text};
use portcullis_service::{Context, Listener};
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::routes::{Mediator, json};
use crate::sessions::{Cause, Error};
use crate::socket;
use crate::wire::{Failure, invalid, read};

pub(crate) const SOCKET_MODE: u32 = 0o600;
/// How long a change waits for the proxy.
const PATIENCE: Duration = Duration::from_secs(2);
const SUMMARY_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Admin {
    context: Context,
    mediator: Arc<Mediator>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub(crate) fn serve(context: &Context, listener: Listener, mediator: Arc<Mediator>) {
    let admin = Admin { context: context.clone(), mediator };
    let shutdown = context.shutdown.clone();
    context.shutdown.spawn(async move {
        while let Some((stream, _)) = shutdown.until(listener.accept()).await {
            let admin = admin.clone();
            shutdown.spawn(async move {
                serve_connection(&admin.context, stream, |it| admin.clone().answer(it)).await;
            });
        }
    });
}

impl Admin {
    /// In a task of its own, so that a client that hangs up cannot stop a change half-way.
    async fn answer(self, request: Request<Incoming>) -> Response {
        match tokio::spawn(async move { self.route(request).await }).await {
            Ok(answer) => answer.unwrap_or_else(Failure::response),
            Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "the request was cut off\n"),
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Failure> {
        const OK: StatusCode = StatusCode::OK;
        let (head, body) = request.into_parts();
        let sessions = &self.mediator.sessions;
        let limit = self.context.limits().admin_request_size;
        let path: Vec<_> = head.uri.path().strip_prefix("/v1/").unwrap_or("").split('/').collect();
        Ok(match (&head.method, path.as_slice()) {
            (&Method::GET, ["sessions"]) => {
                json(OK, &session::Sessions { sessions: sessions.list() })
            }
            (&Method::POST, ["sessions"]) => {
                json(StatusCode::CREATED, &self.create(read(body, limit).await?).await?)
            }
            (&Method::GET, ["sessions", id]) => json(OK, &sessions.show(&parse(id)?)?),
            (&Method::DELETE, ["sessions", id]) => json(OK, &self.end(&parse(id)?).await?),
            (&Method::POST, ["sessions", id, "finish"]) => {
                json(OK, &self.finish(&parse(id)?).await?)
            }
            (&Method::POST, ["sessions", id, "allow"]) => {
                let session = sessions.allow(&parse(id)?, read(body, limit).await?).await?;
                self.confirm(&session.id).await?;
                json(OK, &session)
            }
            (&Method::POST, ["sessions", id, "extend"]) => {
                let session = sessions.extend(&parse(id)?, read(body, limit).await?).await?;
                self.confirm(&session.id).await?;
                json(OK, &session)
            }
            (&Method::POST, ["sessions", id, action @ ("quarantine" | "release")]) => {
                let id: SessionId = parse(id)?;
                self.switch(&Principal::Session(id.clone()), action, body).await?;
                json(OK, &sessions.show(&id)?)
            }
            (&Method::GET, ["callers"]) => {
                json(OK, &session::Callers { callers: sessions.list_callers() })
            }
            (&Method::POST, ["callers", peer, action @ ("quarantine" | "release")]) => {
                let peer = parse(peer)?;
                self.switch(&sessions.meant_by(peer, *action == "release"), action, body).await?;
                json(OK, &sessions.show_caller(peer))
            }
            (_, ["sessions"]) => Err(Failure::WrongMethod("GET, POST"))?,
            (_, ["sessions", _]) => Err(Failure::WrongMethod("GET, DELETE"))?,
            (_, ["callers"]) => Err(Failure::WrongMethod("GET"))?,
            (
                _,
                ["sessions", _, "allow" | "extend" | "finish"]
                | ["sessions" | "callers", _, "quarantine" | "release"],
            ) => Err(Failure::WrongMethod("POST"))?,
            _ => Err(Failure::NoRoute("/v1/sessions and /v1/callers"))?,
        })
    }

    async fn create(&self, new: NewSession) -> Result<Session, Error> {
        let sessions = &self.mediator.sessions;
        let created = sessions.create(new).await?;
        socket::serve_door(&self.context, created.door, &self.mediator);
        let session = created.session;
        let password = created.password.expose_secret();
        self.confirm(&session.id).await?;
        if sessions.followers.is_expected() && !session.proxy_socket.exists() {
            return Err(Error::NoProxySocket(session.id));
        }
        let login = format!("://{}:{password}@", session.id);
        let proxy_url = sessions.followers.proxy_url().map(|url| url.replacen("://", &login, 1));
        Ok(Session { proxy_url, ca_certificate: sessions.followers.ca_certificate(), ..session })
    }

    /// A second try waits as the first did, so that its 404 too means that nothing is left.
    async fn end(&self, id: &SessionId) -> Result<Session, Error> {
        let ended = self.mediator.sessions.end(id);
        self.mediator.sessions.save().await?;
        self.confirm(id).await?;
        ended
    }

    /// Ends the session, unless an operator or the clock has, and hands over its summary.
    async fn finish(&self, id: &SessionId) -> Result<Summary, Error> {
        let sessions = &self.mediator.sessions;
        if sessions.end_because(id, "its sandbox has ended").is_ok() {
            sessions.save().await?;
        }
        sessions.take_summary(id, SUMMARY_PATIENCE).await
    }

    async fn switch(
        &self,
        principal: &Principal,
        action: &str,
        body: Incoming,
    ) -> Result<(), Failure> {
        let sessions = &self.mediator.sessions;
        let limit = self.context.limits().admin_request_size;
        if action == "release" {
            let Nothing {} = read(body, limit).await?;
            sessions.release(principal).await?;
        } else {
            let Quarantine { reason } = read(body, limit).await?;
            let why =
                reason.map_or("by the operator".into(), |it| format!("by the operator: {it}"));
            let cause = Cause { reason: Reason::Quarantined, why, caller: None, alerted: false };
            sessions.quarantine(principal, cause)?;
            sessions.save().await?;
        }
        Ok(self.confirm(principal).await?)
    }

    async fn confirm(&self, changed: &(impl Display + Sync)) -> Result<(), Error> {
        match self.mediator.sessions.followers.confirm(PATIENCE).await {
            true => Ok(()),
            false => Err(Error::Unconfirmed(changed.to_string())),
        }
    }
}

fn parse<T: FromStr<Err = &'static str>>(segment: &str) -> Result<T, Failure> {
    percent_decode_str(segment).decode_utf8_lossy().parse().map_err(invalid)
}
