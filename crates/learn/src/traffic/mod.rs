//! From an audit log to the tightest policy that would have allowed it, in bounded memory.

mod blocked;
mod hosts;
mod tokens;

use std::path::PathBuf;

use anyhow::bail;
use portcullis_config::Snapshot;
use portcullis_events::Kind;
use portcullis_events::archive::Archive;

use crate::Proposal;
use crate::proposal::{counted, joined, printable};

/// Which events to learn from.
#[derive(Debug, Default)]
pub struct Selection {
    /// Files of events, or folders of logs.
    pub paths: Vec<PathBuf>,
    /// With none, every caller counts.
    pub sessions: Vec<String>,
    /// Also propose what was refused only for not being listed.
    pub include_refused: bool,
}

/// `current` adds what no log holds: today's denies, a tunnel's protocol, and which credentials exist.
pub fn from_log(selection: &Selection, current: Option<&Snapshot>) -> anyhow::Result<Proposal> {
    let archive = Archive::find(&selection.paths)?;
    if archive.files().next().is_none() {
        bail!("there is no audit log in {}", joined(selection.paths.iter().map(|it| it.display())));
    }
    let mut hosts = hosts::HostCounts::default();
    let mut tokens = tokens::TokenCounts::default();
    let mut events = 0;
    let mut span = None;
    let damage = archive.scan(|event| {
        let is_chosen = event.session.as_ref().is_some_and(|id| selection.sessions.contains(id));
        if !is_chosen && !selection.sessions.is_empty() {
            return;
        }
        events += 1;
        let (first, last) = span.unwrap_or((event.timestamp, event.timestamp));
        span = Some((first.min(event.timestamp), last.max(event.timestamp)));
        match event.kind {
            Kind::TokenIssued | Kind::TokenDenied => tokens.add(&event),
            _ => hosts.add(&event),
        }
    })?;
    let of = match &selection.sessions[..] {
        [] => String::new(),
        sessions => format!(" of session {}", joined(sessions)),
    };
    let Some((first, last)) = span else { bail!("the log holds no event{of}; {damage}") };
    let about = vec![
        format!("From {}{of}, {first:.0} to {last:.0}.", counted(events, "event")),
        "No log holds a policy's denies, [quarantine] or limits: copy those from yours.".into(),
    ];
    let mut proposal = Proposal { about, ..Proposal::default() };
    hosts.propose(&mut proposal, selection.include_refused, current);
    tokens.propose(&mut proposal, selection.include_refused, current);
    if damage.lines > 0 {
        proposal.left_out.push(printable(&damage.to_string()));
    }
    Ok(proposal)
}
