//! What the `policy.loaded` events say: which versions were in force, and what needed a restart.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use portcullis_events::{Event, PolicyVersion};
use serde::Serialize;

use super::display::Time;

/// Of each list. The latest are kept.
pub(super) const MAX_LISTED: usize = 50;

/// Both lists have the latest first.
#[derive(Default, Serialize)]
pub(super) struct PolicyHistory {
    pub(super) policies: Vec<SeenPolicy>,
    pub(super) restart_required: Vec<RestartRequired>,
    #[serde(skip)]
    pub(super) is_truncated: bool,
}

#[derive(Serialize)]
pub(super) struct SeenPolicy {
    #[serde(flatten)]
    pub(super) version: PolicyVersion,
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

/// A config key whose change a reload could not apply.
#[derive(Serialize)]
pub(super) struct RestartRequired {
    key: String,
    last: Timestamp,
}

impl PolicyHistory {
    pub(super) fn add(&mut self, event: &Event) {
        for version in &event.policies {
            self.add_policy(version, event.timestamp);
        }
        for key in &event.restart_required {
            self.add_restart(Event::untrusted(key), event.timestamp);
        }
    }

    fn add_policy(&mut self, version: &PolicyVersion, time: Timestamp) {
        let version = PolicyVersion {
            name: Event::untrusted(&version.name),
            file: version.file.as_deref().map(Event::untrusted),
            sha256: version.sha256.as_deref().map(Event::untrusted),
            ..*version
        };
        match self.policies.iter_mut().find(|seen| seen.version == version) {
            Some(seen) => {
                seen.first = seen.first.min(time);
                seen.last = seen.last.max(time);
            }
            None => self.policies.push(SeenPolicy { version, first: time, last: time }),
        }
        self.policies.sort_by_key(|seen| Reverse(seen.last));
        self.is_truncated |= self.policies.len() > MAX_LISTED;
        self.policies.truncate(MAX_LISTED);
    }

    fn add_restart(&mut self, key: String, time: Timestamp) {
        match self.restart_required.iter_mut().find(|seen| seen.key == key) {
            Some(seen) => seen.last = seen.last.max(time),
            None => self.restart_required.push(RestartRequired { key, last: time }),
        }
        self.restart_required.sort_by_key(|seen| Reverse(seen.last));
        self.is_truncated |= self.restart_required.len() > MAX_LISTED;
        self.restart_required.truncate(MAX_LISTED);
    }
}

impl Display for RestartRequired {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "At {}, the change to {} needed a restart.", Time(self.last), self.key)
    }
}
