//! What a sandbox can ask of the mediator.

use std::sync::Arc;

use http::header::{CACHE_CONTROL, HeaderValue};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use portcullis_api::{Token, TokenRequest};
use portcullis_policies::Reason;
use portcullis_service::http::{Response, respond, text};
use serde::Serialize;

use crate::caller::{Caller, Callers, Connection};
use crate::decide::{decide, grants};
use crate::error::Refusal;
use crate::mint::Minter;
use crate::request;
use crate::sessions::Sessions;
use crate::token_log::Recorder;

pub(crate) struct Mediator {
    pub(crate) callers: Callers,
    pub(crate) minter: Minter,
    pub(crate) recorder: Recorder,
    pub(crate) sessions: Arc<Sessions>,
}

impl Mediator {
    pub(crate) async fn answer(&self, via: &Connection, request: Request<Incoming>) -> Response {
        let caller = self.identify(via);
        let mut response = match (request.method(), request.uri().path()) {
            _ if via.is_over_limit() => {
                let limit = self.callers.limits().connections_per_caller;
                self.refuse(&caller, None, Refusal::TooManyConnections { limit })
            }
            (&Method::POST, "/v1/token") => self.token(&caller, request).await,
            (&Method::GET, "/v1/grants") => match caller.standing {
                Ok(()) => json(StatusCode::OK, &grants(&caller)),
                Err(barred) => self.refuse(&caller, None, barred.into()),
            },
            (_, "/v1/token") => Refusal::WrongMethod { allow: "POST" }.response(),
            (_, "/v1/grants") => Refusal::WrongMethod { allow: "GET" }.response(),
            _ => Refusal::NoRoute.response(),
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }

    pub(crate) fn identify(&self, via: &Connection) -> Caller {
        self.callers
            .identify(via, |principal, policies| self.sessions.standing(principal, policies))
    }

    async fn token(&self, caller: &Caller, request: Request<Incoming>) -> Response {
        let asked = match request::read(request.into_body(), &self.callers.limits()).await {
            Ok(asked) => asked,
            Err(refusal) => return self.refuse(caller, None, refusal),
        };
        match self.issue(caller, &asked).await {
            Ok(token) => json(StatusCode::OK, &token),
            Err(refusal) => self.refuse(caller, Some(&asked), refusal),
        }
    }

    async fn issue(&self, caller: &Caller, asked: &TokenRequest) -> Result<Token, Refusal> {
        caller.standing?;
        // Once because the body may have been slow to come, and again because minting may have been.
        self.sessions.recheck(&caller.principal, caller.since)?;
        let permit = decide(caller, asked)?;
        caller.take_token()?;
        let minted = self.minter.mint(&permit).await?;
        self.sessions.recheck(&caller.principal, caller.since)?;
        self.recorder.issued(&permit, minted)
    }

    pub(crate) fn refuse(
        &self,
        caller: &Caller,
        asked: Option<&TokenRequest>,
        refusal: Refusal,
    ) -> Response {
        let response = self.record_denial(caller, asked, &refusal);
        // Neither an outage nor meeting a limit is an offence.
        if let Some(reason) = refusal.alert().0.filter(|&reason| reason != Reason::RateLimited) {
            if let (Some(asked), Reason::CredentialNotGranted | Reason::ScopeNotGranted) =
                (asked, reason)
            {
                self.sessions.refused_credential(&caller.principal, asked, reason);
            }
            self.sessions.strike(&caller.principal, 1, reason, Some(caller.peer));
        }
        response
    }

    fn record_denial(
        &self,
        caller: &Caller,
        asked: Option<&TokenRequest>,
        refusal: &Refusal,
    ) -> Response {
        let Err(flooding) = caller.take_denial() else {
            self.recorder.denied(caller, asked, refusal);
            return refusal.response();
        };
        // An outage is not the caller's doing, and another limit's 429 is the more useful one.
        match refusal.status() {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => refusal.response(),
            _ => flooding.response(),
        }
    }
}

pub(crate) fn json(status: StatusCode, body: &impl Serialize) -> Response {
    match serde_json::to_vec(body) {
        Ok(body) => respond(status, "application/json", body),
        Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot write the answer\n"),
    }
}
