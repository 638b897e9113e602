//! The proxy parses the most hostile traffic, so before it reads any it gives up what it does not need.
//!
//! Landlock binds a rule to an inode. A rule on a policy is lost when another file is renamed over it,
//! and a rule on its folder would show the mediator's secrets beside it. So one small process, the
//! opener, stays outside and opens the proxy's own files by name.

mod broker;
mod channel;
mod landlock;
mod seccomp;
mod secrets;

use anyhow::Context as _;
use portcullis_config::Policies;

use secrets::Secrets;

pub use broker::{is_this_process, serve};
pub use channel::{opener_lives, remove_socket};
pub use seccomp::{Filter, SystemCalls};

/// Binds this thread and all that it starts, so it must be the only one.
pub fn confine(policies: &Policies) -> anyhow::Result<()> {
    // From here on it is the opener that learns of new files, and that can write them down.
    portcullis_config::note_gate(policies);
    let config = &policies.config;
    if !config.proxy.confine {
        tracing::warn!("proxy is not confined, because the config has confine = false");
        return Ok(());
    }
    let fault = |by| format!("cannot confine the proxy with {by}; see `proxy.confine`");
    let own = landlock::named(policies);
    let rules = landlock::rules(config, &own).with_context(|| fault("Landlock"))?;
    let opener = broker::start(policies, &own).context("cannot start the proxy's opener")?;
    let has_landlock = landlock::enforce(rules).with_context(|| fault("Landlock"))?;
    channel::use_opener(opener)?;
    seccomp::of_proxy().compile()?.apply().with_context(|| fault("seccomp"))?;
    if has_landlock {
        tracing::info!("proxy is confined by Landlock and seccomp");
    } else {
        tracing::warn!(
            "proxy is confined by seccomp alone: Landlock is not available, so it can read all that its user can"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests;
