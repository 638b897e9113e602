//! Creating and widening a session. Each is stored before it is in force.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use portcullis_api::link::{Allowance, Base, Terms};
use portcullis_api::session::{Allow, Extend, NewSession, Session};
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_config::SessionRules;
use portcullis_events::Kind;
use portcullis_policies::HostPattern;
use secrecy::SecretString;

use super::disk::{Disk, Write};
use super::table::{Live, Record};
use super::terms::{self, random_hex};
use super::{Door, Error, SessionKeys, Sessions, folder};

const DEFAULT_TTL: u64 = 300;

pub(crate) struct Created {
    pub(crate) session: Session,
    pub(crate) password: SecretString,
    pub(crate) door: Door,
}

impl Sessions {
    pub(crate) async fn create(&self, new: NewSession) -> Result<Created, Error> {
        let id = match new.id.clone() {
            Some(id) => id,
            None => new_id().map_err(Error::NotMade)?,
        };
        let password = random_hex(24).map_err(Error::NotMade)?;
        // An expired session may still hold the address.
        self.expire();
        let record = self.draft(&new, &password)?;
        let keys = SessionKeys::expect(&record.terms.keys);
        keys.supply(new.keys)?;
        let policies = self.context.snapshot();
        let rules = terms::rules(&record.terms, &policies.config)?;
        let disk = self.disk.lock().await;
        self.check_free(&disk, &id, &record.terms)?;

        let (open, closed) = tokio::sync::oneshot::channel();
        let made = async {
            let door =
                self.folders.bind(&id, &record.terms, closed).await.map_err(Error::NotMade)?;
            disk.write_first(Write::Session(id.clone(), Box::new(record.clone()))).await?;
            Ok::<_, Error>(door)
        };
        let door = made.await.inspect_err(|_| folder::remove(&record.terms))?;
        self.announce(Kind::SessionCreated, &id, &record, summary(&record.terms));
        let warnings = self.warnings(&record.terms, &rules, &record.terms.allow);
        let session = Session { warnings, ..record.view(&id) };

        // What the address got before would be out of reach of this session's quarantine.
        let earlier =
            record.terms.address.map(|ip| Principal::Peer(portcullis_api::Peer::Address(ip)));
        let mut table = self.table.lock();
        table.insert(id.clone(), Live::new(record, rules, keys, open));
        earlier.iter().for_each(|peer| (self.revoke)(peer));
        self.followers.tell(&Principal::Session(id));
        self.live.inc();
        Ok(Created { session, password: password.into(), door })
    }

    /// Never shortens an allowance that is there.
    pub(crate) async fn allow(&self, id: &SessionId, allow: Allow) -> Result<Session, Error> {
        let new = terms::allowance(&allow.host, allow.ttl.map(terms::deadline).transpose()?)?;
        let now = Timestamp::now();
        let record = self.amend(id, |Terms { allow, .. }| {
            allow.retain(|it| it.until.is_none_or(|until| until > now));
            match allow.iter_mut().find(|it| (&it.host, it.port) == (&new.host, new.port)) {
                Some(old) => old.until = old.until.zip(new.until).map(|(old, new)| old.max(new)),
                None => allow.push(new.clone()),
            }
        });
        let record = record.await?;
        let until = new.until.map_or("it ends".to_owned(), |until| format!("{until:.0}"));
        let detail = format!("allowed {} until {until}", terms::spelling(&new));
        self.announce(Kind::SessionChanged, id, &record, detail);

        let mut warnings = Vec::new();
        if let Some(live) = self.table.lock().sessions.get_mut(id) {
            warnings = self.warnings(&record.terms, &live.rules, std::slice::from_ref(&new));
            if warnings.is_empty() {
                live.lately.hosts.retain(|it| !opens(&new, &it.host, it.port));
            }
        }
        Ok(Session { warnings, ..self.show(id)? })
    }

    pub(crate) async fn extend(&self, id: &SessionId, extend: Extend) -> Result<Session, Error> {
        let until = terms::deadline(extend.ttl)?;
        self.table.lock().live(id, Timestamp::now())?.keys.supply(extend.keys)?;
        let record = self.amend(id, |terms| terms.expires_at = until).await?;
        self.announce(Kind::SessionChanged, id, &record, format!("expires at {until:.0}"));
        self.show(id)
    }

    /// As [`Self::extend`], for a routine that would fill the log.
    pub(crate) async fn renew(&self, id: &SessionId, ttl: u64) -> Result<(), Error> {
        let until = terms::deadline(ttl)?;
        self.amend(id, |terms| terms.expires_at = until).await.map(drop)
    }

    /// Makes the change to the file, and then again to what is in force, where a quarantine may have
    /// come meanwhile.
    pub(super) async fn amend(
        &self,
        id: &SessionId,
        change: impl Fn(&mut Terms),
    ) -> Result<Record, Error> {
        let disk = self.disk.lock().await;
        let mut record = self.table.lock().live(id, Timestamp::now())?.record.clone();
        change(&mut record.terms);
        terms::bounded(&record.terms.allow)?;
        disk.write_first(Write::Session(id.clone(), Box::new(record.clone()))).await?;

        let mut table = self.table.lock();
        let live = table.sessions.get_mut(id).ok_or_else(|| Error::no_session(id))?;
        change(&mut live.record.terms);
        self.followers.tell(&Principal::Session(id.clone()));
        Ok(record)
    }

    fn draft(&self, new: &NewSession, password: &str) -> Result<Record, Error> {
        let created_at = Timestamp::now();
        let base = terms::base(new, &self.context.live.borrow())?;
        let terms = Terms {
            base,
            allow: terms::allowances(new.allow.as_deref().unwrap_or_default())?,
            presets: terms::presets(&new.presets),
            keys: new.keys.0.keys().cloned().collect(),
            summary: new.summary,
            expires_at: terms::deadline(new.ttl.unwrap_or(DEFAULT_TTL))?,
            quarantined: false,
            address: new.address.map(terms::address).transpose()?,
            password_sha256: STANDARD.encode(digest(&SHA256, password.as_bytes())),
            labels: terms::labels(new.labels.clone().unwrap_or_default())?,
            proxy_socket: self.folders.choose().map_err(Error::NotMade)?,
        };
        Ok(Record { terms, created_at, last_quarantine: None })
    }

    fn check_free(&self, disk: &Disk, id: &SessionId, terms: &Terms) -> Result<(), Error> {
        let has_ended = disk.has_ended(id).map_err(|cause| Error::NotMade(cause.into()))?;
        let table = self.table.lock();
        let is_ending = table.unsaved.contains(&Principal::Session(id.clone()));
        if has_ended || is_ending || table.sessions.contains_key(id) {
            return Err(Error::Conflict(format!("the id {id} has been used; choose another")));
        }
        let Some(peer) = terms.address.map(Peer::Address) else { return Ok(()) };
        if let Some(holder) = table.holder(peer) {
            return Err(Error::Conflict(format!("the session {holder} has the address {peer}")));
        }
        match table.marks.get(&peer).is_some_and(|mark| mark.quarantined) {
            true => Err(Error::Conflict(format!("{peer} is in quarantine; release it first"))),
            false => Ok(()),
        }
    }

    fn warnings(
        &self,
        terms: &Terms,
        rules: &SessionRules,
        allowances: &[Allowance],
    ) -> Vec<String> {
        let snapshot = self.context.snapshot();
        if let Base::Named(name) = &terms.base
            && let Some(None) = snapshot.named.get(name)
        {
            return vec![format!(
                "the policy {name} has an error, so the session may do nothing until that is fixed; run portcullis check"
            )];
        }
        let policy = snapshot.for_credentials(terms, rules);
        allowances.iter().filter_map(|allowance| terms::warning(allowance, &policy)).collect()
    }
}

fn new_id() -> anyhow::Result<SessionId> {
    format!("sess_{}", random_hex(8)?).parse().map_err(anyhow::Error::msg)
}

fn opens(allowance: &Allowance, host: &str, port: Option<u16>) -> bool {
    matches!(host.parse(), Ok(HostPattern::Exact(host)) if allowance.host.matches(&host))
        && port.is_some_and(|port| terms::ports(allowance).contains(&port))
}

fn summary(terms: &Terms) -> String {
    const NAMED: usize = 50;
    let mut parts = vec![match &terms.base {
        Base::Default => "the default policy".to_owned(),
        Base::Named(name) => format!("the policy {name}"),
        Base::DeniesOnly => "the default policy's denies".to_owned(),
        Base::Own(own) => {
            let hash = STANDARD.encode(digest(&SHA256, own.text.as_bytes()));
            format!("its own policy {} (SHA-256 {hash})", own.name)
        }
    }];
    parts.extend(terms.presets.iter().map(|name| format!("the preset {name}")));
    parts.extend(terms.allow.iter().take(NAMED).map(terms::spelling));
    if terms.allow.len() > NAMED {
        parts.push(format!("{} more hosts", terms.allow.len() - NAMED));
    }
    format!("{}; expires at {:.0}", parts.join(", "), terms.expires_at)
}
