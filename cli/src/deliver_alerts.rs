//! `portcullis deliver-alerts`, which a run leaves behind when its private services still owe some.

use crate::{ConfigFlag, Exit};

pub(crate) fn run(config: &ConfigFlag) -> anyhow::Result<Exit> {
    let config = config.load()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(portcullis_service::deliver_alerts(&config.fixed, &config.live))?;
    Ok(Exit::Yes)
}
