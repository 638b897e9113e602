//! The proxy's own metrics. Decisions are counted where they are logged.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) connections: IntGauge,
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
        Ok(Self {
            connections: added(
                registry,
                IntGauge::new("portcullis_proxy_connections", "Open client connections.")?,
            )?,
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
