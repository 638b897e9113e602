//! Sessions for the pods of one Kubernetes node: list → settle → renew → watch, and again.
//!
//! Only a list renews a session. A watch that is silent proves nothing, so without the API sessions run out.

mod api;
mod claim;
mod pod;
mod reconciler;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use parking_lot::Mutex;
use portcullis_config::PodsConfig;
use portcullis_service::Context;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::routes::Mediator;
use api::Api;
use pod::{Change, Pod};
use reconciler::Roster;

/// Every pod of the node by its uid, since one with no label can take over an address too.
type Pods = BTreeMap<String, Pod>;

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between two requests of one kind.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

struct Follower {
    api: Api,
    roster: Roster,
    /// The time between lists. A session outlives one that fails.
    period: Duration,
    /// Why the pods are not known, for `/readyz`.
    trouble: Arc<Mutex<Option<String>>>,
}

pub(crate) fn check(config: &PodsConfig) -> anyhow::Result<()> {
    Api::new(config).map(drop)
}

/// Does nothing without `[kubernetes]`. The API need not be up yet.
pub(crate) fn follow(context: &Context, mediator: &Arc<Mediator>) -> anyhow::Result<()> {
    let Some(config) = &context.fixed.kubernetes else { return Ok(()) };
    let api = Api::new(config)?;
    tracing::info!("mediator follows the pods of the node {}", api.node);
    let trouble = Arc::new(Mutex::new(Some("the pods have not been listed yet".to_owned())));
    let shown = Arc::clone(&trouble);
    context.health.require(move || shown.lock().clone().map_or(Ok(()), Err));
    let roster = Roster {
        context: context.clone(),
        mediator: Arc::clone(mediator),
        node: api.node.clone(),
        ttl: config.ttl.as_secs(),
        refused: HashMap::new(),
    };
    let follower = Follower { api, roster, period: config.ttl / 3, trouble };
    let shutdown = context.shutdown.clone();
    context.shutdown.spawn(async move {
        shutdown.until(follower.run()).await;
    });
    Ok(())
}

impl Follower {
    async fn run(mut self) {
        let mut pause = PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.round().await else {
                pause = PAUSE;
                sleep_until(began + PAUSE).await;
                continue;
            };
            let trouble = format!("cannot follow the node's pods: {error:#}");
            if self.trouble.lock().replace(trouble.clone()).as_ref() != Some(&trouble) {
                tracing::error!("{trouble}");
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE).min(self.period);
        }
    }

    /// One list, and the changes that follow it until the next is due.
    async fn round(&mut self) -> anyhow::Result<()> {
        let list = timeout(self.period.min(LIST_TIMEOUT), self.api.list()).await;
        let list = list.context("the API server did not answer in time")??;
        let due = Instant::now() + self.period;
        let mut version = list.metadata.resource_version;
        let mut pods: Pods =
            list.items.into_iter().map(|it| (it.metadata.uid.clone(), it)).collect();
        let mut reloads = self.roster.context.live.clone();
        reloads.mark_unchanged();
        self.roster.settle(&pods).await;
        self.roster.renew().await;

        while Instant::now() < due {
            let began = Instant::now();
            // Shorter than the period, so that a dead connection is not the only one that we try.
            let mut watch = tokio::select! {
                watch = self.api.watch(&version, self.period / 2) => watch?,
                () = sleep_until(due) => break,
            };
            self.trouble.lock().take();
            loop {
                let change = tokio::select! {
                    change = watch.next() => change?,
                    // `namespaces` or `proxy.clients` may have changed.
                    Ok(()) = reloads.changed() => return Ok(()),
                    () = sleep_until(due) => return Ok(()),
                };
                match change {
                    None => break,
                    Some(Change::Added(pod) | Change::Modified(pod)) => {
                        version.clone_from(&pod.metadata.resource_version);
                        pods.insert(pod.metadata.uid.clone(), pod);
                    }
                    Some(Change::Deleted(pod)) => {
                        pods.remove(&pod.metadata.uid);
                        version = pod.metadata.resource_version;
                    }
                    Some(Change::Bookmark { metadata }) => {
                        version = metadata.resource_version;
                        continue;
                    }
                    // The server no longer has the changes since our version.
                    Some(Change::Error { code: 410 }) => return Ok(()),
                    Some(Change::Error { code }) => bail!("the watch ended with the status {code}"),
                }
                self.roster.settle(&pods).await;
            }
            sleep_until(began + PAUSE).await;
        }
        Ok(())
    }
}
