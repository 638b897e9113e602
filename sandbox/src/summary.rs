//! What a sandbox ran into: limits, and refusals with the rules that would allow them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_api::session::Session;
use portcullis_events::Event;
use portcullis_policies::{HostPattern, Reason};
use rustix::fs::{AtFlags, Mode, OFlags};
use serde_json::json;

use crate::gate::{Gate, Wishes};
use crate::plan::{Limit, Limits};
use crate::{Options, say};

/// Hosts, each with whether it needs `tunnel = "tcp"`, and their ports.
type Rules = BTreeMap<(String, bool), BTreeSet<u16>>;

pub(crate) struct Outcome {
    pub(crate) status: u8,
    pub(crate) limits: Limits,
    pub(crate) hit: BTreeSet<Limit>,
    pub(crate) session: Option<Session>,
}

pub(crate) struct Summary {
    learn: Option<Destination>,
    report: Option<Destination>,
}

/// A file to write at the end. Its folder is opened at the start and no link is followed, since a
/// sandbox that can write there could otherwise choose which of the host's files we overwrite.
struct Destination {
    path: PathBuf,
    folder: File,
    name: OsString,
}

impl Summary {
    pub(crate) fn prepare(options: &Options) -> anyhow::Result<Self> {
        let open = |path: &Option<PathBuf>| path.as_deref().map(Destination::open).transpose();
        Ok(Self { learn: open(&options.learn)?, report: open(&options.report)? })
    }

    /// Until the end, the report says where to ask about the session.
    pub(crate) fn begin(&self, gate: Option<&Gate>) -> anyhow::Result<()> {
        let Some(file) = &self.report else { return Ok(()) };
        let (session, admin_socket) = gate.map(Gate::whereabouts).unzip();
        let report = json!({ "version": 1, "exit_status": null, "session": session, "admin_socket": admin_socket });
        file.write(&format!("{report:#}\n"))
    }

    pub(crate) fn tell(
        &self,
        options: &Options,
        wishes: &Wishes,
        outcome: &Outcome,
    ) -> anyhow::Result<()> {
        let (Outcome { status, limits, hit, .. }, session) = (outcome, outcome.session.as_ref());
        hit.iter().for_each(|&limit| say(limits.was_hit(limit)));
        let rules = text(&session.map(|session| refusals(session, options)).unwrap_or_default());
        if let Some(file) = &self.learn {
            let new = if rules.is_empty() {
                ""
            } else {
                "\n# The sandbox asked for these and was refused. Keep only those that you trust.\n"
            };
            file.write(
                format!("{}{}{new}{rules}", wishes.policy_text, text(&given(options))).trim_start(),
            )?;
            say(format_args!(
                "wrote {}, a proposal to review; use it with --policy",
                file.path.display()
            ));
        } else if !rules.is_empty() {
            say(format_args!(
                "if you trust them, add this to the policy, or pass --allow:\n{rules}"
            ));
        }
        let Some(file) = &self.report else { return Ok(()) };
        let report = json!({
            "version": 1,
            "exit_status": status,
            "limits_hit": hit,
            "session": session.map(|it| &it.id),
            "refused_hosts": session.map_or(&[][..], |it| &it.refused_hosts),
            "refused_credentials": session.map_or(&[][..], |it| &it.refused_credentials),
            "quarantine": session.and_then(|it| it.quarantine.as_ref()),
        });
        file.write(&format!("{report:#}\n"))
    }
}

/// Says each, and gives those that a rule could mend.
fn refusals(session: &Session, options: &Options) -> Rules {
    let mut missing = Rules::new();
    for refused in session.refused_hosts.iter().rev() {
        let target = format!(
            "{}{}",
            Event::untrusted(&refused.host),
            refused.port.map(|port| format!(":{port}")).unwrap_or_default()
        );
        let mend = match refused.reason {
            Reason::AddressNotAllowed => {
                "; if it is your own, list its network in its rule's `addresses`"
            }
            Reason::ProtocolNotAllowed => {
                "; for more than TLS and HTTP, its rule needs tunnel = \"tcp\""
            }
            _ => "",
        };
        say(format_args!("refused {target} ({}, {}×){mend}", refused.reason, refused.count));
        if let (Reason::HostNotAllowed | Reason::PortNotAllowed, Ok(host @ HostPattern::Exact(_))) =
            (refused.reason, refused.host.parse())
        {
            let is_forwarded = options.forwards.iter().any(|forward| forward.target == target);
            missing.entry((host.to_string(), is_forwarded)).or_default().extend(refused.port);
        }
    }
    for refused in session.refused_credentials.iter().rev() {
        let name = Event::untrusted(&refused.credential);
        say(format_args!(
            "refused the credential {name} ({}, {}×); a [[grant]] in the policy gives one",
            refused.reason, refused.count
        ));
    }
    if let Some(quarantine) = &session.quarantine {
        say(format_args!(
            "the session was in quarantine: {}",
            Event::untrusted(&quarantine.reason)
        ));
    }
    missing
}

fn given(options: &Options) -> Rules {
    let mut given = Rules::new();
    for allowed in &options.allow {
        let with_port = allowed
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, vec![port.parse().ok()?])));
        let (host, ports) = with_port.unwrap_or((allowed, vec![80, 443]));
        given.entry((host.to_owned(), false)).or_default().extend(ports);
    }
    given
}

fn text(rules: &Rules) -> String {
    rules.iter().fold(String::new(), |mut text, ((host, is_tcp), ports)| {
        let tunnel = if *is_tcp { "tunnel = \"tcp\"\n" } else { "" };
        let _ = write!(
            text,
            "\n[[allow]]\nhost = \"{host}\"\nports = {:?}\n{tunnel}",
            Vec::from_iter(ports)
        );
        text
    })
}

impl Destination {
    fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let full = std::path::absolute(path)?;
            let (folder, name) = full
                .parent()
                .zip(full.file_name())
                .filter(|_| !full.is_dir())
                .context("it is a folder")?;
            anyhow::Ok(Self {
                path: path.to_owned(),
                folder: File::open(folder)?,
                name: name.to_owned(),
            })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(&self, content: &str) -> anyhow::Result<()> {
        let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(&self.folder, &self.name, flags, Mode::from_raw_mode(0o644));
        let written = file
            .map_err(Into::into)
            .and_then(|file| File::from(file).write_all(content.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
