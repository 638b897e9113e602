//! A request under a rule with `api`: read it, decide, ask, reserve, and only then forward it.

use std::time::Duration;

use http::request;
use tokio::time::timeout;

use super::request::Handled;
use super::{Client, ask, response};
use crate::account::Flow;
use crate::exchange::{Forwarder, Inspection};
use crate::refusal::{Refusal, Rejection};
use crate::transfer::Inbound;

/// How long a refused push may go on sending its pack, which is dropped.
const DISCARD_TIME: Duration = Duration::from_secs(60);

pub(super) async fn forward(
    client: &Client,
    forwarder: &Forwarder,
    flow: Flow,
    mut inspection: Inspection,
    head: request::Parts,
    mut body: Inbound,
) -> Result<Handled, Rejection> {
    let checked = check(client, &flow, &mut inspection, &mut body).await;
    let shape = inspection.take_shape();
    let rejection = match flow.require(checked) {
        Ok((flow, ())) => {
            flow.set_decided();
            match forwarder.forward(flow, head, body, Some(inspection.into())).await {
                Ok(forwarded) => return Ok(forwarded.into()),
                Err(rejection) if shape.is_heard_only_at_the_end() => return Err(rejection),
                Err(rejection) => rejection,
            }
        }
        Err(rejection) => {
            if shape.is_heard_only_at_the_end() {
                let _ = timeout(DISCARD_TIME, body.discard()).await;
            }
            rejection
        }
    };
    response::in_shape(&rejection, &shape).map(Handled::from).ok_or(rejection)
}

async fn check(
    client: &Client,
    flow: &Flow,
    inspection: &mut Inspection,
    body: &mut Inbound,
) -> Result<(), Refusal> {
    let (mut decided, questions) = inspection.read(flow, body).await?;
    for subject in questions {
        ask::wait(client, flow.caller(), subject, body, &flow.cancel).await?;
    }
    decided.reserve(flow).await
}
