//! Puts the proxy together from a config, and again at each reload.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::StatusCode;
use portcullis_config::{FixedConfig, Listen, LiveConfig, Mode, Snapshot};
use portcullis_service::{Context, Listener, Service, http as routes};
use tokio::time::{Instant, MissedTickBehavior};

use crate::account::{Accounting, Callers, ListenerKind, Meters, Users};
use crate::descriptors::Descriptors;
use crate::exchange::relay::Pipes;
use crate::exchange::{Forwarder, Screen};
use crate::link::Link;
use crate::listener::{self, LazyAuthority, Live, Proxy, SOCKET_MODE};
use crate::metrics::Metrics;
use crate::upstream::{Dialer, PreparedDialer, Resolver, ThisHost};

/// The proxy, as [`portcullis_service::run`] starts it.
pub struct ProxyService {
    proxy: Arc<Proxy>,
    accounting: Arc<Accounting>,
    factory: Factory,
}

/// What the proxy reads from the files that a config names.
pub struct Prepared(PreparedDialer);

/// What each config's forwarder is made from, beside that config.
struct Factory {
    fixed: Arc<FixedConfig>,
    this_host: Arc<ThisHost>,
    metrics: Metrics,
}

/// The files that a reload reads one by one, so that a bad one holds up no other change.
struct Secrets {
    users: Users,
    tls: Option<Arc<rustls::ServerConfig>>,
}

impl Service for ProxyService {
    const NAME: &'static str = "proxy";
    const FIXED_KEYS: &'static [&'static str] =
        &["state_dir", "proxy", "mediator.link_socket", "mediator.issuer", "vault.address"];

    type Prepared = Prepared;

    fn prepare(_: &FixedConfig, live: &LiveConfig) -> anyhow::Result<Prepared> {
        PreparedDialer::new(live).map(Prepared)
    }

    async fn start(context: &Context, prepared: Prepared) -> anyhow::Result<Self> {
        let listeners = bind(&context.fixed).await?;
        let health = context.fixed.metrics.map(|address| Listener::tcp(address.0)).transpose()?;
        let service = Self::assemble(context, &listeners, prepared)?;
        let Self { proxy, accounting, factory } = &service;

        let mut link = None;
        if context.fixed.mode != Mode::Standalone {
            let url = context.fixed.proxy_url.clone().or_else(|| own_url(&listeners));
            let metrics = factory.metrics.clone();
            link =
                Some(Link::start(context, proxy.clone(), accounting.clone(), metrics, url).await?);
        }
        for (listener, kind) in listeners {
            tracing::info!("proxy listening on {listener}");
            context.shutdown.spawn(listener::serve(proxy.clone(), listener, kind));
        }
        if let Some(listener) = health {
            serve_health(context, listener);
        }
        tokio::spawn(save_meters(accounting.clone(), link));
        tokio::spawn(sweep(proxy.clone(), factory.this_host.clone()));
        Ok(service)
    }

    fn reload(&self, snapshot: &Arc<Snapshot>, prepared: Option<Prepared>) {
        let old = self.proxy.live.load_full();
        let config = &snapshot.config;
        let forwarder = match prepared {
            Some(prepared) => self.factory.forwarder(config, prepared),
            None => old.forwarder.clone(),
        };
        let rules = forwarder.dialer.resolver().account_rules();
        let Secrets { users, tls } = Secrets::read_again(config, &old);
        self.proxy.live.store(Arc::new(live(config, tls, forwarder)));
        self.proxy.callers.registry.lock().reload(snapshot.clone(), users, rules);
    }

    fn stop(&self) {
        self.proxy.callers.close();
        self.accounting.meters.save(|_| false);
    }
}

impl ProxyService {
    /// What would keep the proxy from starting. It binds nothing.
    pub fn check(fixed: &FixedConfig, live: &LiveConfig) -> Vec<anyhow::Error> {
        [Self::prepare(fixed, live).err(), Secrets::read(live).err()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn assemble(
        context: &Context,
        listeners: &[(Listener, ListenerKind)],
        prepared: Prepared,
    ) -> anyhow::Result<Self> {
        let fixed = &context.fixed;
        let snapshot = context.snapshot();
        let factory = Factory {
            fixed: fixed.clone(),
            this_host: ThisHost::new(
                listeners.iter().filter_map(|(it, _)| it.address()).collect(),
            )?,
            metrics: Metrics::register(context.health.registry())?,
        };
        let forwarder = factory.forwarder(&snapshot.config, prepared);
        let Secrets { users, tls } = Secrets::read(&snapshot.config)?;
        let has_sessions = fixed.mode != Mode::Standalone;
        let meters = match has_sessions {
            true => Meters::open(fixed.state_dir.join("proxy/uploads"))?,
            false => Meters::default(),
        };
        let descriptors = Descriptors::share();
        let audit = context.audit.clone();
        let accounting = Accounting::new(
            forwarder.dialer.resolver().account_rules(),
            descriptors.connections,
            meters,
            factory.metrics.clone(),
            move |event| drop(audit.record(event)),
        );
        let proxy = Arc::new(Proxy {
            live: ArcSwap::from_pointee(live(&snapshot.config, tls, forwarder)),
            callers: Callers::new(accounting.clone(), snapshot, users, has_sessions),
            authority: LazyAuthority::new(fixed.state_dir.clone()),
            pipes: Pipes::new(descriptors.pipes),
            shutdown: context.shutdown.clone(),
        });
        Ok(Self { proxy, accounting, factory })
    }
}

impl Factory {
    fn forwarder(&self, config: &Arc<LiveConfig>, Prepared(prepared): Prepared) -> Arc<Forwarder> {
        let resolver = Resolver::new(config.clone(), self.this_host.clone());
        Arc::new(Forwarder {
            dialer: Dialer::new(prepared, resolver, config, self.metrics.clone()),
            screen: Screen::new(&self.fixed),
            mediator: portcullis_api::Client::new(self.fixed.link_socket()),
            idle_timeout: config.limits.idle_timeout.0,
        })
    }
}

impl Secrets {
    fn read(config: &LiveConfig) -> anyhow::Result<Self> {
        let (users, failure) = Users::read(&config.users);
        failure.map_or(Ok(()), Err)?;
        Ok(Self { users, tls: config.tls.as_ref().map(listener::server_config).transpose()? })
    }

    /// Deleting a password's file locks its user out. A certificate may be half rotated, so the old stays.
    fn read_again(config: &LiveConfig, old: &Live) -> Self {
        let (users, failure) = Users::read(&config.users);
        if let Some(error) = failure {
            tracing::error!("a user is locked out: {error}");
        }
        let tls = config.tls.as_ref().map(listener::server_config).transpose();
        let tls = tls.unwrap_or_else(|error| {
            tracing::error!("the TLS listener keeps its old certificate: {error:#}");
            old.tls.clone()
        });
        Self { users, tls }
    }
}

fn live(
    config: &LiveConfig,
    tls: Option<Arc<rustls::ServerConfig>>,
    forwarder: Arc<Forwarder>,
) -> Live {
    let mut http1 = routes::server(&config.limits);
    http1.preserve_header_case(true).title_case_headers(true);
    Live { limits: config.limits, http1, tls, forwarder }
}

async fn bind(config: &FixedConfig) -> anyhow::Result<Vec<(Listener, ListenerKind)>> {
    let mut listeners = Vec::new();
    for listen in &config.listen {
        listeners.push(match listen {
            Listen::Tcp(address) => (Listener::tcp(*address)?, ListenerKind::Shared),
            Listen::Tls(address) => (Listener::tcp(*address)?, ListenerKind::Tls),
            Listen::Unix(path) => (Listener::unix(path, SOCKET_MODE).await?, ListenerKind::Shared),
        });
    }
    Ok(listeners)
}

fn own_url(listeners: &[(Listener, ListenerKind)]) -> Option<String> {
    listeners.iter().find_map(|(listener, kind)| {
        let scheme = if matches!(kind, ListenerKind::Tls) { "https" } else { "http" };
        Some(format!("{scheme}://{}", listener.address()?))
    })
}

fn serve_health(context: &Context, listener: Listener) {
    tracing::info!("proxy metrics on {listener}");
    let not_found = async || (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n");
    routes::serve(context, listener, context.health.router().fallback(not_found));
}

async fn save_meters(accounting: Arc<Accounting>, link: Option<Arc<Link>>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if accounting.meters.is_empty() {
            continue;
        }
        let accounting = accounting.clone();
        let link = link.clone();
        let save =
            move || accounting.meters.save(|id| link.as_ref().is_some_and(|it| it.has_ended(id)));
        let _ = tokio::task::spawn_blocking(save).await;
    }
}

/// One timer for all that must happen in time, so that no tunnel needs its own.
async fn sweep(proxy: Arc<Proxy>, this_host: Arc<ThisHost>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for second in 1u64.. {
        seconds.tick().await;
        proxy.callers.sweep(Instant::now());
        if second % 5 == 0 {
            this_host.refresh();
        }
    }
}
