//! What the proxy knows about callers, and the standing that follows from it for each account.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use portcullis_api::link::{Entry, Terms};
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_config::{Policies, SessionRules};

use crate::account::callers::{Account, Holder, Standing, lists};
use crate::account::password::{Login, Users};
use crate::account::record::Recorder;
use crate::upstream::resolver::Guard;

pub(crate) struct Known {
    policies: Arc<Policies>,
    pub(crate) users: Users,
    /// The mediator's last word.
    entries: HashMap<Principal, Entry>,
    addresses: HashMap<IpAddr, SessionId>,
    sessions: HashMap<SessionId, Session>,
    peers: HashMap<(Peer, Option<Login>), Arc<Account>>,
    /// Accounts of ended sessions, kept while they have connections or counts to record.
    ended: Vec<Arc<Account>>,
    recorder: Arc<Recorder>,
    guard: Arc<Guard>,
}

struct Session {
    account: Arc<Account>,
    rules: SessionRules,
    /// When its standing has to be worked out again.
    deadline: Option<Timestamp>,
}

impl Known {
    pub(crate) fn new(
        policies: Arc<Policies>,
        recorder: Arc<Recorder>,
        guard: Arc<Guard>,
    ) -> std::io::Result<Self> {
        let (users, failure) = Users::read(&policies.config.proxy.users);
        failure.map_or(Ok(()), Err)?;
        let (entries, addresses, sessions, peers, ended) = Default::default();
        Ok(Self { policies, users, entries, addresses, sessions, peers, ended, recorder, guard })
    }

    /// Puts new policies in force for every caller, and closes what they forbid.
    pub(crate) fn reload(&mut self, policies: Arc<Policies>) {
        let (users, failure) = Users::read(&policies.config.proxy.users);
        failure.iter().for_each(|error| tracing::error!("a user is locked out: {error}"));
        (self.policies, self.users) = (policies, users);
        self.review_peers(|_| true);
        self.sessions
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.review_session(id));
    }

    /// Takes the mediator's word about a principal, and says whether it is news.
    pub(crate) fn learn(&mut self, principal: &Principal, entry: &Entry) -> bool {
        if self.entries.get(principal).unwrap_or(&Entry::Clear) == entry {
            return false;
        }
        let old = match entry {
            Entry::Clear => self.entries.remove(principal),
            entry => self.entries.insert(principal.clone(), entry.clone()),
        };
        self.review(principal);
        if let Principal::Session(id) = principal {
            let address = |entry: &Entry| {
                if let Entry::Session(terms) = entry { terms.address } else { None }
            };
            let (left, taken) = (old.as_ref().and_then(address), address(entry));
            self.addresses.retain(|_, holder| holder != id);
            self.addresses.extend(taken.map(|ip| (ip, id.clone())));
            self.review_peers(|peer| {
                [left, taken].iter().flatten().any(|&ip| peer == Peer::Address(ip))
            });
        }
        true
    }

    pub(crate) fn principals(&self) -> impl Iterator<Item = &Principal> {
        self.entries.keys()
    }

    /// Works out a principal's standing again.
    pub(crate) fn review(&mut self, principal: &Principal) {
        match principal {
            Principal::Session(id) => self.review_session(id),
            Principal::Peer(reviewed) => self.review_peers(|peer| peer == *reviewed),
        }
    }

    /// Ends what has run out, and says when the next thing will.
    pub(crate) fn expire(&mut self, now: Timestamp) -> Option<Timestamp> {
        let due = self
            .sessions
            .iter()
            .filter(|(_, session)| session.deadline.is_some_and(|it| it <= now));
        due.map(|(id, _)| id.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.review_session(id));
        self.sessions.values().filter_map(|session| session.deadline).min()
    }

    fn review_session(&mut self, id: &SessionId) {
        let (principal, now) = (Principal::Session(id.clone()), Timestamp::now());
        let Some(Entry::Session(terms)) = self.entries.get(&principal) else {
            if let Some(Session { account, .. }) = self.sessions.remove(id) {
                account.change_standing(Standing::Ended, &self.guard);
                if let Some(tally) = account.tally() {
                    let traffic = std::mem::take(&mut *tally.lock()).into_traffic();
                    self.recorder.reports.tally(id.clone(), traffic);
                }
                self.ended.push(account);
            }
            return self.recorder.metrics.sessions.set(self.sessions.len() as i64);
        };
        let session = self.sessions.entry(id.clone()).or_insert_with(|| {
            let tally = terms.summary.then(Box::default);
            let holder = Holder::Session { id: id.clone(), labels: terms.labels.clone(), tally };
            Session {
                account: Account::new(self.recorder.clone(), holder, Standing::Ended),
                rules: SessionRules::or_nothing(terms, self.policies.config.limits.policy()),
                deadline: None,
            }
        });
        let standing = if terms.expires_at <= now {
            Standing::Ended
        } else if terms.quarantined || self.recorder.reports.holds(&principal) {
            Standing::Quarantined
        } else {
            Standing::Good(self.policies.for_session(terms, &session.rules, now))
        };
        session.deadline = terms.next_deadline(now);
        session.account.change_standing(standing, &self.guard);
        self.recorder.metrics.sessions.set(self.sessions.len() as i64);
    }

    fn review_peers(&self, chosen: impl Fn(Peer) -> bool) {
        for ((peer, login), account) in self.peers.iter().filter(|((peer, _), _)| chosen(*peer)) {
            account.change_standing(self.peer_standing(*peer, login.as_ref()), &self.guard);
        }
    }

    fn peer_standing(&self, peer: Peer, login: Option<&Login>) -> Standing {
        let principal = Principal::Peer(peer);
        match self.entries.get(&principal) {
            _ if !self.admits(peer) => Standing::Stranger,
            Some(Entry::Quarantined) => Standing::Quarantined,
            _ if self.recorder.reports.holds(&principal) => Standing::Quarantined,
            Some(_) => Standing::Ended,
            // A connection from before its address was bound.
            None if self.session_at(peer).is_some() => Standing::Ended,
            None if self.users.required && !login.is_some_and(|login| self.users.accept(login)) => {
                Standing::Anonymous
            }
            None => Standing::Good(self.policies.default.clone()),
        }
    }

    pub(crate) fn admits(&self, peer: Peer) -> bool {
        match peer {
            Peer::Address(ip) => lists(&self.policies.config.proxy.clients, ip),
            Peer::Uid(_) => true,
        }
    }

    pub(crate) fn admits_over_tls(&self, ip: IpAddr) -> bool {
        let tls = self.policies.config.proxy.tls.as_ref();
        tls.is_some_and(|tls| tls.clients.as_ref().is_none_or(|clients| lists(clients, ip)))
    }

    /// Where there can be neither users nor sessions, a password means nothing.
    pub(crate) fn has_passwords(&self) -> bool {
        self.users.required || !self.policies.config.standalone
    }

    pub(crate) fn peer(&mut self, peer: Peer, login: Option<Login>) -> Arc<Account> {
        let key = (peer, login);
        if let Some(account) = self.peers.get(&key) {
            return account.clone();
        }
        let holder = Holder::Peer { peer, user: key.1.as_ref().map(|login| login.name.clone()) };
        let account =
            Account::new(self.recorder.clone(), holder, self.peer_standing(peer, key.1.as_ref()));
        self.peers.insert(key, account.clone());
        account
    }

    pub(crate) fn session(&self, id: &SessionId) -> Option<Arc<Account>> {
        self.sessions.get(id).map(|session| session.account.clone())
    }

    pub(crate) fn session_at(&self, peer: Peer) -> Option<Arc<Account>> {
        let Peer::Address(ip) = peer else { return None };
        self.session(self.addresses.get(&ip)?)
    }

    pub(crate) fn session_of(&self, login: &Login) -> Option<Arc<Account>> {
        let id: SessionId = login.name.parse().ok()?;
        let terms = self.terms(&id)?;
        self.session(&id).filter(|_| login.has_password_hashed_as(&terms.password_sha256))
    }

    fn terms(&self, id: &SessionId) -> Option<&Terms> {
        match self.entries.get(&Principal::Session(id.clone()))? {
            Entry::Session(terms) => Some(terms),
            _ => None,
        }
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Arc<Account>> {
        self.peers
            .values()
            .chain(self.sessions.values().map(|session| &session.account))
            .chain(&self.ended)
    }

    pub(crate) fn forget_idle(&mut self, now: Instant) {
        let matters =
            |account: &Arc<Account>| Arc::strong_count(account) > 1 || !account.is_idle(now);
        self.peers.retain(|_, account| matters(account));
        self.ended.retain(matters);
    }
}
