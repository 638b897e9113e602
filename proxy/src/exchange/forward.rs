//! An allowed HTTP request, to its origin and back.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{Response, StatusCode, Version, request, response};
use hyper::body::Body as _;
use hyper::upgrade::Upgraded;
use portcullis_config::Credential;
use portcullis_scan::Search;

use super::body::InUse;
use super::filter::ResponseFilters;
use super::inject::{self, Scrubbed};
use super::inspect::Messages;
use super::send::send;
use super::upload::Upload;
use super::{Body, Inspection, Screen, WebSocket, heads};
use crate::account::{Flow, Route};
use crate::refusal::{Refusal, Rejection};
use crate::transfer::Inbound;
use crate::upstream::{Dialer, Origin, Pool, Transport};

/// All that forwarding needs, under one config.
pub(crate) struct Forwarder {
    pub(crate) dialer: Dialer,
    pub(crate) screen: Screen,
    pub(crate) mediator: portcullis_api::Client,
    /// What each is, and no secret.
    pub(crate) credentials: BTreeMap<String, Credential>,
    pub(crate) idle_timeout: Duration,
}

pub(crate) struct Forwarded {
    pub(crate) response: Response<Body>,
    /// What the client's connection carries once the response has been sent.
    pub(crate) websocket: Option<WebSocket>,
}

/// An origin's response, with its head made ready for the client.
struct Received {
    head: response::Parts,
    body: Inbound,
    origin: InUse,
    upgraded: Option<Upgraded>,
    filters: ResponseFilters,
    /// For a WebSocket under `scan`.
    search: Option<Box<Search>>,
    /// For a WebSocket under `api`.
    messages: Option<Box<Messages>>,
}

impl Forwarder {
    pub(crate) async fn forward(
        &self,
        flow: Flow,
        mut head: request::Parts,
        body: Inbound,
        inspection: Option<Box<Inspection>>,
    ) -> Result<Forwarded, Rejection> {
        if heads::is_last_hop(&mut head) {
            return Ok(Forwarded { response: Response::new(Body::whole("")), websocket: None });
        }
        let client_version = head.version;
        let received = self.round_trip(&flow, head, body, inspection).await;
        let (flow, received) = flow.require(received)?;
        let Received { head, body, origin, upgraded, filters, search, messages } = received;
        flow.start_relaying(Some(head.status.as_u16()));
        let (body, websocket) = match upgraded {
            Some(origin) => {
                let origin = Scrubbed::new(origin, filters.scrubber);
                (Body::whole(""), Some(WebSocket { flow, origin, search, messages }))
            }
            None => {
                (Body::download(body, filters.into_chain(), flow, origin, client_version), None)
            }
        };
        Ok(Forwarded { response: Response::from_parts(head, body), websocket })
    }

    async fn round_trip(
        &self,
        flow: &Flow,
        mut head: request::Parts,
        body: Inbound,
        inspection: Option<Box<Inspection>>,
    ) -> Result<Received, Refusal> {
        let transport = match flow.action.leaves_over_tls() {
            true => Transport::Tls { offer_h2: head.version == Version::HTTP_2 },
            false => Transport::Plain,
        };
        let _head = flow.caller().holder(&flow.cancel).charge(heads::size(&head) as usize);
        match &inspection {
            Some(inspection) => inspection.prepare(flow, &mut head.headers),
            None => flow.caller().account.memory.wait_for_room(0).await?,
        }
        let scans = self.screen.check(flow, &mut head)?;
        let asks_for_websocket = heads::for_origin(&mut head, transport)?;
        let search =
            scans.as_ref().filter(|_| asks_for_websocket).map(|it| it.search.clone().into());
        let mut upload = Upload::start(flow, &head, body, scans.map(|it| it.body))?;
        std::future::poll_fn(|cx| flow.poll_charge_stored(cx)).await?;
        // Last, so that the scan and the limits see the request as the sandbox sent it.
        let injected = inject::apply(self, flow, &mut head, upload.as_mut()).await?;
        if let Some(parent) = self.dialer.parent(flow).filter(|_| transport == Transport::Plain) {
            parent.readdress(&mut head, flow.permit.target())?;
        }

        let watched = upload.as_ref().map(Upload::watch).unwrap_or_default();
        let (mut response, connection) = send(self, flow, transport, head, upload).await?;
        let origin = InUse { connection, upload: watched };
        tracing::debug!(status = response.status().as_u16(), "the origin responded");
        let upgraded = match response.status() {
            StatusCode::SWITCHING_PROTOCOLS => Some(hyper::upgrade::on(&mut response).await?),
            // Passed on, this would ask the sandbox for a password that is not its to give.
            StatusCode::PROXY_AUTHENTICATION_REQUIRED if transport == Transport::Plain => {
                return Err(Refusal::Parent("it answered 407".into()));
            }
            _ => None,
        };
        let (mut head, body) = response.into_parts();
        heads::for_client(&mut head, asks_for_websocket, transport)?;
        let mut filters = match injected {
            Some(injected) => injected.scrub(flow, &mut head, !body.is_end_stream())?,
            None => ResponseFilters::default(),
        };
        let mut messages = None;
        match inspection {
            Some(inspection) if upgraded.is_some() => {
                messages = Some(Box::new(Messages(*inspection)))
            }
            Some(inspection) => {
                let reader = inspection.watch(flow, &mut head, !body.is_end_stream())?;
                filters.add_reader(reader, &mut head.headers)?;
            }
            None => {}
        }
        Ok(Received { head, body, origin, upgraded, filters, search, messages })
    }

    /// Keeps a tunnel's connection for the first request inside it. A parent is asked anew for each.
    pub(crate) async fn keep_connection(&self, flow: &Flow, origin: Origin) {
        if origin.route != Route::Parent
            && let Ok(mut connection) = self.dialer.adopt(flow, origin).await
            && connection.ready().await
        {
            flow.caller().account.resource::<Pool>().put(connection);
        }
    }
}
