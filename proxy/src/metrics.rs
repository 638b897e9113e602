//! The proxy's own metrics. Decisions are counted where they are logged.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) connections: IntGauge,
    pub(crate) sessions: IntGauge,
    pub(crate) linked: IntGauge,
    pub(crate) bytes_sent: IntCounter,
    pub(crate) bytes_received: IntCounter,
    pub(crate) dns_lookups: IntCounter,
    pub(crate) dials: IntCounter,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Self> {
        let bytes = Opts::new(
            "portcullis_proxy_bytes_total",
            "Bytes sent to origins and received from them.",
        );
        let bytes = added(registry, IntCounterVec::new(bytes, &["direction"])?)?;
        let counter = |name, help| added(registry, IntCounter::new(name, help)?);
        let gauge = |name, help| added(registry, IntGauge::new(name, help)?);
        Ok(Self {
            connections: gauge("portcullis_proxy_connections", "Open client connections.")?,
            sessions: gauge("portcullis_proxy_sessions", "Sessions that the proxy knows.")?,
            linked: gauge("portcullis_proxy_linked", "1 while the proxy follows the mediator.")?,
            bytes_sent: bytes.with_label_values(&["sent"]),
            bytes_received: bytes.with_label_values(&["received"]),
            dns_lookups: counter(
                "portcullis_proxy_dns_lookups_total",
                "Names that were not in the DNS cache.",
            )?,
            dials: counter("portcullis_proxy_dials_total", "New connections to origins.")?,
        })
    }
}

fn added<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}
