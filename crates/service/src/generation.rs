//! One start of a service, until it stops or retires.

use std::sync::Arc;

use portcullis_config::{FixedConfig, Snapshot};
use portcullis_events::{Audit, stderr};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::task::TaskTracker;

use crate::handover::{Handover, Mailbox, door, sockets};
use crate::life::Load;
use crate::reload::Reloader;
use crate::retired::{Retired, retire};
use crate::stop_signals::StopSignals;
use crate::{Context, Health, Service, Shutdown, audit_options, notify, supervised};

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
                context.shutdown.stop(&*service).await;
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

/// Unheard, the signal would end the process.
async fn decline_handovers(mut asked: Signal, has_parent: bool) {
    while !has_parent && asked.recv().await.is_some() {
        tracing::warn!(
            "only `portcullis serve` can hand over; to run one service under it, add --only"
        );
    }
}
