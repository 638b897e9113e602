//! One start of a service, until it stops or retires.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use portcullis_config::{FixedConfig, Snapshot};
use portcullis_events::{Audit, stderr};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::handover::{Handover, Mailbox, door, sockets};
use crate::life::Load;
use crate::reload::Reloader;
use crate::{Context, Health, Service, Shutdown, Successor, audit_options, notify, supervised};

/// For a connection that has just been accepted to bring its request.
const FIRST_REQUESTS: Duration = Duration::from_millis(200);
/// New connections wait through both of these, and the proxy gives the mediator 10 s.
const LAST_REQUESTS: Duration = Duration::from_secs(3);
const SHORT_DRAIN: Duration = Duration::from_secs(2);
/// By then the proxy has no copy of any credential.
const CHORES_AFTER: Duration = Duration::from_secs(30);
const WATCH_SUCCESSOR_EVERY: Duration = Duration::from_millis(20);
const CHORES_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Generation {
    pub(crate) fixed: Arc<FixedConfig>,
    pub(crate) load: Load,
    pub(crate) has_parent: bool,
    /// Whether that parent does not run the other service.
    pub(crate) is_alone: bool,
    /// Whether a successor comes by [`door`], and has TCP listeners of its own.
    pub(crate) has_door: bool,
    pub(crate) mailbox: Option<Mailbox>,
    /// The retired generations in this process.
    pub(crate) earlier: TaskTracker,
}

/// One that has given up its state and its listeners.
pub(crate) struct Retired<S> {
    context: Context,
    service: Arc<S>,
    successor: Successor,
    forwarder: JoinHandle<()>,
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Generation {
    /// `None` if it has stopped.
    pub(crate) async fn serve<S: Service>(
        &self,
        snapshot: Arc<Snapshot>,
        from: Option<Handover>,
    ) -> anyhow::Result<Option<(Retired<S>, Handover)>> {
        let mut signals = StopSignals::new()?;
        tokio::spawn(decline_handovers(signal(SignalKind::user_defined2())?, self.has_parent));
        let (context, service) = tokio::select! {
            biased;
            started = self.start::<S>(snapshot) => started?,
            () = supervised::orphaned(), if self.has_parent => return Ok(None),
        };
        sockets::end();
        from.into_iter().for_each(Handover::confirm);
        tracing::info!("{} ready", S::NAME);
        // Whoever hears that we are ready may look for our addresses in the log.
        spawn_blocking(stderr::flush).await?;
        notify::ready();

        let mut reading = JoinSet::new();
        if let Some(mailbox) = self.mailbox.clone() {
            let (context, service) = (context.clone(), service.clone());
            reading.spawn_blocking(move || mailbox.read(&context.fixed, &context.audit, &*service));
        }
        let serving = async {
            tokio::select! {
                () = signals.any() => {}
                Some(asked) = reading.join_next() => return anyhow::Ok(asked??),
            }
            tracing::info!("{} draining", S::NAME);
            notify::stopping();
            signals.drain(&context, context.limits().drain.0).await;
            self.earlier.close();
            self.earlier.wait().await;
            self.mailbox.iter().try_for_each(Mailbox::stop_reading)?;
            reading.join_next().await;
            Ok(None)
        };
        // A `serve` that was killed is about to be started again, and needs our locks and sockets.
        let asked = tokio::select! {
            asked = serving => asked,
            () = supervised::report_ready_until_orphaned(), if self.has_parent => Ok(None),
        };
        match (asked, &self.mailbox) {
            (Ok(Some(handover)), Some(mailbox)) => {
                Ok(Some((retire(context, service, mailbox.successor()).await?, handover)))
            }
            (asked, _) => {
                service.stop();
                context.audit.close().await;
                asked.map(|_| None)
            }
        }
    }

    async fn start<S: Service>(
        &self,
        snapshot: Arc<Snapshot>,
    ) -> anyhow::Result<(Context, Arc<S>)> {
        let health = Health::default();
        let options = audit_options(S::NAME, &self.fixed, &snapshot.config);
        let audit = Audit::open(options, health.registry())?;
        let (publisher, live) = watch::channel(snapshot);
        let context = Context {
            fixed: self.fixed.clone(),
            live,
            is_supervised: self.has_parent && !self.is_alone,
            audit: audit.clone(),
            health,
            shutdown: Shutdown::default(),
        };
        let shutdown = context.shutdown.clone();
        context.health.require(move || {
            if shutdown.is_asked() { Err("draining".into()) } else { audit.ready() }
        });
        context.health.require(portcullis_confine::check_broker);

        let reloader = Reloader::new(S::NAME, context.clone(), self.load.clone(), publisher)?;
        if let Some(mailbox) = self.mailbox.clone().filter(|_| self.has_door) {
            door::open(&context, S::NAME, mailbox).await?;
        }
        let service = Arc::new(S::start(&context).await?);
        tokio::spawn(reloader.run(service.clone()));
        Ok((context, service))
    }
}

async fn retire<S: Service>(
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
        service.stop();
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
            self.service.stop();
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

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    async fn any(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Another Ctrl-C cuts it short.
    async fn drain(&mut self, context: &Context, time: Duration) {
        tokio::select! {
            biased;
            () = context.shutdown.drain() => {}
            () = sleep(time) => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Unheard, the signal would end the process.
async fn decline_handovers(mut asked: Signal, has_parent: bool) {
    while !has_parent && asked.recv().await.is_some() {
        tracing::warn!(
            "only `portcullis serve` can hand over; to run one service under it, add --only"
        );
    }
}
