//! An allowed HTTP request, to its origin and back.

use std::error::Error as _;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Version, request};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::timeout;

use crate::Proxy;
use crate::account::record::Passage;
use crate::exchange::inject::{self, Scrubbed};
use crate::exchange::upload::{Content, Upload};
use crate::exchange::{heads, scan};
use crate::listener::connection::{Granted, Switch};
use crate::refusal::{Answer, Refusal};
use crate::upstream::connection::{Transport, Upstream};
use crate::upstream::dial::Origin;

pub(crate) use crate::exchange::download::Body;
pub(crate) use crate::upstream::pool::Pool;

/// `over_tls` is for a request from inside opened TLS, which leaves over TLS too.
pub(crate) async fn request(
    proxy: &Proxy,
    passage: Passage,
    request: Request<Incoming>,
    over_tls: bool,
) -> Result<Granted, Answer> {
    let (mut head, body) = request.into_parts();
    if heads::is_last_hop(&mut head) {
        return Ok((Response::new(Body::whole("")), None));
    }
    let version = head.version;
    let transport = if over_tls {
        Transport::Tls { offer_h2: version == Version::HTTP_2 }
    } else {
        Transport::Plain
    };
    let parent = proxy.parents.of(&passage.permit.target().host).filter(|_| !over_tls);
    let exchange = async {
        let scan = scan::request(&proxy.context.config, &passage.permit, &head, over_tls)?;
        let websocket = heads::for_origin(&mut head, transport)?;
        let body = Content::admit(&passage, &head, body, scan)?;
        // Last, so that the scan and the limits see the request as the sandbox sent it.
        let injected = inject::apply(proxy, &passage, &mut head).await?;
        parent.map_or(Ok(()), |parent| parent.readdress(&mut head, passage.permit.target()))?;
        let (mut response, upstream) = send(proxy, &passage, transport, head, body).await?;
        let upgraded = match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Some(hyper::upgrade::on(&mut response).await?),
            // Passed on, this would ask the sandbox for a password that is not its to give.
            StatusCode::PROXY_AUTHENTICATION_REQUIRED if !over_tls => {
                return Err(Refusal::Parent("it answered 407".into()));
            }
            _ => None,
        };
        let (mut head, body) = response.into_parts();
        heads::for_client(&mut head, websocket, transport)?;
        let screened = injected.map(|it| it.screen(&passage, &mut head, !body.is_end_stream()));
        Ok((head, body, upstream, upgraded, screened.transpose()?))
    };
    let (head, body, upstream, upgraded, screened) = match exchange.await {
        Ok(answered) => answered,
        Err(refusal) => return Err(passage.refuse(refusal)),
    };
    let (scrubber, inflater) = screened.unzip();
    passage.relaying(Some(head.status));
    Ok(match upgraded {
        Some(origin) => {
            let origin = Scrubbed::new(origin, scrubber);
            (Response::from_parts(head, Body::whole("")), Some(Switch::WebSocket(passage, origin)))
        }
        None => {
            let body =
                Body::download(body, passage, upstream, version, scrubber, inflater.flatten());
            (Response::from_parts(head, body), None)
        }
    })
}

/// Keeps a tunnel's connection for the first request inside it. A parent is asked anew for each.
pub(crate) async fn keep(passage: &Passage, Origin { stream, address, .. }: Origin) {
    if address.origin().is_some()
        && let Ok(mut upstream) =
            Upstream::http1(stream, address, passage.permit.target(), Transport::Plain).await
        && upstream.ready().await
    {
        passage.caller().account.origins.put(upstream);
    }
}

/// Sends on a pooled connection if there is one whose address this permit also allows, else on a new one.
/// Gives the connection back if it has to return to the pool when the response ends.
async fn send(
    proxy: &Proxy,
    passage: &Passage,
    transport: Transport,
    head: request::Parts,
    body: Option<Content>,
) -> Result<(Response<Incoming>, Option<Upstream>), Refusal> {
    let (permit, pool) = (&passage.permit, &passage.caller().account.origins);
    let may_serve = |upstream: &Upstream| {
        upstream.can_serve(permit.target(), transport)
            && proxy.resolver.guard.recheck(permit, upstream.address).is_ok()
    };
    let pooled = pool.take(may_serve);
    // An origin may close an idle connection just as it is used. Such a request is safe to send again.
    let spare =
        (pooled.is_some() && body.is_none() && head.method.is_idempotent()).then(|| head.clone());
    let mut request = Upload::request(head, body);
    let exclusive = |upstream: Upstream| upstream.share().is_none().then_some(upstream);
    if let Some(mut upstream) = pooled {
        passage.connected(upstream.address);
        request = match patiently(proxy, passage, upstream.send(request))
            .await?
            .map_err(|failure| *failure)
        {
            Ok(response) => return Ok((response, exclusive(upstream))),
            Err((_, Some(unsent))) => unsent,
            Err((error, None)) => match spare {
                Some(head) if !error.is_parse() => Upload::request(head, None),
                _ => return Err(error.into()),
            },
        };
    }
    let mut upstream = Box::pin(Upstream::open(proxy, passage, transport)).await?;
    upstream.share().into_iter().for_each(|shared| pool.put(shared));
    let response =
        patiently(proxy, passage, upstream.send(request)).await?.map_err(|failure| failure.0)?;
    Ok((response, exclusive(upstream)))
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

pub(crate) fn length(frame: &Option<Result<Frame<Bytes>, hyper::Error>>) -> u64 {
    let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
    data.map_or(0, |data| data.len() as u64)
}

impl From<hyper::Error> for Refusal {
    fn from(error: hyper::Error) -> Self {
        match error.source() {
            Some(cause) if error.is_user() && cause.is::<hyper::Error>() => {
                Self::Malformed("the request's body is malformed, or was cut short")
            }
            // Not the cause, which may quote what an HTTP/2 origin said, and so an injected secret.
            Some(cause) if !cause.is::<std::io::Error>() => Self::Origin(error.to_string()),
            Some(cause) => Self::Origin(format!("{error}: {cause}")),
            None => Self::Origin(error.to_string()),
        }
    }
}
