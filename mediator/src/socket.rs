//! The sandboxes' sockets: the shared one, where the kernel names the caller, and each session's own.

use std::sync::Arc;
use std::time::Duration;

use portcullis_api::{Principal, SessionId};
use portcullis_service::http::serve_connection;
use portcullis_service::{Context, Listener};

use crate::routes::Mediator;
use crate::sessions::Door;

pub(crate) fn serve(context: &Context, listener: Listener, mediator: Arc<Mediator>) {
    context.shutdown.spawn(count_floods(context.clone(), Arc::clone(&mediator)));
    context.shutdown.spawn(accept(context.clone(), listener, None, mediator));
}

pub(crate) fn serve_door(context: &Context, door: Door, mediator: &Arc<Mediator>) {
    let Door { id, listener, closed } = door;
    let accepting = accept(context.clone(), listener, Some(id), Arc::clone(mediator));
    context.shutdown.spawn(async move {
        tokio::select! {
            () = accepting => {}
            _ = closed => {}
        }
    });
}

async fn accept(
    context: Context,
    listener: Listener,
    session: Option<SessionId>,
    mediator: Arc<Mediator>,
) {
    while let Some((stream, peer)) = context.shutdown.until(listener.accept()).await {
        let principal = session.clone().map_or(Principal::Peer(peer), Principal::Session);
        let Some(connection) = mediator.callers.connect(peer, principal) else { continue };
        let shared = context.clone();
        let mediator = Arc::clone(&mediator);
        context.shutdown.spawn(async move {
            serve_connection(&shared, stream, |request| mediator.answer(&connection, request)).await
        });
    }
}

/// Once a second, and once more at shutdown.
async fn count_floods(context: Context, mediator: Arc<Mediator>) {
    loop {
        let ticked = context.shutdown.until(tokio::time::sleep(Duration::from_secs(1))).await;
        for (principal, count) in mediator.callers.sweep() {
            let policies = context.snapshot();
            let labels = mediator.sessions.standing(&principal, &policies).labels;
            mediator.recorder.flood(&principal, labels, count);
        }
        if ticked.is_none() {
            return;
        }
    }
}
