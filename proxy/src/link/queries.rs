//! Answers what an operator asks through the mediator.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use portcullis_api::ClientError;
use portcullis_api::link::{QUERIES, Query, Reply};
use portcullis_api::summary::MAX_LISTED;

use super::Link;
use crate::account::Callers;
use crate::account::tally::MAX_SHOWN;

const RETRY: Duration = Duration::from_millis(250);
/// So many of the largest fit one reply.
const MAX_APPROVALS: usize = 4096;
const MAX_SESSIONS: usize = 512;

pub(super) async fn serve(link: Arc<Link>) {
    loop {
        let Err(error) = answer_queries(&link).await;
        tracing::debug!("no queries from the mediator: {error}");
        tokio::time::sleep(RETRY).await;
    }
}

async fn answer_queries(link: &Link) -> Result<Infallible, ClientError> {
    let mut connection = link.mediator.connect().await?;
    let mut reply = Reply::default();
    loop {
        let query: Option<Query> = connection.call(Method::POST, QUERIES, Some(&reply)).await?;
        reply = query.map(|query| answer(&link.proxy.callers, query)).unwrap_or_default();
    }
}

fn answer(callers: &Callers, query: Query) -> Reply {
    let accounts = || callers.accounts().into_iter();
    let mut reply = Reply::default();
    match query {
        Query::Approvals => {
            reply.approvals =
                accounts().flat_map(|it| it.questions()).take(MAX_APPROVALS).collect();
        }
        Query::Activity => {
            let sessions = accounts().filter_map(|it| it.activity(MAX_SHOWN));
            reply.sessions = sessions.take(MAX_SESSIONS).collect();
        }
        Query::Summary(id) => {
            reply.sessions.extend(callers.of_session(&id).and_then(|it| it.activity(MAX_LISTED)));
        }
        Query::Decide { id, is_approved, lasting, actor } => {
            reply.approvals =
                accounts().filter_map(|it| it.decide(&id, is_approved, lasting, &actor)).collect();
        }
    }
    reply
}
