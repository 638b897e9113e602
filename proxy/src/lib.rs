//! The allowlist proxy. A connection passes through the modules in this order:
//!
//! `accept` → `identify` → `client` → `decide` → `resolve` → `dial` → `tunnel` and `relay`, or `forward` → `record`

mod account;
mod exchange;
mod explain;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod link;
mod listener;
mod metrics;
mod refusal;
mod upstream;

#[cfg(test)]
mod replay;
#[cfg(any(test, fuzzing))]
pub use fuzz::FUZZ_TARGETS;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::StatusCode;
use hyper::server::conn::http1;
use portcullis_config::{Listen, Policies};
use portcullis_service::{Context, Listener, http as routes};
use tokio::sync::watch;

use crate::account::callers::{Callers, Door};
use crate::account::meter;
use crate::account::record::Recorder;
use crate::exchange::relay::Pipes;
use crate::listener::intercept::{Opener, Verifier};
use crate::listener::{accept, tls as front};
use crate::upstream::parent::Parents;
use crate::upstream::resolver::{Guard, Resolver};
use metrics::Metrics;

pub use crate::listener::intercept::ca_certificate;
pub use explain::Explanation;

/// Any local user may connect, as on loopback. The socket's folder decides who can reach it.
const SOCKET_MODE: u32 = 0o666;

/// What every connection shares.
struct Proxy {
    context: Context,
    server: http1::Builder,
    callers: Callers,
    resolver: Resolver,
    parents: Parents,
    opener: Opener,
    verifier: Verifier,
    pipes: Pipes,
    metrics: Metrics,
    recorder: Arc<Recorder>,
    mediator: portcullis_api::Client,
    /// The TLS listener's certificate.
    front: ArcSwapOption<rustls::ServerConfig>,
}

/// A proxy that serves. Dropping it records the exchanges that are still open.
pub struct Running(Arc<Proxy>);

/// Binds every listener and starts serving.
pub async fn start(context: &Context) -> anyhow::Result<Running> {
    let config = &context.config;
    let mut listeners = Vec::new();
    for listen in &config.proxy.listen {
        listeners.push(match listen {
            Listen::Tcp(address) => (Listener::tcp(*address)?, Door::Shared),
            Listen::Tls(address) => (Listener::tcp(*address)?, Door::Tls),
            Listen::Unix(path) => (Listener::unix(path, SOCKET_MODE).await?, Door::Shared),
        });
    }
    let health = config.proxy.metrics.map(|address| Listener::tcp(address.0)).transpose()?;

    let metrics = Metrics::register(context.health.registry())?;
    let addresses = listeners.iter().filter_map(|(listener, _)| listener.address());
    let guard = Arc::new(Guard::new(config.clone(), addresses.collect())?);
    let descriptors = accept::Descriptors::share();
    let mut server = routes::server(&config.limits);
    server.preserve_header_case(true).title_case_headers(true);
    let recorder = Arc::new(Recorder {
        meters: meter::Meters::open(config)?,
        reports: link::Reports::new(),
        audit: context.audit.clone(),
        metrics: metrics.clone(),
        limits: config.limits,
        capacity: descriptors.connections,
    });
    let mut policies = context.policies.clone();
    let proxy = Arc::new(Proxy {
        context: context.clone(),
        server,
        callers: Callers::new(
            policies.borrow_and_update().clone(),
            recorder.clone(),
            guard.clone(),
        )?,
        recorder,
        mediator: portcullis_api::Client::new(config.link_socket()),
        front: config.proxy.tls.as_ref().map(front::server).transpose()?.into(),
        parents: Parents::new(&config.proxy.parents)?,
        resolver: Resolver::new(config.clone(), guard, metrics.dns_lookups.clone())?,
        opener: Opener::new(config.state_dir.clone()),
        verifier: Verifier::new(config.proxy.upstream_ca.as_deref())?,
        pipes: Pipes::new(descriptors.pipes),
        metrics,
    });

    if !config.standalone {
        let own_url = listeners.iter().find_map(|(listener, door)| {
            let scheme = if matches!(door, Door::Tls) { "https" } else { "http" };
            Some(format!("{scheme}://{}", listener.address()?))
        });
        link::start(&proxy, config.proxy.url.clone().or(own_url)).await?;
    }
    for (listener, door) in listeners {
        tracing::info!("proxy listening on {listener}");
        context.shutdown.spawn(accept::serve(proxy.clone(), listener, door));
    }
    if let Some(listener) = health {
        tracing::info!("proxy metrics on {listener}");
        let health = context.health.clone();
        routes::serve(context, listener, move |request| {
            let missing =
                || routes::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n");
            std::future::ready(health.route(request.uri().path()).unwrap_or_else(missing))
        });
    }
    tokio::spawn(meter::keep_saving(proxy.clone()));
    tokio::spawn(keep_house(proxy.clone()));
    tokio::spawn(follow_reloads(proxy.clone(), policies));
    Ok(Running(proxy))
}

async fn follow_reloads(proxy: Arc<Proxy>, mut policies: watch::Receiver<Arc<Policies>>) {
    while policies.changed().await.is_ok() {
        let latest = policies.borrow_and_update().clone();
        match latest.config.proxy.tls.as_ref().map(front::server).transpose() {
            Ok(front) => proxy.front.store(front),
            Err(error) => tracing::error!("the TLS listener keeps its old certificate: {error:#}"),
        }
        proxy.callers.known.lock().reload(latest);
    }
}

/// One timer for all that must happen in time, so that no tunnel needs its own.
async fn keep_house(proxy: Arc<Proxy>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for second in 1u64.. {
        seconds.tick().await;
        proxy.callers.sweep(Instant::now());
        if second % 5 == 0 {
            proxy.resolver.guard.refresh();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.callers.close();
        self.0.recorder.meters.save(|_| false);
    }
}
