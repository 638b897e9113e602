//! From a permit to the addresses that may be dialled for it.

use std::net::IpAddr;
use std::sync::Arc;

use portcullis_config::{LiveConfig, Via};
use portcullis_policies::{Host, HostName, HostPattern, Permit, Target};

use super::ThisHost;
use super::guard::{CheckedAddr, Guard};
use crate::account::{Route, Rules};
use crate::refusal::Refusal;

pub(crate) struct Resolver(Guard);

impl Resolver {
    pub(crate) fn new(config: Arc<LiveConfig>, this_host: Arc<ThisHost>) -> Self {
        Self(Guard { config, this_host })
    }

    pub(super) fn with_config(&self, config: Arc<LiveConfig>) -> Self {
        Self::new(config, self.0.this_host.clone())
    }

    /// The addresses to try, in order: the target's, or those of the parent that its traffic takes.
    /// `lookup` asks DNS, and is called for no other name than one of those two.
    pub(super) async fn resolve<'a, F>(
        &'a self,
        permit: &'a Permit,
        lookup: impl FnOnce(&'a HostName) -> F,
    ) -> Result<Vec<CheckedAddr>, Refusal>
    where
        F: Future<Output = Result<Arc<[IpAddr]>, Refusal>>,
    {
        let parent = self.parent(permit);
        let host = &parent.unwrap_or(permit.target()).host;
        match (self.fixed_addresses(host), host) {
            (None, Host::Name(name)) => self.check(permit, parent, &lookup(name).await?),
            (fixed, _) => self.check(permit, parent, fixed.unwrap_or_default()),
        }
    }

    /// All of [`Self::resolve`]'s verdict that can be had without DNS.
    pub(crate) fn check_without_dns(&self, permit: &Permit) -> Result<(), Refusal> {
        let parent = self.parent(permit);
        match (self.fixed_addresses(&parent.unwrap_or(permit.target()).host), parent) {
            (Some(addresses), _) => self.check(permit, parent, addresses).map(drop),
            (None, Some(_)) => self.check_route(permit, Route::Parent),
            (None, None) => Ok(()),
        }
    }

    /// Whether a connection that is already open may serve this permit.
    pub(super) fn check_route(&self, permit: &Permit, route: Route) -> Result<(), Refusal> {
        if route != Route::Parent && self.parent(permit).is_some() {
            return Err(Refusal::Parent("the config now sends this host through one".into()));
        }
        self.0.check_route(permit, route)
    }

    /// Where a connection for this permit is made to: its parent, or else its target.
    pub(super) fn next_hop<'a>(&'a self, permit: &'a Permit) -> &'a Target {
        self.parent(permit).unwrap_or(permit.target())
    }

    /// What accounts need of this resolver's config.
    pub(crate) fn account_rules(self: &Arc<Self>) -> Rules {
        let resolver = self.clone();
        let check_route =
            Box::new(move |permit: &Permit, route| resolver.check_route(permit, route));
        Rules { limits: self.0.config.limits, check_route }
    }

    fn check(
        &self,
        permit: &Permit,
        parent: Option<&Target>,
        addresses: &[IpAddr],
    ) -> Result<Vec<CheckedAddr>, Refusal> {
        match parent {
            Some(parent) => self.0.check_parent(permit, addresses, parent.port),
            None => self.0.check_all(permit, addresses),
        }
    }

    fn parent(&self, permit: &Permit) -> Option<&Target> {
        let entry = self.0.config.parents.iter().find(|it| it.serves(&permit.target().host))?;
        match &entry.via {
            Via::Proxy(address) => Some(address),
            Via::Direct => None,
        }
    }

    /// A host's addresses, where no DNS server is needed. The narrowest entry in `[dns.hosts]` wins.
    fn fixed_addresses<'a>(&'a self, host: &'a Host) -> Option<&'a [IpAddr]> {
        if let Host::Ip(ip) = host {
            return Some(std::slice::from_ref(ip));
        }
        let entries = self.0.config.dns.hosts.iter().filter(|(pattern, _)| pattern.matches(host));
        let narrowest = entries.max_by_key(|(pattern, _)| match pattern {
            HostPattern::Exact(_) => usize::MAX,
            HostPattern::Subdomains(domain) => domain.as_str().len(),
        });
        narrowest.map(|(_, addresses)| addresses.as_slice())
    }
}

#[cfg(test)]
mod tests {
    use portcullis_config::Config;
    use portcullis_files::Source;
    use portcullis_policies::Policy;

    use super::*;

    const POLICY: &str = "allow = [{ host = '*.a.test', ports = 'any' }, { host = '10.0.0.9' }]";

    /// The names that DNS was asked for, and the outcome. DNS gives `answer` for any name.
    async fn resolve(
        config: &str,
        target: &str,
        answer: &[&str],
    ) -> (Vec<String>, Result<Vec<CheckedAddr>, Refusal>) {
        let this_host = ThisHost::new(vec!["0.0.0.0:8888".parse().unwrap()]).unwrap();
        let resolver = Resolver::new(Config::from_text(config).unwrap().live.into(), this_host);
        let policy = Policy::parse(&Source::new("policy", POLICY)).unwrap();
        let permit = policy.decide(&Target::parse(target, Some(443)).unwrap()).unwrap();
        let mut asked = Vec::new();
        let lookup = |name: &HostName| {
            asked.push(name.as_str().to_owned());
            async { Ok(answer.iter().map(|ip| ip.parse::<IpAddr>().unwrap()).collect()) }
        };
        let outcome = resolver.resolve(&permit, lookup).await;
        (asked, outcome)
    }

    fn sockets(outcome: Result<Vec<CheckedAddr>, Refusal>) -> Vec<String> {
        outcome.unwrap().iter().map(|address| address.socket().to_string()).collect()
    }

    #[tokio::test]
    async fn only_the_addresses_that_the_guard_passes_are_dialled() {
        let answer = ["10.0.0.1", "1.1.1.1", "::ffff:127.0.0.1"];
        assert_eq!(sockets(resolve("", "x.a.test", &answer).await.1), ["1.1.1.1:443"]);
        let internal = "proxy.internal = { 'x.a.test' = ['10.0.0.0/8'] }";
        let (_, outcome) = resolve(internal, "x.a.test", &answer).await;
        assert_eq!(sockets(outcome), ["10.0.0.1:443", "1.1.1.1:443"]);
        let (_, outcome) = resolve(internal, "y.a.test", &answer[..1]).await;
        assert!(matches!(outcome, Err(Refusal::Address(..))));
    }

    #[tokio::test]
    async fn the_proxys_own_listener_is_refused_even_where_loopback_is_listed() {
        let internal = "proxy.internal = { 'x.a.test' = ['127.0.0.0/8'] }";
        let (_, outcome) = resolve(internal, "x.a.test:8888", &["127.0.0.9"]).await;
        assert!(matches!(outcome, Err(Refusal::Loop(_))));
    }

    #[tokio::test]
    async fn the_narrowest_fixed_name_wins_and_is_never_looked_up() {
        let hosts = "dns.hosts = { '*.a.test' = ['1.0.0.1'], '*.b.a.test' = ['1.0.0.2'], 'c.b.a.test' = ['1.0.0.3'] }";
        for (host, socket) in [
            ("x.a.test", "1.0.0.1:443"),
            ("x.b.a.test", "1.0.0.2:443"),
            ("c.b.a.test", "1.0.0.3:443"),
        ] {
            let (asked, outcome) = resolve(hosts, host, &[]).await;
            assert!(asked.is_empty());
            assert_eq!(sockets(outcome), [socket]);
        }
    }

    #[tokio::test]
    async fn behind_a_parent_only_its_name_is_looked_up_and_an_address_is_still_guarded() {
        let parent = "proxy.parents = [{ via = 'parent.test:3128' }]";
        let (asked, outcome) = resolve(parent, "x.a.test", &["10.0.0.1"]).await;
        assert_eq!(asked, ["parent.test"]);
        assert_eq!(sockets(outcome), ["10.0.0.1:3128"]);
        let (_, outcome) = resolve(parent, "10.0.0.9", &["10.0.0.1"]).await;
        assert!(matches!(outcome, Err(Refusal::Address(..))));
    }
}
