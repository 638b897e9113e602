//! Sessions and callers as an operator sees them.

use jiff::Timestamp;
use portcullis_api::link::Base;
use portcullis_api::session::{Allowed, Caller, Session, State};
use portcullis_api::{Peer, Principal, SessionId};

use super::recent::KEPT;
use super::table::{Live, Record, Table};
use super::{Barred, Error, Sessions, folder, terms};

impl Sessions {
    pub(crate) fn show(&self, id: &SessionId) -> Result<Session, Error> {
        self.table.lock().live(id, Timestamp::now()).map(|live| live.view(id))
    }

    /// The oldest first.
    pub(crate) fn list(&self) -> Vec<Session> {
        self.expire();
        let mut all: Vec<_> =
            self.table.lock().sessions.iter().map(|(id, it)| it.view(id)).collect();
        all.sort_by_key(|session| session.created_at);
        all
    }

    pub(crate) fn show_caller(&self, peer: Peer) -> Caller {
        self.table.lock().caller(peer)
    }

    pub(crate) fn list_callers(&self) -> Vec<Caller> {
        let table = self.table.lock();
        let marked = table.marks.keys().map(|&peer| table.caller(peer));
        marked.filter(|caller| caller.state != State::Active).collect()
    }
}

impl Table {
    fn caller(&self, peer: Peer) -> Caller {
        let now = Timestamp::now();
        let holder = self.holder(peer);
        let mut principal = Principal::Peer(peer);
        if let (Some(id), Err(Barred::Held)) = (holder, self.standing(&principal, now)) {
            principal = Principal::Session(id.clone());
        }
        let (state, quarantine) = match self.standing(&principal, now) {
            Ok(()) => (State::Active, None),
            Err(Barred::Quarantined) => (State::Quarantined, self.last_quarantine(&principal)),
            Err(_) => (State::Vacated, None),
        };
        let session = holder.or_else(|| self.marks.get(&peer)?.vacated_by.as_ref()).cloned();
        Caller { caller: peer, state, session, quarantine: quarantine.cloned() }
    }
}

impl Live {
    pub(super) fn view(&self, id: &SessionId) -> Session {
        Session {
            refused_hosts: self.lately.hosts.clone(),
            refused_credentials: self.lately.credentials.iter().take(KEPT).cloned().collect(),
            ..self.record.view(id)
        }
    }
}

impl Record {
    pub(super) fn view(&self, id: &SessionId) -> Session {
        let terms = &self.terms;
        let now = Timestamp::now();
        let current = terms.allow.iter().filter(|it| it.until.is_none_or(|until| until > now));
        Session {
            id: id.clone(),
            state: if terms.quarantined { State::Quarantined } else { State::Active },
            policy: if let Base::Named(name) = &terms.base { Some(name.clone()) } else { None },
            own_policy: if let Base::Own(own) = &terms.base { Some(own.clone()) } else { None },
            presets: terms.presets.clone(),
            allow_only: terms.base == Base::DeniesOnly,
            allow: current
                .map(|it| Allowed { host: terms::spelling(it), until: it.until })
                .collect(),
            address: terms.address,
            labels: terms.labels.clone(),
            created_at: self.created_at,
            expires_at: terms.expires_at,
            proxy_socket: terms.proxy_socket.clone(),
            mediator_socket: folder::mediator_socket(terms),
            proxy_url: None,
            ca_certificate: None,
            quarantine: self.last_quarantine.clone().filter(|_| terms.quarantined),
            refused_hosts: Vec::new(),
            refused_credentials: Vec::new(),
            warnings: Vec::new(),
        }
    }
}
