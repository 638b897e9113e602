//! The proxy's side of its link to the mediator, which owns the sessions.

mod follow;
mod report;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::Proxy;
use follow::Follower;
use report::Reporter;

pub(crate) use crate::listener::internal::{ask_mediator, is_internal};
pub(crate) use report::Reports;

/// Puts the stored sessions in force, and then the mediator's if it answers, before any caller is served.
pub(crate) async fn start(proxy: &Arc<Proxy>, proxy_url: Option<String>) -> anyhow::Result<()> {
    let folder = proxy.context.config.state_dir.join("proxy");
    let reporter = Reporter::open(proxy.clone(), &folder)?;
    let mut follower = Follower::open(proxy.clone(), &folder, proxy_url)?;
    let linked = follower.first().await?;
    tokio::spawn(follower.run(linked));
    tokio::spawn(reporter.run());
    tokio::spawn(keep_time(proxy.clone()));
    Ok(())
}

/// Sessions and allowances run out by the proxy's own clock, whether or not the mediator is there.
async fn keep_time(proxy: Arc<Proxy>) {
    /// Under a session's shortest life, so that no new deadline is slept through.
    const LOOK: Duration = Duration::from_millis(500);
    loop {
        let now = Timestamp::now();
        let next = proxy.callers.known.lock().expire(now);
        let wait =
            next.map_or(LOOK, |next| now.duration_until(next).try_into().unwrap_or_default());
        tokio::time::sleep(wait.min(LOOK)).await;
    }
}
