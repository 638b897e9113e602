//! A granted CONNECT: see what it carries before a byte reaches the origin, then carry it.

use std::sync::Arc;

use bytes::Bytes;
use portcullis_policies::Target;

use super::sniff::{self, Protocol};
use super::tls::Wire;
use super::{Client, Scope, intercept};
use crate::account::{Caller, Flow};
use crate::exchange::relay;
use crate::refusal::{NOT_WEB, Refusal, Rejection};
use crate::upstream::{Dialer, Origin};

/// Where a granted CONNECT leads.
pub(super) enum Tunnel {
    Connected(Flow, Origin),
    /// Its TLS is to be intercepted, and each request then finds its own connection.
    Intercepted(Flow),
    /// To `portcullis.internal`: some clients tunnel plain HTTP too.
    Internal(Caller, Target),
}

impl Tunnel {
    pub(super) async fn open(dialer: &Dialer, flow: Flow) -> Result<Self, Rejection> {
        let has_memory = flow.caller().account.memory.wait_for_room(0).await;
        let has_room = has_memory.and_then(|()| flow.charge(0, 1));
        let (flow, ()) = flow.require(has_room)?;
        if flow.permit.intercepts_tls() {
            return Ok(Self::Intercepted(flow));
        }
        let connected = dialer.connect(&flow).await;
        let (flow, origin) = flow.require(connected)?;
        Ok(Self::Connected(flow, origin))
    }

    pub(super) fn was_approved(&self) -> bool {
        let (Self::Connected(flow, _) | Self::Intercepted(flow)) = self else { return false };
        flow.caller().approved.host || flow.caller().approved.rule
    }

    /// `early` is what the client sent behind its CONNECT.
    pub(super) async fn carry(self, client: &Arc<Client>, wire: &mut Wire, early: Bytes) {
        let mut early = Vec::from(early);
        let (flow, mut origin) = match self {
            Self::Connected(flow, origin) => (flow, Some(origin)),
            Self::Intercepted(flow) => (flow, None),
            Self::Internal(caller, target) => {
                Box::pin(client.serve_http1(wire, early.into(), &caller, Scope::Tunnel(&target)))
                    .await;
                return;
            }
        };
        let protocol = match flow.permit.any_protocol() && !flow.permit.checks_only_tls() {
            true => Ok(Protocol::Opaque),
            false => {
                Box::pin(sniff::protocol(client, wire, &mut early, &flow, origin.as_mut())).await
            }
        };
        tracing::debug!("the tunnel has begun");
        match (protocol, origin) {
            (Ok(Protocol::Opaque), Some(origin)) => {
                flow.start_relaying(None);
                match wire {
                    Wire::Left(bare) => {
                        relay::splice(bare, early, origin, &flow, &client.proxy.pipes).await
                    }
                    Wire::Right(tls) => {
                        Box::pin(relay::copy_tunnel(tls, &early, origin, &flow)).await
                    }
                }
            }
            (Ok(Protocol::Opaque), None) => {
                flow.set_inspected();
                Box::pin(intercept::serve(client, wire, early, flow)).await;
            }
            (Ok(Protocol::Plain), origin) => {
                flow.set_inspected();
                if let Some(origin) = origin {
                    let live = client.proxy.live.load_full();
                    Box::pin(live.forwarder.keep_connection(&flow, origin)).await;
                }
                let scope = Scope::Tunnel(flow.permit.target());
                Box::pin(client.serve_http1(wire, early.into(), flow.caller(), scope)).await;
            }
            (Ok(Protocol::Unused), Some(origin)) if sniff::has_spoken_first(&origin) => {
                flow.refuse(Refusal::Protocol(NOT_WEB));
            }
            (Ok(Protocol::Unused), _) => {}
            (Err(refusal), _) => drop(flow.refuse(refusal)),
        }
    }
}
