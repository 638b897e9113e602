//! Asynchronous DNS, cached, with one query for a name however many ask at once.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use futures_util::future::{Either, select};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use moka::future::Cache;
use portcullis_config::Config;
use portcullis_policies::HostName;
use prometheus::IntCounter;
use tokio::time::timeout;

use crate::refusal::Refusal;

const CACHED_NAMES: u64 = 20_000;
const MAX_TTL: Duration = Duration::from_secs(300);
/// For a name that does not exist, and for an answer that lacks one family's.
const SHORT_TTL: Duration = Duration::from_secs(5);
const WAIT_FOR_V6: Duration = Duration::from_millis(50);
const WAIT_FOR_V4: Duration = Duration::from_secs(1);
const MAX_PER_FAMILY: usize = 16;

pub(crate) struct Dns {
    resolver: TokioResolver,
    cache: Cache<HostName, Found>,
    timeout: Duration,
    lookups: IntCounter,
}

#[derive(Clone)]
struct Found {
    addresses: Arc<[IpAddr]>,
    until: Instant,
}

impl Dns {
    pub(crate) fn new(config: &Config, lookups: IntCounter) -> anyhow::Result<Self> {
        let servers = config.dns.servers.iter().map(|server| {
            let mut config = NameServerConfig::udp_and_tcp(server.0.ip());
            config.connections.iter_mut().for_each(|connection| connection.port = server.0.port());
            config
        });
        let mut builder = if config.dns.servers.is_empty() {
            TokioResolver::builder_tokio()
                .context("cannot use /etc/resolv.conf; name the `servers` under [dns]")?
        } else {
            let servers = ResolverConfig::from_name_servers(servers.collect());
            TokioResolver::builder_with_config(servers, TokioRuntimeProvider::default())
        };
        let options = builder.options_mut();
        (options.positive_max_ttl, options.negative_max_ttl) = (Some(MAX_TTL), Some(SHORT_TTL));
        options.timeout = options.timeout.min(Duration::from_secs(3));
        let cache = Cache::builder().max_capacity(CACHED_NAMES).expire_after(Expiry).build();
        Ok(Self {
            resolver: builder.build()?,
            cache,
            timeout: config.limits.connect_timeout.0,
            lookups,
        })
    }

    pub(crate) async fn lookup(&self, name: &HostName) -> Result<Arc<[IpAddr]>, Refusal> {
        if let Some(found) = self.cache.get(name).await {
            return Ok(found.addresses);
        }
        let found =
            timeout(self.timeout, Box::pin(self.cache.try_get_with_by_ref(name, self.ask(name))))
                .await;
        found.map_err(|_| Refusal::DnsTimeout)?.map(|found| found.addresses).map_err(|error| {
            match &*error {
                NetError::Timeout => Refusal::DnsTimeout,
                error if error.is_nx_domain() => Refusal::Dns("there is no such name"),
                error if error.is_no_records_found() => Refusal::Dns("it has no address"),
                _ => Refusal::Dns("the DNS server failed, or cannot be reached"),
            }
        })
    }

    /// Both families' addresses, in turns, IPv6 first.
    async fn ask(&self, name: &HostName) -> Result<Found, NetError> {
        self.lookups.inc();
        // From labels, a name is fully qualified, so no search domain turns it into another.
        let name = Name::from_labels(name.as_str().split('.').map(str::as_bytes))?;
        let (v6, v4) =
            (pin!(self.family(&name, RecordType::AAAA)), pin!(self.family(&name, RecordType::A)));
        let (Either::Left((first, other)) | Either::Right((first, other))) = select(v6, v4).await;
        let Ok(first) = first else { return other.await };
        // IPv4 is waited for longer, since many hosts have no route for IPv6.
        let patience =
            if first.addresses.iter().any(IpAddr::is_ipv4) { WAIT_FOR_V6 } else { WAIT_FOR_V4 };
        let other = match timeout(patience, other).await {
            Ok(Ok(other)) => other,
            Ok(Err(_)) => return Ok(first),
            Err(_) => {
                return Ok(Found { until: first.until.min(Instant::now() + SHORT_TTL), ..first });
            }
        };
        let mut turns: Vec<_> =
            [&first, &other].iter().flat_map(|found| found.addresses.iter().enumerate()).collect();
        turns.sort_by_key(|(turn, ip)| (*turn, ip.is_ipv4()));
        Ok(Found {
            addresses: turns.into_iter().map(|(_, ip)| *ip).collect(),
            until: first.until.min(other.until),
        })
    }

    async fn family(&self, name: &Name, family: RecordType) -> Result<Found, NetError> {
        let lookup = self.resolver.lookup(name.clone(), family).await?;
        let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
        let addresses: Arc<[IpAddr]> = addresses.take(MAX_PER_FAMILY).collect();
        Ok(Found { addresses, until: lookup.valid_until() })
    }
}

struct Expiry;

impl moka::Expiry<HostName, Found> for Expiry {
    fn expire_after_create(&self, _: &HostName, found: &Found, now: Instant) -> Option<Duration> {
        Some(found.until.saturating_duration_since(now).min(MAX_TTL))
    }
}
