//! Sessions, for a person at a terminal.

use std::path::PathBuf;

use jiff::Timestamp;
use portcullis_api::session::{
    CallerStatus, LabelStatus, RefusedCredential, RefusedHost, Session, State,
};
use portcullis_files::Period;
use portcullis_policies::{HostPattern, Reason};
use portcullis_sandbox::shell_quote;

/// The answers of the three routes that list, as one.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    sessions: Vec<Session>,
    callers: Vec<CallerStatus>,
    labels: Vec<LabelStatus>,
}

pub(super) fn list(Listing { sessions, callers, labels: in_quarantine }: &Listing) -> String {
    let mut rows =
        vec![["ID", "STATE", "POLICY", "EXPIRES", "ADDRESS", "LABELS"].map(String::from)];
    rows.extend(sessions.iter().map(|it| {
        let address = it.address.map_or("-".to_owned(), |ip| ip.to_string());
        [
            it.id.to_string(),
            it.state.to_string(),
            policy(it),
            when(it.expires_at),
            address,
            labels(it),
        ]
    }));
    let mut parts =
        vec![if sessions.is_empty() { "no live sessions".to_owned() } else { table(&rows) }];
    if !callers.is_empty() {
        let mut rows = vec![["CALLER", "STATE", "WHY"].map(String::from)];
        rows.extend(
            callers.iter().map(|it| [it.caller.to_string(), it.state.to_string(), why(it)]),
        );
        parts.push(table(&rows));
    }
    if !in_quarantine.is_empty() {
        let mut rows = vec![["LABEL IN QUARANTINE", "WHY"].map(String::from)];
        for LabelStatus { label, quarantine, .. } in in_quarantine {
            rows.push([label.clone(), quarantine.iter().map(|it| it.reason.as_str()).collect()]);
        }
        parts.push(table(&rows));
    }
    parts.join("\n\n")
}

/// `flag` is how this command found the mediator, for the commands that it suggests.
pub(super) fn session(session: &Session, flag: Option<(&str, PathBuf)>) -> String {
    let quarantine =
        session.quarantine.iter().map(|it| format!("{}, {}", when(it.since), it.reason));
    let mut rows = vec![("id", session.id.to_string()), ("state", session.state.to_string())];
    rows.extend(quarantine.map(|it| ("quarantine", it)));
    rows.push(("policy", policy(session)));
    rows.extend(session.presets.iter().map(|name| ("preset", name.clone())));
    rows.extend(allowances(session).map(|it| ("allow", it)));
    rows.push(("expires", format!("{:.0} ({})", session.expires_at, when(session.expires_at))));
    rows.extend(session.address.map(|ip| ("address", ip.to_string())));
    if !session.labels.is_empty() {
        rows.push(("labels", labels(session)));
    }
    rows.push(("proxy socket", session.proxy_socket.display().to_string()));
    rows.push(("mediator socket", session.mediator_socket.display().to_string()));
    rows.extend(session.proxy_url.clone().map(|url| ("proxy URL", url)));
    let rows: Vec<_> = rows.into_iter().map(|(name, value)| [name.to_owned(), value]).collect();
    let mut parts = vec![table(&rows)];

    parts.extend(refusals(&session.refused_hosts, &session.refused_credentials));

    let flag = flag.map(|(name, path)| format!(" {name} {}", shell_quote(&path.to_string_lossy())));
    let mut commands = Vec::new();
    for host in session.refused_hosts.iter().filter_map(allowable_host) {
        let flag = flag.as_deref().unwrap_or_default();
        let id = session.id.as_str();
        let dashes = if host.starts_with('-') || id.starts_with('-') { " --" } else { "" };
        let command =
            format!("  portcullis session allow{flag}{dashes} {id} {}", shell_quote(&host));
        if !commands.contains(&command) {
            commands.push(command);
        }
    }
    if !commands.is_empty() {
        parts.push(format!("To allow one:\n{}", commands.join("\n")));
    }
    parts.join("\n\n")
}

pub(super) fn refusals(hosts: &[RefusedHost], credentials: &[RefusedCredential]) -> Option<String> {
    let mut rows = vec![["REFUSED", "REASON", "TIMES", "LAST"].map(String::from)];
    for refused in hosts {
        let port = refused.port.map(|port| format!(":{port}")).unwrap_or_default();
        let what = format!("{}{port}", refused.host);
        rows.push([
            what,
            refused.reason.to_string(),
            refused.count.to_string(),
            when(refused.last_at),
        ]);
    }
    for refused in credentials {
        let scope = refused.scope.as_ref().map(|scope| format!(" ({scope})")).unwrap_or_default();
        let what = format!("credential {}{scope}", refused.credential);
        rows.push([
            what,
            refused.reason.to_string(),
            refused.count.to_string(),
            when(refused.last_at),
        ]);
    }
    (rows.len() > 1).then(|| table(&rows))
}

pub(super) fn state(session: &Session) -> String {
    match session.state {
        State::Ended => format!("{} has ended", session.id),
        state => format!("{} is {state}, and expires {}", session.id, when(session.expires_at)),
    }
}

pub(super) fn allowed(session: &Session) -> String {
    let hosts: Vec<_> = allowances(session).collect();
    format!("the hosts added to {} are:\n  {}", session.id, hosts.join("\n  "))
}

pub(super) fn caller(caller: &CallerStatus) -> String {
    let session = caller.session.as_ref().map(|id| format!(" (session {id})"));
    format!("{}{} is {}", caller.caller, session.unwrap_or_default(), caller.state)
}

pub(super) fn label(LabelStatus { label, quarantine, sessions }: &LabelStatus) -> String {
    let state = if quarantine.is_some() { "in quarantine" } else { "released" };
    let with = match Vec::from_iter(sessions.iter().map(ToString::to_string)).join(", ") {
        ids if ids.is_empty() => "no live session".to_owned(),
        ids => ids,
    };
    format!("{} is {state}, with {with}", plain(label))
}

pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// The sandbox chose this text, so it goes into a command only as the one host that it parses as.
fn allowable_host(refused: &RefusedHost) -> Option<String> {
    let Ok(HostPattern::Exact(host)) = refused.host.parse() else { return None };
    match (refused.reason, refused.port?) {
        (Reason::HostNotAllowed, 80 | 443) => Some(host.to_string()),
        (Reason::HostNotAllowed | Reason::PortNotAllowed, port) => Some(format!("{host}:{port}")),
        _ => None,
    }
}

fn allowances(session: &Session) -> impl Iterator<Item = String> {
    session.allow.iter().map(|it| match it.until {
        Some(until) => format!("{} (closes {})", it.host, when(until)),
        None => it.host.clone(),
    })
}

fn policy(session: &Session) -> String {
    let unnamed = if session.allow_only { "(own hosts only)" } else { "(default)" };
    let own = session.own_policy.as_ref().map(|own| own.name.as_str());
    session.policy.as_deref().or(own).unwrap_or(unnamed).to_owned()
}

fn labels(session: &Session) -> String {
    session
        .labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn why(caller: &CallerStatus) -> String {
    match (&caller.quarantine, &caller.session) {
        (Some(quarantine), _) => quarantine.reason.clone(),
        (None, Some(id)) => format!("its session {id} has ended"),
        (None, None) => String::new(),
    }
}

pub(super) fn when(time: Timestamp) -> String {
    let seconds = time.as_second() - Timestamp::now().as_second();
    let period = Period::seconds(seconds.unsigned_abs());
    if seconds > 0 { format!("in {period}") } else { format!("{period} ago") }
}

/// No control character reaches the terminal.
pub(super) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        plain(cells.collect::<String>().trim_end())
    });
    lines.collect::<Vec<_>>().join("\n")
}
