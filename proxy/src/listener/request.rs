//! The main path of every HTTP request:
//!
//! ```text
//! identify → parse the intent → authorize, or ask → validate the framing → read its API → tunnel, or forward → record
//! ```
//!
//! The record is written when the flow is dropped, or before a rejection exists.

use std::borrow::Cow;

use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Method, Request, Response, request};
use portcullis_api::approval::APPROVED_HEADER;
use portcullis_inspect::Shape;
use portcullis_policies::Target;
use tokio_util::sync::CancellationToken;

use super::connection::Switch;
use super::framing::{Framing, validate_framing};
use super::intent::{attempt, parse_intent, parse_login};
use super::tunnel::Tunnel;
use super::{Client, Scope, api, ask, internal};
use crate::account::{Action, Caller, Flow};
use crate::exchange::{Body, Forwarded, Inspection, Screen};
use crate::refusal::{Refusal, Rejection, Subject};
use crate::transfer::Inbound;

/// A successful response, and what the connection becomes once it has been sent.
pub(super) struct Handled {
    pub(super) response: Response<Body>,
    pub(super) switch: Option<Switch>,
}

pub(crate) enum Admitted {
    Flow(Flow),
    /// `portcullis.internal`, which needs no rule.
    Internal(Target),
    /// It may pass once a person has approved it.
    Question(Box<Subject>),
}

/// `caller` is whose the connection is, or inside a tunnel whose the tunnel is. `cancel` ends the
/// request: with its connection, or in HTTP/2 by itself.
pub(super) async fn handle(
    client: &Client,
    caller: &Caller,
    request: Request<Inbound>,
    framing: Framing,
    scope: Scope<'_>,
    cancel: &CancellationToken,
) -> Result<Handled, Rejection> {
    let shape = Shape::of_aws(request.headers()).map(Box::new);
    let mut handled = serve(client, caller, request, framing, scope, cancel).await;
    if let Err(rejection) = &mut handled {
        rejection.shape = shape;
    }
    handled
}

async fn serve(
    client: &Client,
    caller: &Caller,
    request: Request<Inbound>,
    framing: Framing,
    scope: Scope<'_>,
    cancel: &CancellationToken,
) -> Result<Handled, Rejection> {
    let live = client.proxy.live.load_full();
    let forwarder = &live.forwarder;
    let (head, mut body) = request.into_parts();

    let mut caller = identify(client, &head, scope)?.map_or(Cow::Borrowed(caller), Cow::Owned);
    let flow = loop {
        match admit(&caller, &head, framing, scope, &forwarder.screen, cancel)? {
            Admitted::Flow(flow) => break flow,
            Admitted::Question(subject) => {
                let asking = Box::pin(ask::wait(client, &caller, *subject, &mut body, cancel));
                let approved = asking.await.map_err(|it| caller.refuse(&attempt(&head, scope), it));
                caller = Cow::Owned(approved?);
            }
            Admitted::Internal(target) if head.method == Method::CONNECT => {
                return Ok(Tunnel::Internal(caller.into_owned(), target).into());
            }
            Admitted::Internal(_) => {
                let request = Request::from_parts(head, body);
                return Ok(Box::pin(internal::ask_mediator(&client.proxy, &caller, request))
                    .await
                    .into());
            }
        }
    };
    if matches!(scope, Scope::Proxy) {
        client.proxy.callers.recheck(&caller);
    }

    Ok(match flow.action {
        Action::Tunnel => Tunnel::open(&forwarder.dialer, flow).await?.into(),
        Action::Request(_) => match Inspection::of(&flow, &head) {
            Some(inspection) => {
                Box::pin(api::forward(client, forwarder, flow, inspection, head, body)).await?
            }
            None => forwarder.forward(flow, head, body, None).await?.into(),
        },
    })
}

/// From a request's head to its flow, with no I/O. `explain` asks this too.
pub(crate) fn admit(
    caller: &Caller,
    head: &request::Parts,
    framing: Framing,
    scope: Scope<'_>,
    screen: &Screen,
    cancel: &CancellationToken,
) -> Result<Admitted, Rejection> {
    let deny = |refusal| deny(caller, head, scope, screen, refusal);
    let intent = parse_intent(head, framing.has_body, scope).map_err(deny)?;
    let is_sound = validate_framing(head, framing, scope, &intent.target);
    if internal::is_internal(&intent.target) {
        caller.account.policy().and(is_sound).map_err(deny)?;
        return Ok(Admitted::Internal(intent.target));
    }
    let flow = match caller.authorize(intent, cancel) {
        // Nobody is asked about what would be refused anyway.
        Err(Refusal::Unapproved(subject)) => {
            is_sound.map_err(deny)?;
            if subject.rule.is_none() {
                screen
                    .check_own_tokens(&subject.target.host, head)
                    .map_err(|it| deny(it.into()))?;
            }
            return Ok(Admitted::Question(subject));
        }
        authorized => authorized.map_err(deny)?,
    };
    let (flow, ()) = flow.require(is_sound)?;
    Ok(Admitted::Flow(flow))
}

/// The caller that a request's password or its local user makes it, if that is not the connection's own.
fn identify(
    client: &Client,
    head: &request::Parts,
    scope: Scope<'_>,
) -> Result<Option<Caller>, Rejection> {
    let Scope::Proxy = scope else { return Ok(None) };
    let refuse = |refusal| client.caller.refuse(&attempt(head, scope), refusal);
    let callers = &client.proxy.callers;
    let authenticate = |caller: &Caller| match head.headers.contains_key(PROXY_AUTHORIZATION) {
        true => callers.authenticate(caller, parse_login(&head.headers)).map_err(refuse),
        false => Ok(None),
    };
    let mut logged_in = authenticate(&client.caller)?;
    let caller = logged_in.as_ref().unwrap_or(&client.caller);
    if caller.local.is_some() {
        let is_plain_tunnel = head.method == Method::CONNECT
            && parse_intent(head, false, scope)
                .is_ok_and(|it| !internal::is_internal(&it.target) && caller.is_plain_tunnel(&it));
        let is_connected = || client.socket.is_connected();
        if let Some(user) = callers.identify_user(caller, is_plain_tunnel, is_connected) {
            logged_in = Some(authenticate(&user)?.unwrap_or(user));
        }
    }
    let caller = logged_in.as_ref().unwrap_or(&client.caller);
    client.move_to(caller).map_err(refuse)?;
    Ok(logged_in)
}

/// Records a request that got no flow.
fn deny(
    caller: &Caller,
    head: &request::Parts,
    scope: Scope<'_>,
    screen: &Screen,
    mut refusal: Refusal,
) -> Rejection {
    let attempt = attempt(head, scope);
    // A token on its way to a refused host matters more than the refusal.
    if let (Refusal::Policy(_), Some(target)) = (&refusal, &attempt.target)
        && let Err(leak) = screen.check_own_tokens(&target.host, head)
    {
        refusal = leak.into();
    }
    caller.refuse(&attempt, refusal)
}

impl From<Response<Body>> for Handled {
    fn from(response: Response<Body>) -> Self {
        Self { response, switch: None }
    }
}

impl From<Tunnel> for Handled {
    fn from(tunnel: Tunnel) -> Self {
        let mut response = Response::new(Body::whole(""));
        if tunnel.was_approved() {
            response.headers_mut().insert(APPROVED_HEADER, HeaderValue::from_static("?1"));
        }
        Self { response, switch: Some(Switch::Tunnel(tunnel)) }
    }
}

impl From<Forwarded> for Handled {
    fn from(Forwarded { response, websocket }: Forwarded) -> Self {
        Self { response, switch: websocket.map(Switch::WebSocket) }
    }
}
