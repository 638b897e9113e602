//! The sums of a whole log, in memory that does not grow with it.
//!
//! Every string here has been through [`Event::untrusted`]: it is short, and printable ASCII.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use portcullis_events::{Event, Kind};
use portcullis_policies::Reason;
use serde::Serialize;

use super::activity::Story;
use super::counts::{Counts, grow};
use super::display::{Number, counted};
use super::timeline::{Steps, Timeline};
use super::top::{Kept, Ranked, Top};

const HOSTS_SHOWN: usize = 25;
const STORIES_SHOWN: usize = 200;

#[derive(Default)]
pub(super) struct Tally {
    records: u64,
    span: Option<(Timestamp, Timestamp)>,
    totals: Counts,
    audit_lost: u64,
    reasons: BTreeMap<Reason, u64>,
    steps: Steps,
    hosts: Top<RefusedHost>,
    stories: Top<Story>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    version: u32,
    pub(super) records: u64,
    damaged_lines: u64,
    pub(super) from: Option<Timestamp>,
    pub(super) to: Option<Timestamp>,
    pub(super) totals: Counts,
    /// Why requests and tokens were refused.
    pub(super) reasons: BTreeMap<Reason, u64>,
    pub(super) timeline: Timeline,
    pub(super) refused_hosts: Vec<Kept<RefusedHost>>,
    pub(super) sessions: Vec<Kept<Story>>,
    /// Sentences for a person.
    pub(super) left_out: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct RefusedHost {
    pub(super) host: String,
    pub(super) refused: u64,
    pub(super) reported: u64,
    pub(super) reasons: BTreeSet<Reason>,
    pub(super) last: Timestamp,
}

impl Tally {
    pub(super) fn add(&mut self, event: &Event) {
        let time = event.timestamp;
        let counts = Counts::of(event);
        let (from, to) = self.span.unwrap_or((time, time));
        self.span = Some((from.min(time), to.max(time)));
        self.records += 1;
        self.totals.add(&counts);
        self.steps.add(time, &counts);
        if event.kind == Kind::AuditLost {
            self.audit_lost += 1;
        }
        if let Some(reason) = event.reason.filter(|_| counts.refusals() > 0) {
            grow(self.reasons.entry(reason).or_default(), counts.refusals());
        }
        let host = event.host.as_deref().map(Event::untrusted);
        if let Some(key) = Story::key(event) {
            self.stories.entry(key, |_| Story::new(event)).add(event, host.as_deref(), &counts);
        }
        if let Some(host) = host.filter(|_| counts.refused > 0 || counts.reported > 0) {
            let entry = self.hosts.entry(host, |host| RefusedHost {
                host: host.to_owned(),
                refused: 0,
                reported: 0,
                reasons: BTreeSet::new(),
                last: time,
            });
            grow(&mut entry.refused, counts.refused);
            grow(&mut entry.reported, counts.reported);
            entry.reasons.extend(event.reason);
            entry.last = entry.last.max(time);
        }
    }

    pub(super) fn finish(self, damaged_lines: u64) -> Summary {
        let (refused_hosts, hosts) = self.hosts.finish(HOSTS_SHOWN);
        let (mut sessions, stories) = self.stories.finish(STORIES_SHOWN);
        sessions.iter_mut().for_each(|story| story.value.put_in_order());
        let named = refused_hosts.iter().map(|it| it.value.refused).fold(0, u64::saturating_add);
        let unnamed = self.totals.refused.saturating_sub(named);
        let partial =
            refused_hosts.iter().any(|it| it.partial) || sessions.iter().any(|it| it.partial);
        let left_out = [
            (damaged_lines > 0)
                .then(|| format!("Skipped {}.", counted(damaged_lines, "damaged line"))),
            (self.audit_lost > 0).then(|| {
                format!(
                    "The log has gaps: it holds {}.",
                    counted(self.audit_lost, "audit.lost event")
                )
            }),
            cut::<RefusedHost>("refused hosts", HOSTS_SHOWN, hosts),
            (unnamed > 0).then(|| {
                format!(
                    "The list of hosts does not account for {}.",
                    counted(unnamed, "refused request")
                )
            }),
            cut::<Story>("sessions and callers", STORIES_SHOWN, stories),
            partial.then(|| {
                "A row marked \"at least\" may lack earlier events, dropped to bound memory.".into()
            }),
        ];
        Summary {
            version: 1,
            records: self.records,
            damaged_lines,
            from: self.span.map(|span| span.0),
            to: self.span.map(|span| span.1),
            totals: self.totals,
            reasons: self.reasons,
            timeline: self.steps.finish(),
            refused_hosts,
            sessions,
            left_out: left_out.into_iter().flatten().collect(),
        }
    }
}

fn cut<V: Ranked>(what: &str, shown: usize, of: Option<usize>) -> Option<String> {
    let of = match of {
        Some(all) if all <= shown => return None,
        Some(all) => Number(all as u64).to_string(),
        None => format!("more than {}", Number(V::ROOM as u64)),
    };
    Some(format!("Of {of} {what}, all but {shown} are left out. The totals count them all."))
}

impl RefusedHost {
    pub(super) fn why(&self) -> String {
        self.reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl Ranked for RefusedHost {
    const ROOM: usize = 20_000;

    fn class(&self) -> u8 {
        0
    }

    fn weight(&self) -> u64 {
        self.refused.saturating_add(self.reported)
    }
}
