//! The 15 controls. Each judges a description, and knows no file format.

mod catalogue;
mod host;
mod secrets;

use serde::Serialize;

use super::description::{At, Description, Fact, Profile, Storage, Way, has_own_kernel};
use Status::{Fail, Pass, Unknown, Warn};
pub(crate) use catalogue::CONTROLS;
pub(crate) use host::SOCKETS;
pub(crate) use secrets::{WITHHELD, is_secret};

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Pass,
    Unknown,
    Warn,
    Fail,
}

pub(crate) struct Finding {
    pub(crate) status: Status,
    pub(crate) message: String,
    pub(crate) at: At,
}

impl<T> Fact<T> {
    fn judge<M: Into<String>>(&self, rule: impl FnOnce(&T) -> (Status, M)) -> Finding {
        let (status, message) = match self.value.as_ref().map(rule) {
            Ok((status, message)) => (status, message.into()),
            Err(why) => (Unknown, why.clone()),
        };
        Finding { status, message, at: self.at.clone() }
    }
}

impl Fact<bool> {
    fn wanted(&self, yes: &str, otherwise: Status, no: &str) -> Finding {
        self.judge(|holds| if *holds { (Pass, yes) } else { (otherwise, no) })
    }
}

/// `findings`, after the pass that stands if none is worse.
fn unless(it: &Description, pass: &str, findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    [Finding { status: Pass, message: pass.into(), at: it.at.clone() }]
        .into_iter()
        .chain(findings)
        .collect()
}

fn kernel(it: &Description) -> Vec<Finding> {
    vec![it.runtime.judge(|runtime| match has_own_kernel(runtime) {
        true => (Pass, format!("{runtime} gives it a kernel of its own")),
        false => (Warn, "it shares the host's kernel".into()),
    })]
}

fn non_root(it: &Description) -> Vec<Finding> {
    vec![it.user.judge(|user| match user.split(':').next().unwrap_or("").trim() {
        "" => (Fail, "no user is set, so the image may run as root".into()),
        user if user == "root" || user.parse() == Ok(0_i64) => (Fail, "it runs as root".into()),
        user => (Pass, format!("it runs as {user}")),
    })]
}

fn capabilities(it: &Description) -> Vec<Finding> {
    vec![it.capabilities.judge(|held| match held.is_empty() {
        true => (Pass, "it has no capability".into()),
        false => (Fail, format!("it has {}", held.join(", "))),
    })]
}

fn no_new_privileges(it: &Description) -> Vec<Finding> {
    vec![it.no_new_privileges.wanted(
        "it cannot gain privileges",
        Fail,
        "a setuid program can raise its privileges",
    )]
}

fn seccomp(it: &Description) -> Vec<Finding> {
    profile(&it.seccomp, "it has only the engine's default filter, if any")
}

fn access_control(it: &Description) -> Vec<Finding> {
    profile(&it.access_control, "it has no profile of its own")
}

fn profile(profile: &Fact<Profile>, unset: &str) -> Vec<Finding> {
    vec![profile.judge(|profile| match profile {
        Profile::Unconfined => (Fail, "it is unconfined".into()),
        Profile::Unset => (Warn, unset.into()),
        Profile::Named(name) => (Pass, format!("it has a profile: {name}")),
    })]
}

fn read_only_root(it: &Description) -> Vec<Finding> {
    vec![it.read_only_root.wanted("its root is read-only", Fail, "its root is writable")]
}

fn storage(it: &Description) -> Vec<Finding> {
    let in_memory = if it.memory_limit.value == Ok(false) { Fail } else { Warn };
    let mounts = it.mounts.iter().map(|mount| {
        mount.judge(|mount| match mount.storage {
            Storage::ReadOnly | Storage::Sized => (Pass, String::new()),
            Storage::UnsizedMemory => {
                (in_memory, format!("{} is in memory, with no size", mount.target))
            }
            Storage::UnsizedDisk => (Fail, format!("{} is on disk, with no size", mount.target)),
            Storage::Lasting => (Warn, format!("what it writes to {} outlives it", mount.target)),
        })
    });
    let root = it.read_only_root.wanted("", Warn, "it can write to its root");
    unless(it, "all that it can write to has a size", mounts.chain([root]))
}

fn limits(it: &Description) -> Vec<Finding> {
    let limits =
        [(&it.memory_limit, "memory"), (&it.cpu_limit, "CPU"), (&it.process_limit, "processes")];
    let findings = limits
        .iter()
        .map(|(limit, what)| limit.wanted("", Fail, &format!("it has no limit on {what}")));
    unless(it, "memory, CPU and processes are limited", findings)
}

fn life(it: &Description) -> Vec<Finding> {
    let is_endless = it.restarts.value == Ok(true) && it.deadline.value == Ok(false);
    let endless = if is_endless { Fail } else { Warn };
    let reused = it.restarts.judge(|again| {
        if *again { (endless, "it is restarted, and so used again") } else { (Pass, "") }
    });
    let deadline = it.deadline.wanted(
        "it has a deadline, and is not restarted",
        endless,
        "nothing here ends it",
    );
    vec![deadline, reused]
}

fn egress(it: &Description) -> Vec<Finding> {
    let proxy =
        it.proxy().map(|it| format!(", so code can ignore {}", it.name)).unwrap_or_default();
    let ways = it.egress.iter().map(|way| {
        way.judge(|way| match way {
            Way::Gate(why) => (Pass, why.clone()),
            Way::Limited(why) => (Warn, why.clone()),
            Way::Open(why) => (Fail, format!("{why}{proxy}")),
        })
    });
    ways.collect()
}

fn alerts(it: &Description) -> Vec<Finding> {
    vec![it.alerts.wanted(
        "the gate's config has an alert sink",
        Warn,
        "the gate's config has no alert sink",
    )]
}
