//! A heartbeat at a fixed interval, which also takes each chain's head off the machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::writer::AuditWriter;
use crate::{Event, Head, Kind, Severity};

pub(crate) async fn run(
    service: &'static str,
    folder: PathBuf,
    interval: Duration,
    writer: Arc<AuditWriter>,
    closing: CancellationToken,
) {
    while closing.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
        let writer = Arc::clone(&writer);
        let folder = folder.clone();
        let record = move || writer.record(&heartbeat(service, &folder, interval, &writer));
        // The log reports its own failures.
        let _ = tokio::task::spawn_blocking(record).await;
    }
}

fn heartbeat(service: &str, folder: &Path, interval: Duration, writer: &AuditWriter) -> Event {
    let heads = [&writer.evidence, &writer.traffic].into_iter().filter_map(|log| {
        let link = log.synced_head()?;
        Some(Head { log: Head::name_of(&folder.join(log.name())), link }.to_string())
    });
    let seconds = interval.as_secs();
    Event {
        heads: heads.collect(),
        detail: Some(format!("the {service} is alive, and says so every {seconds} s")),
        ..Event::new(Kind::ServiceHeartbeat, Severity::Info)
    }
}
