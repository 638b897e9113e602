//! An allowed HTTP request, to its origin and back.

mod body;
mod heads;
mod pool;

use std::error::Error as _;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::EXPECT;
use http::{Request, Response, StatusCode, request};
use hyper::body::{Body as _, Incoming};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Proxy;
use crate::client::Switch;
use crate::dial::Origin;
use crate::record::Passage;
use crate::refusal::{Answer, Refusal};
pub(crate) use body::Body;
use body::Upload;
pub(crate) use pool::Pool;
use pool::Upstream;

/// An origin that ignores `Expect` gets the body after this long.
const CONTINUE_AFTER: Duration = Duration::from_millis(500);

pub(crate) async fn request(
    proxy: &Proxy,
    passage: Passage,
    request: Request<Incoming>,
) -> Result<(Response<Body>, Option<Switch>), Answer> {
    let (mut head, body) = request.into_parts();
    if heads::is_last_hop(&mut head) {
        return Ok((Response::new(Body::whole("")), None));
    }
    let version = head.version;
    let exchange = async {
        let websocket = heads::for_origin(&mut head)?;
        passage.sent.fetch_add(heads::size(&head), Relaxed);
        let target = passage.permit.target();
        proxy
            .parents
            .of(&target.host)
            .map_or(Ok(()), |parent| parent.readdress(&mut head, target))?;
        let (mut response, upstream) = send(proxy, &passage, head, body).await?;
        let upgraded = match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Some(hyper::upgrade::on(&mut response).await?),
            // Passed on, this would ask the sandbox for a password that is not its to give.
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                return Err(Refusal::Parent("it answered 407".into()));
            }
            _ => None,
        };
        let (mut head, body) = response.into_parts();
        heads::for_client(&mut head, websocket)?;
        Ok((head, body, upstream, upgraded))
    };
    let (head, body, upstream, upgraded) = match exchange.await {
        Ok(answered) => answered,
        Err(refusal) => return Err(passage.refuse(refusal)),
    };
    passage.relaying(Some(head.status));
    Ok(match upgraded {
        Some(origin) => {
            (Response::from_parts(head, Body::whole("")), Some(Switch::WebSocket(passage, origin)))
        }
        None => {
            (Response::from_parts(head, Body::download(body, passage, upstream, version)), None)
        }
    })
}

/// Keeps a tunnel's connection for the first request inside it. A parent is asked anew for each.
pub(crate) async fn keep(passage: &Passage, origin: Origin) {
    if origin.address.origin().is_some()
        && let Ok(mut upstream) = Upstream::over(origin, passage.permit.target()).await
        && upstream.sender.ready().await.is_ok()
    {
        passage.caller().account.origins.put(upstream);
    }
}

/// Sends on an idle connection if there is one whose address this permit also allows, else on a new one.
async fn send(
    proxy: &Proxy,
    passage: &Passage,
    head: request::Parts,
    body: Incoming,
) -> Result<(Response<Incoming>, Upstream), Refusal> {
    let permit = &passage.permit;
    let idle = passage.caller().account.origins.take(permit.target());
    let idle = idle.filter(|idle| proxy.resolver.guard.recheck(permit, idle.address).is_ok());
    let body = Some(body).filter(|body| !body.is_end_stream());
    // An origin may close an idle connection just as it is used. Such a request is safe to send again.
    let spare =
        (idle.is_some() && body.is_none() && head.method.is_idempotent()).then(|| head.clone());
    let mut request = upload(passage, head, body);
    if let Some(mut upstream) = idle {
        passage.connected(upstream.address);
        request = match patiently(proxy, passage, upstream.sender.try_send_request(request)).await?
        {
            Ok(response) => return Ok((response, upstream)),
            Err(mut failure) => match (failure.take_message(), spare) {
                (Some(unsent), _) => unsent,
                (None, Some(head)) if !failure.error().is_parse() => upload(passage, head, None),
                (None, _) => return Err(failure.into_error().into()),
            },
        };
    }
    let mut upstream =
        Box::pin(async { Upstream::over(proxy.connect(passage).await?, permit.target()).await })
            .await?;
    Ok((patiently(proxy, passage, upstream.sender.send_request(request)).await??, upstream))
}

fn upload(passage: &Passage, head: request::Parts, body: Option<Incoming>) -> Request<Upload> {
    let expects = body.is_some() && heads::lists(&head.headers, EXPECT, "100-continue");
    let mut request =
        Request::from_parts(head, Upload { body, flow: passage.flow(), go_ahead: None });
    if expects {
        let told = Arc::new(Notify::new());
        let tell = told.clone();
        hyper::ext::on_informational(&mut request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                tell.notify_one();
            }
        });
        request.body_mut().go_ahead =
            Some(Box::pin(async move { _ = timeout(CONTINUE_AFTER, told.notified()).await }));
    }
    request
}

/// Waits for a response as long as the upload moves, and then for the limit.
async fn patiently<T>(
    proxy: &Proxy,
    passage: &Passage,
    response: impl Future<Output = T>,
) -> Result<T, Refusal> {
    let mut response = pin!(response);
    loop {
        let sent = passage.sent.load(Relaxed);
        match timeout(proxy.context.config.limits.idle_timeout.0, response.as_mut()).await {
            Ok(response) => return Ok(response),
            Err(_) if passage.sent.load(Relaxed) == sent => return Err(Refusal::OriginTimeout),
            Err(_) => {}
        }
    }
}

impl From<hyper::Error> for Refusal {
    fn from(error: hyper::Error) -> Self {
        match error.source() {
            Some(cause) if error.is_user() && cause.is::<hyper::Error>() => {
                Self::Malformed("the request's body is malformed, or was cut short")
            }
            Some(cause) => Self::Origin(format!("{error}: {cause}")),
            None => Self::Origin(error.to_string()),
        }
    }
}
