//! Asynchronous DNS, cached, with one query for a name however many ask at once.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::select;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::parse_resolv_conf;
use hickory_resolver::{Hosts, TokioResolver};
use moka::future::Cache;
use portcullis_config::{DnsConfig, DnsServer};
use portcullis_files::open_file;
use portcullis_policies::HostName;
use prometheus::IntCounter;
use tokio::time::{Instant, timeout};

use crate::refusal::Refusal;

const CACHED_NAMES: u64 = 20_000;
const MAX_TTL: Duration = Duration::from_secs(300);
/// For a name that does not exist, and for an answer that lacks one family's.
const SHORT_TTL: Duration = Duration::from_secs(5);
const WAIT_FOR_V6: Duration = Duration::from_millis(50);
const WAIT_FOR_V4: Duration = Duration::from_secs(1);
const MAX_PER_FAMILY: usize = 16;

pub(super) struct Dns {
    settings: Settings,
    resolver: TokioResolver,
    cache: Cache<HostName, Found>,
}

/// All that a resolver is made from.
#[derive(PartialEq)]
struct Settings {
    servers: Vec<DnsServer>,
    /// Read only if the config names no servers.
    resolv_conf: Vec<u8>,
    hosts_file: Vec<u8>,
}

#[derive(Clone)]
struct Found {
    addresses: Arc<[IpAddr]>,
    until: Instant,
}

impl Dns {
    /// Gives `old` back, with its cache, if nothing has changed.
    pub(super) fn new(config: &DnsConfig, old: Option<&Arc<Self>>) -> anyhow::Result<Arc<Self>> {
        const NO_SERVERS: &str = "cannot use /etc/resolv.conf; name the `servers` under [dns]";
        let uses_system = config.servers.is_empty();
        let settings = Settings {
            servers: config.servers.clone(),
            resolv_conf: if uses_system {
                read("/etc/resolv.conf").context(NO_SERVERS)?
            } else {
                Vec::new()
            },
            // As for libc, a file that cannot be read has no entries.
            hosts_file: read("/etc/hosts").unwrap_or_default(),
        };
        if let Some(old) = old.filter(|old| old.settings == settings) {
            return Ok(old.clone());
        }
        let (servers, mut options) = if uses_system {
            parse_resolv_conf(&settings.resolv_conf).context(NO_SERVERS)?
        } else {
            let servers = settings.servers.iter().map(name_server).collect();
            (ResolverConfig::from_name_servers(servers), ResolverOpts::default())
        };
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(SHORT_TTL);
        options.timeout = options.timeout.min(Duration::from_secs(3));
        options.use_hosts_file = ResolveHosts::Never;
        let builder = TokioResolver::builder_with_config(servers, TokioRuntimeProvider::default());
        let mut resolver = builder.with_options(options).build()?;
        let mut hosts = Hosts::default();
        if let Err(error) = hosts.read_hosts_conf(&settings.hosts_file[..]) {
            tracing::warn!("cannot read all of /etc/hosts: {error}");
        }
        resolver.set_hosts(Arc::new(hosts));
        let cache = Cache::builder().max_capacity(CACHED_NAMES).expire_after(Expiry).build();
        Ok(Arc::new(Self { settings, resolver, cache }))
    }

    /// `misses` counts the names that were not in the cache.
    pub(super) async fn lookup(
        &self,
        name: &HostName,
        limit: Duration,
        misses: &IntCounter,
    ) -> Result<Arc<[IpAddr]>, Refusal> {
        if let Some(found) = self.cache.get(name).await {
            return Ok(found.addresses);
        }
        tracing::debug!(name = name.as_str(), "asking DNS");
        let loading = Box::pin(self.cache.try_get_with_by_ref(name, self.query(name, misses)));
        match timeout(limit, loading).await {
            Ok(Ok(found)) => Ok(found.addresses),
            Ok(Err(error)) => Err(refusal_for(&error)),
            Err(_) => Err(Refusal::DnsTimeout),
        }
    }

    async fn query(&self, name: &HostName, misses: &IntCounter) -> Result<Found, NetError> {
        misses.inc();
        // From labels, a name is fully qualified, so no search domain turns it into another.
        let name = Name::from_labels(name.as_str().split('.').map(str::as_bytes))?;
        both_families(self.family(&name, RecordType::AAAA), self.family(&name, RecordType::A)).await
    }

    async fn family(&self, name: &Name, family: RecordType) -> Result<Found, NetError> {
        let lookup = self.resolver.lookup(name.clone(), family).await?;
        let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
        let addresses: Arc<[IpAddr]> = addresses.take(MAX_PER_FAMILY).collect();
        Ok(Found { addresses, until: lookup.valid_until().into() })
    }
}

/// Both families' addresses, in turns, IPv6 first.
async fn both_families<F>(v6: F, v4: F) -> Result<Found, NetError>
where
    F: Future<Output = Result<Found, NetError>>,
{
    let v6 = pin!(v6);
    let v4 = pin!(v4);
    let (first, other) = select(v6, v4).await.factor_first();
    let Ok(first) = first else { return other.await };
    // IPv4 is waited for longer, since many hosts have no route for IPv6.
    let wait = if first.addresses.iter().any(IpAddr::is_ipv4) { WAIT_FOR_V6 } else { WAIT_FOR_V4 };
    let other = match timeout(wait, other).await {
        Ok(Ok(other)) => other,
        Ok(Err(_)) => return Ok(first),
        Err(_) => return Ok(Found { until: first.until.min(Instant::now() + SHORT_TTL), ..first }),
    };
    let mut turns: Vec<_> =
        [&first, &other].iter().flat_map(|found| found.addresses.iter().enumerate()).collect();
    turns.sort_by_key(|(turn, ip)| (*turn, ip.is_ipv4()));
    Ok(Found {
        addresses: turns.into_iter().map(|(_, ip)| *ip).collect(),
        until: first.until.min(other.until),
    })
}

/// Through [`open_file`], since a confined proxy cannot open a file that has been replaced.
fn read(path: &str) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_file(Path::new(path))?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn name_server(&DnsServer(address): &DnsServer) -> NameServerConfig {
    let mut config = NameServerConfig::udp_and_tcp(address.ip());
    config.connections.iter_mut().for_each(|connection| connection.port = address.port());
    config
}

fn refusal_for(error: &NetError) -> Refusal {
    match error {
        NetError::Timeout => Refusal::DnsTimeout,
        error if error.is_nx_domain() => Refusal::Dns("there is no such name"),
        error if error.is_no_records_found() => Refusal::Dns("it has no address"),
        _ => Refusal::Dns("the DNS server failed, or cannot be reached"),
    }
}

struct Expiry;

impl moka::Expiry<HostName, Found> for Expiry {
    fn expire_after_create(
        &self,
        _: &HostName,
        found: &Found,
        now: std::time::Instant,
    ) -> Option<Duration> {
        Some(found.until.saturating_duration_since(now.into()).min(MAX_TTL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No addresses stand for a failure.
    async fn answer(milliseconds: u64, addresses: &[&str]) -> Result<Found, NetError> {
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        if addresses.is_empty() {
            return Err(NetError::Timeout);
        }
        let addresses = addresses.iter().map(|ip| ip.parse::<IpAddr>().unwrap()).collect();
        Ok(Found { addresses, until: Instant::now() + MAX_TTL })
    }

    fn shown(found: &Found) -> Vec<String> {
        found.addresses.iter().map(ToString::to_string).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_families_take_turns_with_ipv6_first() {
        let found = both_families(answer(40, &["::1", "::2"]), answer(0, &["1.0.0.1", "1.0.0.2"]));
        assert_eq!(shown(&found.await.unwrap()), ["::1", "1.0.0.1", "::2", "1.0.0.2"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_family_is_left_behind_and_soon_asked_for_again() {
        for (v6, v4, kept, waited) in
            [(9000, 0, "1.0.0.1", WAIT_FOR_V6), (0, 9000, "::1", WAIT_FOR_V4)]
        {
            let start = Instant::now();
            let found =
                both_families(answer(v6, &["::1"]), answer(v4, &["1.0.0.1"])).await.unwrap();
            assert_eq!(shown(&found), [kept]);
            assert_eq!(start.elapsed(), waited);
            assert_eq!(found.until - Instant::now(), SHORT_TTL);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_family_that_fails_leaves_the_other_all_its_time() {
        let found = both_families(answer(0, &[]), answer(5000, &["1.0.0.1"])).await;
        assert_eq!(shown(&found.unwrap()), ["1.0.0.1"]);
        assert!(both_families(answer(0, &[]), answer(1, &[])).await.is_err());
    }
}
