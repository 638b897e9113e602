//! Tells the mediator what was refused, and whom the proxy has quarantined.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use portcullis_api::link::{Denials, Quarantine, REPORT, Refused, Report, Tally};
use portcullis_api::summary::Traffic;
use portcullis_api::{ClientError, Principal, SessionId};
use portcullis_events::{Event, Kind, Severity};
use portcullis_files::Store;
use serde::de::IgnoredAny;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Proxy;

const MAX_REFUSED: usize = 32;
const MAX_PRINCIPALS: usize = 1000;
const MAX_TALLIES: usize = 256;
/// So many of the largest fit one report.
const TALLIES_AT_ONCE: usize = 8;
/// Lets a storm's denials share a report.
const PAUSE: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(2);

/// What is waiting to be told.
pub(crate) struct Reports {
    denials: Mutex<HashMap<Principal, Denials>>,
    /// In force at the proxy until the mediator has taken them over.
    quarantines: Mutex<HashMap<Principal, Held>>,
    tallies: Mutex<VecDeque<Tally>>,
    started_at: Timestamp,
    news: Notify,
}

struct Held {
    quarantine: Quarantine,
    /// The event to raise if the mediator is not there to raise it.
    alert: Option<Box<Event>>,
    stored: bool,
}

impl Reports {
    pub(crate) fn new() -> Self {
        Self {
            denials: Mutex::default(),
            quarantines: Mutex::default(),
            tallies: Mutex::default(),
            started_at: Timestamp::now(),
            news: Notify::new(),
        }
    }

    pub(crate) fn tally(&self, session: SessionId, traffic: Traffic) {
        let mut tallies = self.tallies.lock();
        if tallies.len() < MAX_TALLIES {
            tallies.push_back(Tally { session, since: self.started_at, traffic });
        }
        self.news.notify_one();
    }

    fn take_tallies(&self) -> Vec<Tally> {
        let mut tallies = self.tallies.lock();
        let count = tallies.len().min(TALLIES_AT_ONCE);
        tallies.drain(..count).collect()
    }

    pub(crate) fn denial(&self, principal: Principal, is_strike: bool, refused: Option<Refused>) {
        let mut all = self.denials.lock();
        if all.len() >= MAX_PRINCIPALS && !all.contains_key(&principal) {
            return;
        }
        let none = |principal: &Principal| Denials {
            principal: principal.clone(),
            strikes: 0,
            refused: Vec::new(),
        };
        let denials = all.entry(principal).or_insert_with_key(none);
        denials.strikes = denials.strikes.saturating_add(is_strike.into());
        if let Some(new) = refused {
            let has_room = denials.refused.len() < MAX_REFUSED;
            match denials
                .refused
                .iter_mut()
                .find(|old| (&old.host, old.port, old.reason) == (&new.host, new.port, new.reason))
            {
                Some(old) => old.count += new.count,
                None if has_room => denials.refused.push(new),
                None => {}
            }
        }
        self.news.notify_one();
    }

    /// `about` is any event of the principal's, for its session and labels.
    pub(crate) fn quarantine(&self, quarantine: Quarantine, about: &Event) {
        let alert = Event {
            reason: Some(quarantine.reason),
            session: about.session.clone(),
            caller: about.caller.clone(),
            labels: about.labels.clone(),
            detail: Some(format!(
                "{}; the mediator is away, so credentials are revoked when it is back",
                quarantine.why
            )),
            ..Event::new(Kind::SessionQuarantined, Severity::Critical)
        };
        let principal = quarantine.principal.clone();
        self.quarantines.lock().entry(principal).or_insert(Held {
            quarantine,
            alert: Some(Box::new(alert)),
            stored: false,
        });
        self.news.notify_one();
    }

    pub(crate) fn holds(&self, principal: &Principal) -> bool {
        self.quarantines.lock().contains_key(principal)
    }
}

pub(crate) struct Reporter {
    proxy: Arc<Proxy>,
    store: Arc<Store<Quarantine>>,
}

impl Reporter {
    pub(crate) fn open(proxy: Arc<Proxy>, folder: &Path) -> anyhow::Result<Self> {
        let store = Store::<Quarantine>::open(folder.join("quarantines"))?;
        let held = store.load()?.into_iter().map(|(_, quarantine)| {
            (quarantine.principal.clone(), Held { quarantine, alert: None, stored: true })
        });
        proxy.recorder.reports.quarantines.lock().extend(held);
        Ok(Self { proxy, store: Arc::new(store) })
    }

    pub(crate) async fn run(self) {
        let reports = &self.proxy.recorder.reports;
        loop {
            // First, so that a session's last quarantine is in no later report than its tally.
            let tallies = reports.take_tallies();
            // They and the denials are told once or not at all: the audit log has them either way.
            let denials = std::mem::take(&mut *reports.denials.lock()).into_values().collect();
            let quarantines =
                reports.quarantines.lock().values().map(|held| held.quarantine.clone()).collect();
            let report = Report { denials, quarantines, tallies };
            if report.denials.is_empty()
                && report.quarantines.is_empty()
                && report.tallies.is_empty()
            {
                reports.news.notified().await;
                continue;
            }
            self.review(&report);
            let (told, ()) = tokio::join!(self.tell(&report), self.store_new());
            match told {
                Some(Ok(IgnoredAny)) => self.hand_over(&report).await,
                Some(Err(ClientError::Refused { .. })) => sleep(RETRY).await,
                _ => {
                    self.raise_alerts();
                    tokio::join!(self.store_new(), sleep(RETRY));
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn tell(&self, report: &Report) -> Option<Result<IgnoredAny, ClientError>> {
        timeout(PATIENCE, self.proxy.mediator.call(Method::POST, REPORT, Some(report))).await.ok()
    }

    /// A peer may have more accounts than the one that was caught.
    fn review(&self, report: &Report) {
        report
            .quarantines
            .iter()
            .for_each(|it| self.proxy.callers.known.lock().review(&it.principal));
    }

    async fn store_new(&self) {
        let new: Vec<Quarantine> = (self.proxy.recorder.reports.quarantines.lock().values_mut())
            .filter_map(|held| {
                (!std::mem::replace(&mut held.stored, true)).then(|| held.quarantine.clone())
            })
            .collect();
        self.on_disk(new, |store, key, quarantine| store.put(key, quarantine)).await;
    }

    async fn hand_over(&self, report: &Report) {
        for quarantine in &report.quarantines {
            self.proxy.recorder.reports.quarantines.lock().remove(&quarantine.principal);
        }
        self.review(report);
        self.on_disk(report.quarantines.clone(), |store, key, _| store.remove(key)).await;
    }

    fn raise_alerts(&self) {
        for held in self.proxy.recorder.reports.quarantines.lock().values_mut() {
            if let Some(alert) = held.alert.take() {
                (held.quarantine.alerted, held.stored) =
                    (self.proxy.recorder.audit.record(&alert).is_ok(), false);
            }
        }
    }

    async fn on_disk(
        &self,
        quarantines: Vec<Quarantine>,
        change: fn(&Store<Quarantine>, &str, &Quarantine) -> std::io::Result<()>,
    ) {
        for quarantine in quarantines {
            let store = self.store.clone();
            let changed = tokio::task::spawn_blocking(move || {
                change(&store, &quarantine.principal.to_string(), &quarantine)
            });
            if let Ok(Err(error)) = changed.await {
                tracing::error!("cannot store a quarantine: {error}");
            }
        }
    }
}
