//! The proxy's socket. It can follow, report, and ask for a sandbox; no route here allows anyone more.

mod inject;

use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode};
use hyper::body::Incoming;
use portcullis_api::link::{
    FOLLOW, Follow, INJECT, PEER_HEADER, REPORT, Report, SANDBOX, SESSION_HEADER,
};
use portcullis_api::{Peer, Principal};
use portcullis_files::Size;
use portcullis_policies::Reason;
use portcullis_service::http::{Response, serve_connection};
use portcullis_service::{Context, Listener, Stream};
use tokio::time::timeout;

use crate::error::Refusal;
use crate::routes::{Mediator, json};
use crate::sessions::{Barred, Cause, Error, Follower};
use crate::wire::{Failure, invalid, read};

/// The proxy may be another user in our group.
pub(crate) const SOCKET_MODE: u32 = 0o660;
const POLL: Duration = Duration::from_secs(5);
/// Less than the proxy's, which would otherwise take us for away and raise a second alert.
const PATIENCE: Duration = Duration::from_millis(1500);
/// A report on a thousand sessions, each with the most hosts.
const MAX_BODY: Size = Size(16 << 20);

/// One connection.
struct Link {
    context: Context,
    mediator: Arc<Mediator>,
    follower: OnceLock<Follower>,
}

pub(crate) fn serve(
    context: &Context,
    listener: Listener,
    mediator: Arc<Mediator>,
    proxy_uid: Option<u32>,
) {
    let (context, shutdown) = (context.clone(), context.shutdown.clone());
    shutdown.spawn(async move {
        while let Some((stream, peer)) = context.shutdown.until(listener.accept()).await {
            let mediator = Arc::clone(&mediator);
            let follower = OnceLock::new();
            let link = Link { context: context.clone(), mediator, follower };
            context.shutdown.spawn(link.serve(stream, peer, proxy_uid));
        }
    });
}

impl Link {
    async fn serve(self, stream: Stream, peer: Peer, proxy_uid: Option<u32>) {
        let ours = rustix::process::geteuid().as_raw();
        let admitted = [Some(ours), proxy_uid];
        if admitted.into_iter().flatten().any(|uid| peer == Peer::Uid(uid)) {
            let answer =
                async |request| self.route(request).await.unwrap_or_else(Failure::response);
            return serve_connection(&self.context, stream, answer).await;
        }
        let Some(via) = self.mediator.callers.connect(peer, Principal::Peer(peer)) else { return };
        let caller = self.mediator.identify(&via);
        let refuse =
            |_| std::future::ready(self.mediator.refuse(&caller, None, Barred::NotProxy.into()));
        serve_connection(&self.context, stream, refuse).await;
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Failure> {
        match (request.method(), request.uri().path()) {
            (&Method::POST, FOLLOW) => {
                Ok(self.follow(read(request.into_body(), MAX_BODY).await?).await)
            }
            (&Method::POST, REPORT) => {
                self.report(read(request.into_body(), MAX_BODY).await?).await
            }
            (&Method::POST, INJECT) => {
                Ok(self.mediator.inject(&read(request.into_body(), MAX_BODY).await?).await)
            }
            (_, FOLLOW | INJECT | REPORT) => Err(Failure::WrongMethod("POST")),
            _ => self.ask(request).await,
        }
    }

    async fn follow(&self, Follow { proxy_url, ca_certificate }: Follow) -> Response {
        let sessions = &self.mediator.sessions;
        if let Some(certificate) = ca_certificate {
            sessions.followers.set_ca_certificate(certificate);
        }
        let follower = self.follower.get_or_init(|| sessions.followers.join(proxy_url));
        self.context.shutdown.until(timeout(POLL, follower.ask_again())).await;
        json(StatusCode::OK, &sessions.update_for(follower))
    }

    async fn report(&self, report: Report) -> Result<Response, Failure> {
        let Report { denials, quarantines, tallies } = report;
        let sessions = &self.mediator.sessions;
        let has_quarantines = !quarantines.is_empty();
        let mut taken_over = Ok(());
        for it in quarantines {
            let cause = Cause {
                reason: it.reason,
                why: it.why.clone(),
                caller: Some(it.caller),
                alerted: it.alerted,
            };
            match sessions.quarantine(&it.principal, cause) {
                Ok(()) => {}
                Err(Error::NotFound(_)) => sessions.quarantine_after_end(&it),
                Err(error) => taken_over = Err(error),
            }
        }
        for it in denials {
            sessions.refused_hosts(&it.principal, &it.refused);
            let reason = it.refused.last().map_or(Reason::Quarantined, |last| last.reason);
            sessions.strike(&it.principal, it.strikes, reason, None);
        }
        tallies.into_iter().for_each(|tally| sessions.add_tally(tally));
        taken_over?;
        if has_quarantines {
            let sessions = Arc::clone(sessions);
            // In a task of its own, since a write must not be left half-way.
            let settled = tokio::spawn(async move {
                sessions.save().await.is_ok() && sessions.followers.confirm(PATIENCE).await
            });
            if !matches!(timeout(PATIENCE, settled).await, Ok(Ok(true))) {
                let why = anyhow::anyhow!("the quarantines are not yet stored and confirmed");
                return Err(Error::NotMade(why).into());
            }
        }
        Ok(json(StatusCode::OK, &serde_json::json!({})))
    }

    /// The proxy says who is asking. What they may have is decided as on their own socket.
    async fn ask(&self, mut request: Request<Incoming>) -> Result<Response, Failure> {
        let path = request.uri().path().strip_prefix(SANDBOX).filter(|path| path.starts_with('/'));
        let uri = path.and_then(|path| path.parse().ok()).ok_or(Failure::NoRoute("/link/v1"))?;
        *request.uri_mut() = uri;
        let peer = header(request.headers(), PEER_HEADER)?;
        let peer = peer.ok_or_else(|| invalid("the request names no peer"))?;
        let session = header(request.headers(), SESSION_HEADER)?;
        let principal = session.map_or(Principal::Peer(peer), Principal::Session);
        Ok(match self.mediator.callers.connect(peer, principal) {
            Some(via) => self.mediator.answer(&via, request).await,
            None => {
                let limit = self.context.limits().connections_per_caller;
                Refusal::TooManyConnections { limit }.response()
            }
        })
    }
}

fn header<T: FromStr<Err = &'static str>>(
    headers: &HeaderMap,
    name: &str,
) -> Result<Option<T>, Failure> {
    let text = headers.get(name).map(|value| value.to_str().unwrap_or_default());
    text.map(|text| text.parse().map_err(invalid)).transpose()
}
