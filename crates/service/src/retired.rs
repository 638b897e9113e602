//! A generation that hands over to its successor, and then finishes what it has begun.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use portcullis_config::Snapshot;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::handover::sockets;
use crate::stop_signals::StopSignals;
use crate::{Context, Service, Successor, supervised};

/// For a connection that has just been accepted to bring its request.
const FIRST_REQUESTS: Duration = Duration::from_millis(200);
/// New connections wait through both of these, and the proxy gives the mediator 10 s.
const LAST_REQUESTS: Duration = Duration::from_secs(3);
const SHORT_DRAIN: Duration = Duration::from_secs(2);
/// By then the proxy has no copy of any credential.
const CHORES_AFTER: Duration = Duration::from_secs(30);
const WATCH_SUCCESSOR_EVERY: Duration = Duration::from_millis(20);
const CHORES_TIMEOUT: Duration = Duration::from_secs(4);

/// One that has given up its state and its listeners.
pub(crate) struct Retired<S> {
    context: Context,
    service: Arc<S>,
    successor: Successor,
    forwarder: JoinHandle<()>,
}

pub(crate) async fn retire<S: Service>(
    context: Context,
    service: Arc<S>,
    successor: Successor,
) -> anyhow::Result<Retired<S>> {
    tracing::info!("{} hands over", S::NAME);
    let (queue, forwarder) = successor.clone().forward_events()?;
    let shutdown = &context.shutdown;
    sockets::begin(Vec::new());
    shutdown.retire();
    if !S::HAS_STREAMS {
        sleep(FIRST_REQUESTS).await;
    }
    let ready = async {
        shutdown.ready_for_handover().await;
        while !sockets::are_all_kept() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let _ = timeout(LAST_REQUESTS, ready).await;
    if !S::HAS_STREAMS {
        let _ = timeout(SHORT_DRAIN, shutdown.drain()).await;
        shutdown.stop(&*service).await;
    }
    let (retiring, heir) = (service.clone(), successor.clone());
    spawn_blocking(move || retiring.retire(heir)).await?;
    context.audit.hand_over(queue).await;
    Ok(Retired { context, service, successor, forwarder })
}

impl<S: Service> Retired<S> {
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.context.snapshot()
    }

    /// It hears signals from now on, so call it inside the runtime that will run it.
    pub(crate) fn finish(self, has_door: bool) -> io::Result<impl Future<Output = ()> + use<S>> {
        let mut signals = StopSignals::new()?;
        Ok(async move {
            if has_door {
                tokio::select! {
                    () = self.stay_until_told(&mut signals) => {}
                    () = self.successor_gone() => {}
                }
            } else {
                tokio::select! {
                    () = self.wind_down(&mut signals) => {}
                    () = supervised::orphaned() => {}
                }
            }
            self.context.shutdown.stop(&*self.service).await;
            self.context.audit.stop_forwarding();
            let _ = spawn_blocking(move || self.forwarder.join()).await;
            tracing::info!("the old {} has finished", S::NAME);
        })
    }

    /// Whoever started it would start it again, and it would then take the state back.
    async fn stay_until_told(&self, signals: &mut StopSignals) {
        tokio::join!(self.do_chores(), signals.any());
        if S::HAS_STREAMS {
            signals.drain(&self.context, self.context.limits().handover.0).await;
        }
    }

    async fn successor_gone(&self) {
        while !self.successor.is_gone() {
            sleep(WATCH_SUCCESSOR_EVERY).await;
        }
        tracing::error!("the newer {} has ended, so this one cannot record, and ends too", S::NAME);
    }

    async fn wind_down(&self, signals: &mut StopSignals) {
        if !S::HAS_STREAMS {
            return self.do_chores().await;
        }
        tokio::select! {
            _ = timeout(self.context.limits().handover.0, self.context.shutdown.idle()) => {}
            () = signals.any() => {}
        }
        signals.drain(&self.context, self.context.limits().drain.0).await;
    }

    async fn do_chores(&self) {
        let chores = self.context.shutdown.take_chores();
        if chores.is_empty() {
            return;
        }
        if let Ok(mut signals) = StopSignals::new() {
            let _ = timeout(CHORES_AFTER, signals.any()).await;
        }
        if timeout(CHORES_TIMEOUT, JoinSet::from_iter(chores).join_all()).await.is_err() {
            tracing::warn!(
                "the old {} cannot revoke all of its tokens, so some will only expire",
                S::NAME
            );
        }
    }
}
