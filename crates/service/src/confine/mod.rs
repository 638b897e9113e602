//! The proxy parses the most hostile traffic, so before it reads any it gives up what it does not need.
//!
//! Landlock binds a rule to an inode. A rule on a policy is lost when another file is renamed over it,
//! and a rule on its folder would show the mediator's secrets beside it. So one small process, the
//! opener, stays outside and opens the proxy's own files by name.

mod calls;
mod channel;
mod files;
mod opener;
mod secrets;

use std::path::Path;

use anyhow::Context as _;
use portcullis_policies::Invalid;

use crate::{Context, Policies, known_gates, life};
pub use calls::{Filter, SystemCalls};
pub(crate) use channel::remove_socket;
use secrets::Secrets;

/// Like [`crate::run`], for the proxy. `config` is the file that `load` starts from.
pub fn run_confined<T>(
    config: Option<&Path>,
    load: impl Fn() -> Result<Policies, Invalid> + Send + Sync + 'static,
    start: impl AsyncFnOnce(&Context) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    if opener::is_this_process() {
        return opener::serve(config, move || load().inspect(known_gates::note));
    }
    life::run_after(confine, "proxy", load, async |context: &Context| {
        context.health.require(channel::opener_lives);
        start(context).await
    })
}

/// Binds this thread and all that it starts, so it must be the only one.
fn confine(policies: &Policies) -> anyhow::Result<()> {
    // From here on it is the opener that learns of new files, and that can write them down.
    known_gates::note(policies);
    let config = &policies.config;
    if !config.proxy.confine {
        tracing::warn!("proxy is not confined, because the config has confine = false");
        return Ok(());
    }
    let fault = |by| format!("cannot confine the proxy with {by}; see `proxy.confine`");
    let own = files::named(policies);
    let rules = files::rules(config, &own).with_context(|| fault("Landlock"))?;
    let opener = opener::start(policies, &own).context("cannot start the proxy's opener")?;
    let has_landlock = files::enforce(rules).with_context(|| fault("Landlock"))?;
    channel::use_opener(opener)?;
    calls::of_proxy().compile()?.apply().with_context(|| fault("seccomp"))?;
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
