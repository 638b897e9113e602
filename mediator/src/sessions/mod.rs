//! Sessions and quarantines: who is in good standing, and under which terms.
//!
//! A change that allows more is stored before it is in force. One that allows less is in force first,
//! so that a slow or full disk cannot hold up a quarantine.

mod change;
mod disk;
mod end;
mod error;
mod folder;
mod followers;
mod keys;
mod quarantine;
mod recent;
mod session;
mod summaries;
mod table;
mod terms;

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use portcullis_api::link::Update;
use portcullis_api::{Principal, SessionId};
use portcullis_config::{SessionRules, Snapshot};
use portcullis_events::{Event, Kind, Severity};
use portcullis_policies::Policy;
use portcullis_service::Context;
use prometheus::IntGauge;
use tokio::sync::Notify;

use disk::Disk;
use folder::Folders;
use summaries::Summaries;
use table::{Live, Record, Table};

pub(crate) use error::Error;
pub(crate) use folder::Door;
pub(crate) use followers::{Follower, Followers};
pub(crate) use keys::{SessionKey, SessionKeys};
pub(crate) use quarantine::Cause;
pub(crate) use table::{Barred, Labels};

/// Begins to revoke all that a principal holds, and returns at once.
pub(crate) type Revoke = Box<dyn Fn(&Principal) + Send + Sync>;

pub(crate) struct Sessions {
    context: Context,
    table: Mutex<Table>,
    /// Held from reading a record until it is written, so that no write puts back an older one.
    disk: tokio::sync::Mutex<Arc<Disk>>,
    /// Says that something is in force and not yet stored.
    unsaved: Notify,
    folders: Folders,
    pub(crate) followers: Followers,
    summaries: Summaries,
    revoke: Revoke,
    live: IntGauge,
}

/// What a principal may do at one moment.
pub(crate) struct Standing {
    pub(crate) at: Timestamp,
    pub(crate) labels: Labels,
    /// Without the session's own hosts, which no token depends on.
    pub(crate) policy: Result<Arc<Policy>, Barred>,
    pub(crate) keys: Option<Arc<SessionKeys>>,
}

impl Sessions {
    /// Loads what is stored, ends what has expired meanwhile, and binds the sockets of the rest.
    pub(crate) async fn open(
        context: &Context,
        revoke: Revoke,
    ) -> anyhow::Result<(Arc<Self>, Vec<Door>)> {
        let state = context.fixed.state_dir.join("mediator");
        let disk = Disk::open(&state)?;
        let (records, marks) = disk.load()?;
        let live = IntGauge::new("portcullis_sessions_live", "Sessions that have not ended.")?;
        context.health.registry().register(Box::new(live.clone()))?;
        let sessions = Arc::new(Self {
            context: context.clone(),
            table: Mutex::new(Table { marks, ..Table::default() }),
            disk: Arc::new(disk).into(),
            unsaved: Notify::new(),
            folders: Folders::open(&context.fixed, &state)?,
            followers: Followers::open(state.join("linked"), context.is_supervised),
            summaries: Summaries::new(),
            revoke,
            live,
        });
        let mut doors = Vec::new();
        for (id, record) in records {
            let (open, closed) = tokio::sync::oneshot::channel();
            match sessions.folders.bind(&id, &record.terms, closed).await {
                Ok(door) => doors.push(door),
                Err(error) => tracing::error!("session {id} has no mediator socket: {error:#}"),
            }
            let rules = SessionRules::or_nothing(&record.terms, context.limits().policy());
            let keys = SessionKeys::expect(&record.terms.keys);
            sessions.table.lock().insert(id, Live::new(record, rules, keys, open));
            sessions.live.inc();
        }
        sessions.expire();
        context.shutdown.spawn(Arc::clone(&sessions).keep_time());
        context.shutdown.spawn(Arc::clone(&sessions).keep_saving());
        Ok((sessions, doors))
    }

    pub(crate) fn standing(&self, principal: &Principal, policies: &Snapshot) -> Standing {
        let table = self.table.lock();
        let at = Timestamp::now();
        let live = principal.session().and_then(|id| table.sessions.get(id));
        let policy = table.standing(principal, at).map(|()| match live {
            Some(live) => policies.for_credentials(&live.record.terms, &live.rules),
            None => Arc::clone(&policies.default.policy),
        });
        let keys = live.map(|live| Arc::clone(&live.keys));
        Standing { at, labels: table.labels(principal), policy, keys }
    }

    /// Whether it is in good standing, and no quarantine of it has begun at or after `since`.
    pub(crate) fn has_stood_since(&self, principal: &Principal, since: Timestamp) -> bool {
        let table = self.table.lock();
        table.standing(principal, Timestamp::now()).is_ok()
            && table.last_quarantine(principal).is_none_or(|it| it.since < since)
    }

    /// As [`Self::has_stood_since`], with the reason. If it has not, all that it holds is revoked.
    pub(crate) fn recheck(&self, principal: &Principal, since: Timestamp) -> Result<(), Barred> {
        if self.has_stood_since(principal, since) {
            return Ok(());
        }
        (self.revoke)(principal);
        self.table.lock().standing(principal, Timestamp::now()).and(Err(Barred::Quarantined))
    }

    /// What a follower has yet to hear.
    pub(crate) fn update_for(&self, follower: &Follower) -> Update {
        // Changes are told under this lock too, so an update never holds half of one.
        let table = self.table.lock();
        let news = follower.take_news();
        let whole = news.is_none();
        let principals = news.unwrap_or_else(|| table.principals().collect());
        // Peers first: an address is blocked before its session ends.
        let entries = principals.into_iter().rev().map(|it| (it.clone(), table.entry(&it)));
        Update { whole, entries: entries.collect() }
    }

    fn announce(&self, kind: Kind, id: &SessionId, record: &Record, detail: String) {
        self.record(&Event {
            session: Some(id.to_string()),
            caller: record.terms.address.map(|ip| ip.to_string()),
            labels: record.terms.labels.clone(),
            detail: Some(detail),
            ..Event::new(kind, Severity::Info)
        });
    }

    fn record(&self, event: &Event) {
        // The change stands either way, and a log that cannot be written shows in /readyz.
        let _ = self.context.audit.record(event);
    }
}
