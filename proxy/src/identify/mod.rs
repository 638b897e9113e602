//! Who is calling, and so which policy and which limits apply.

mod account;
mod password;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use http::header::PROXY_AUTHORIZATION;
use parking_lot::Mutex;
use portcullis_service::{Peer, Policies};

use crate::record::Recorder;
use crate::refusal::Refusal;
use crate::resolve::Guard;
pub(crate) use account::{Account, Place, Standing};
use password::{Login, Users};

/// A peer, and the account that it acts on.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) account: Arc<Account>,
}

pub(crate) struct Callers {
    recorder: Arc<Recorder>,
    /// One account for all who are not in `clients`, so that their number costs nothing.
    strangers: Arc<Account>,
    known: Mutex<Known>,
}

struct Known {
    policies: Arc<Policies>,
    users: Users,
    accounts: HashMap<(Peer, Option<Login>), Arc<Account>>,
}

impl Callers {
    pub(crate) fn new(policies: Arc<Policies>, recorder: Recorder) -> std::io::Result<Self> {
        let recorder = Arc::new(recorder);
        let (users, failure) = Users::read(&policies.config.proxy.users);
        failure.map_or(Ok(()), Err)?;
        Ok(Self {
            strangers: Account::new(recorder.clone(), None, Standing::Stranger),
            known: Mutex::new(Known { policies, users, accounts: HashMap::new() }),
            recorder,
        })
    }

    /// Who a new connection is from.
    pub(crate) fn identify(&self, peer: Peer) -> Caller {
        self.caller(&mut self.known.lock(), peer, None)
    }

    /// Who a request on that connection is from, if it has a password that makes it another's.
    pub(crate) fn authenticate(
        &self,
        connected: &Caller,
        headers: &HeaderMap,
    ) -> Result<Option<Caller>, Refusal> {
        let Some(header) = headers.get(PROXY_AUTHORIZATION) else { return Ok(None) };
        let mut known = self.known.lock();
        if !known.users.required || !known.admits(connected.peer) {
            return Ok(None);
        }
        let login = Login::parse(header).filter(|login| known.users.accept(login));
        Ok(Some(self.caller(
            &mut known,
            connected.peer,
            Some(login.ok_or(Refusal::WrongPassword)?),
        )))
    }

    fn caller(&self, known: &mut Known, peer: Peer, login: Option<Login>) -> Caller {
        if !known.admits(peer) {
            return Caller { peer, account: self.strangers.clone() };
        }
        let standing = known.standing(peer, login.as_ref());
        let account = known.accounts.entry((peer, login)).or_insert_with_key(|(_, login)| {
            Account::new(
                self.recorder.clone(),
                login.as_ref().map(|login| login.name.clone()),
                standing,
            )
        });
        Caller { peer, account: account.clone() }
    }

    /// Puts new policies in force for every caller, and closes what they forbid.
    pub(crate) fn reload(&self, policies: Arc<Policies>, guard: &Guard) {
        let (users, failure) = Users::read(&policies.config.proxy.users);
        failure.iter().for_each(|error| tracing::error!("a user is locked out: {error}"));
        let mut known = self.known.lock();
        (known.policies, known.users) = (policies, users);
        for ((peer, login), account) in &known.accounts {
            account.change_standing(known.standing(*peer, login.as_ref()), guard);
        }
    }

    /// Does what is due in every account, and forgets those that have nothing to remember.
    pub(crate) fn sweep(&self, now: Instant) {
        self.accounts().iter().for_each(|account| account.sweep(now));
        self.known
            .lock()
            .accounts
            .retain(|_, account| Arc::strong_count(account) > 1 || !account.is_idle(now));
    }

    /// Records all that is still open, as the process ends.
    pub(crate) fn close(&self) {
        self.accounts().iter().for_each(|account| account.close());
    }

    fn accounts(&self) -> Vec<Arc<Account>> {
        self.known.lock().accounts.values().chain([&self.strangers]).cloned().collect()
    }
}

impl Known {
    fn admits(&self, peer: Peer) -> bool {
        match peer {
            Peer::Address(ip) => {
                self.policies.config.proxy.clients.iter().any(|network| network.contains(ip))
            }
            Peer::Uid(_) => true,
        }
    }

    fn standing(&self, peer: Peer, login: Option<&Login>) -> Standing {
        if !self.admits(peer) {
            Standing::Stranger
        } else if self.users.required && !login.is_some_and(|login| self.users.accept(login)) {
            Standing::Anonymous
        } else {
            Standing::Good(self.policies.default.clone())
        }
    }
}
