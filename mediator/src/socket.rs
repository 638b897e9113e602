//! The sandboxes' socket: connections, each tied to the peer that the kernel names.

use std::sync::Arc;
use std::time::Duration;

use portcullis_service::http::serve_connection;
use portcullis_service::{Context, Listener};

use crate::routes::Mediator;

pub(crate) fn serve(context: &Context, listener: Listener, mediator: Arc<Mediator>) {
    context.shutdown.spawn(count_floods(context.clone(), Arc::clone(&mediator)));
    context.shutdown.spawn(accept(context.clone(), listener, mediator));
}

async fn accept(context: Context, listener: Listener, mediator: Arc<Mediator>) {
    while let Some((stream, peer)) = context.shutdown.until(listener.accept()).await {
        let Some(connection) = mediator.callers.connect(peer) else { continue };
        let (shared, mediator) = (context.clone(), Arc::clone(&mediator));
        context.shutdown.spawn(async move {
            serve_connection(&shared, stream, |request| mediator.answer(&connection, request)).await
        });
    }
}

/// Once a second, and once more at shutdown.
async fn count_floods(context: Context, mediator: Arc<Mediator>) {
    loop {
        let ticked = context.shutdown.until(tokio::time::sleep(Duration::from_secs(1))).await;
        for (peer, count) in mediator.callers.sweep() {
            mediator.recorder.flood(peer, count);
        }
        if ticked.is_none() {
            return;
        }
    }
}
