//! Identify: who is asking, under which policy, and how much they have had already.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use portcullis_api::{Peer, Principal};
use portcullis_config::{Limits, LiveConfig, Snapshot};
use portcullis_events::{Event, Kind, Severity};
use portcullis_policies::{PerMinute, Policy};
use tokio::sync::watch;

use crate::error::Refusal;
use crate::sessions::{Barred, Labels, SessionKey, SessionKeys, Standing};

/// So many connections past the limit stay open to be told 429. Any more are closed unread.
const TOLD: u32 = 64;

pub(crate) struct Callers {
    policies: watch::Receiver<Arc<Snapshot>>,
    usage: Mutex<HashMap<Principal, Arc<Mutex<Usage>>>>,
}

#[derive(Default)]
struct Usage {
    admitted: u32,
    turned_away: u32,
    tokens: PerMinute,
    injections: PerMinute,
    denials: PerMinute,
    /// Refusals that have no event of their own, since the last sweep.
    unrecorded: u64,
}

/// An open connection, which counts against its principal until it is dropped.
pub(crate) struct Connection {
    peer: Peer,
    principal: Principal,
    usage: Arc<Mutex<Usage>>,
    over_limit: bool,
}

/// The asker of one request, with the policy in force as it began.
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) principal: Principal,
    /// Its session's labels.
    pub(crate) labels: Labels,
    /// If it is barred, its policy grants nothing.
    pub(crate) standing: Result<(), Barred>,
    /// When its standing was looked up.
    pub(crate) since: Timestamp,
    pub(crate) policy: Arc<Policy>,
    /// The config that was read with that policy.
    pub(crate) config: Arc<LiveConfig>,
    /// Its session's own.
    pub(crate) keys: Option<Arc<SessionKeys>>,
    limits: Limits,
    usage: Arc<Mutex<Usage>>,
}

impl Callers {
    pub(crate) fn new(policies: watch::Receiver<Arc<Snapshot>>) -> Self {
        Self { policies, usage: Mutex::default() }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.policies.borrow().config.limits
    }

    pub(crate) fn connect(&self, peer: Peer, principal: Principal) -> Option<Connection> {
        let usage = Arc::clone(self.usage.lock().entry(principal.clone()).or_default());
        let mut used = usage.lock();
        let over_limit = used.admitted >= self.limits().connections_per_caller.get();
        if over_limit && used.turned_away >= TOLD {
            used.unrecorded += 1;
            return None;
        }
        *used.open(over_limit) += 1;
        drop(used);
        Some(Connection { peer, principal, usage, over_limit })
    }

    pub(crate) fn identify(
        &self,
        connection: &Connection,
        look_up: impl FnOnce(&Principal, &Snapshot) -> Standing,
    ) -> Caller {
        let policies = Arc::clone(&self.policies.borrow());
        let Standing { at, labels, policy, keys } = look_up(&connection.principal, &policies);
        Caller {
            peer: connection.peer,
            principal: connection.principal.clone(),
            labels,
            standing: policy.clone().map(drop),
            since: at,
            policy: policy.unwrap_or_default(),
            config: Arc::clone(&policies.config),
            keys,
            limits: policies.config.limits,
            usage: Arc::clone(&connection.usage),
        }
    }

    /// Takes each caller's count of unrecorded refusals, and forgets those who have gone quiet.
    pub(crate) fn sweep(&self) -> Vec<(Principal, u64)> {
        let now = Instant::now();
        let mut floods = Vec::new();
        self.usage.lock().retain(|principal, usage| {
            let mut used = usage.lock();
            if used.unrecorded > 0 {
                floods.push((principal.clone(), std::mem::take(&mut used.unrecorded)));
            }
            Arc::strong_count(usage) > 1
                || [&used.tokens, &used.injections, &used.denials]
                    .iter()
                    .any(|rate| !rate.is_idle(now))
        });
        floods
    }
}

impl Usage {
    fn open(&mut self, over_limit: bool) -> &mut u32 {
        if over_limit { &mut self.turned_away } else { &mut self.admitted }
    }
}

impl Connection {
    pub(crate) fn is_over_limit(&self) -> bool {
        self.over_limit
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        *self.usage.lock().open(self.over_limit) -= 1;
    }
}

impl Caller {
    /// The key that its session brought for a credential. It goes before the config's.
    pub(crate) fn own_key(&self, credential: &str) -> Option<(&String, &SessionKey)> {
        self.keys.as_ref()?.get(credential)
    }

    /// An event that says who this is, and nothing else yet.
    pub(crate) fn event(&self, kind: Kind, severity: Severity) -> Event {
        Event {
            session: self.principal.session().map(ToString::to_string),
            caller: Some(self.peer.to_string()),
            labels: self.labels.clone(),
            ..Event::new(kind, severity)
        }
    }

    pub(crate) fn take_token(&self) -> Result<(), Refusal> {
        let limit = self.limits.tokens_per_minute;
        let taken = self.usage.lock().tokens.take(limit, Instant::now());
        taken.map_err(|wait| Refusal::TooOften { name: "tokens_per_minute", limit, wait })
    }

    pub(crate) fn take_injection(&self) -> Result<(), Refusal> {
        let limit = self.limits.injections_per_minute;
        let taken = self.usage.lock().injections.take(limit, Instant::now());
        taken.map_err(|wait| Refusal::TooOften { name: "injections_per_minute", limit, wait })
    }

    /// Whether a refusal may have its own event. If not, it is counted for the next sweep.
    pub(crate) fn take_denial(&self) -> Result<(), Refusal> {
        let limit = self.limits.denials_per_minute;
        let mut used = self.usage.lock();
        used.denials.take(limit, Instant::now()).map_err(|wait| {
            used.unrecorded += 1;
            Refusal::TooOften { name: "denials_per_minute", limit, wait }
        })
    }

    #[cfg(test)]
    pub(crate) fn under(policy: Policy, config: LiveConfig) -> Self {
        let policy = Arc::new(policy);
        let limits = Limits::default();
        let peer = Peer::Uid(7);
        Self {
            peer,
            principal: Principal::Peer(peer),
            labels: Labels::new(),
            standing: Ok(()),
            since: Timestamp::now(),
            policy,
            config: Arc::new(config),
            keys: None,
            limits,
            usage: Arc::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_of_each() -> Callers {
        let limits = "limits = { connections_per_caller = 1, tokens_per_minute = 1, denials_per_minute = 1 }";
        let config = portcullis_config::Config::from_text(limits).unwrap();
        Callers::new(watch::channel(Arc::new(Snapshot::load(config.live).unwrap())).1)
    }

    /// All of them run as one user.
    fn session(number: u32) -> Principal {
        number.to_string().parse().unwrap()
    }

    fn identify(callers: &Callers, number: u32) -> Caller {
        let good = Standing {
            keys: None,
            at: Timestamp::now(),
            labels: Labels::new(),
            policy: Ok(Arc::default()),
        };
        callers.identify(&callers.connect(Peer::Uid(7), session(number)).unwrap(), |_, _| good)
    }

    #[test]
    fn connections_are_bounded_for_each_caller_alone() {
        let callers = one_of_each();
        let mut open: Vec<_> =
            (0..1000).filter_map(|_| callers.connect(Peer::Uid(7), session(1))).collect();
        assert_eq!(open.len(), 1 + TOLD as usize);
        assert!(open[1..].iter().all(Connection::is_over_limit));
        assert!(!callers.connect(Peer::Uid(7), session(2)).unwrap().is_over_limit());
        drop(open.remove(0));
        assert!(!callers.connect(Peer::Uid(7), session(1)).unwrap().is_over_limit());
    }

    #[test]
    fn reconnecting_gives_no_new_allowance() {
        let callers = one_of_each();
        let caller = |number| identify(&callers, number);
        assert!(caller(1).take_token().is_ok());
        callers.sweep();
        assert!(caller(1).take_token().is_err());
        assert!(caller(2).take_token().is_ok());
    }

    #[test]
    fn flood_of_denials_is_one_count() {
        let callers = one_of_each();
        let caller = identify(&callers, 1);
        assert_eq!((0..50).filter(|_| caller.take_denial().is_ok()).count(), 1);
        assert_eq!(callers.sweep(), [(session(1), 49)]);
        assert_eq!(callers.sweep(), []);
        assert!(caller.take_token().is_ok());
    }
}
