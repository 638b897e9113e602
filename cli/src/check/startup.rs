//! The checks that the services make as they start, without starting them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use portcullis_config::{Config, FixedConfig, LiveConfig};
use portcullis_confine::{check_own_folders, check_shared_files};
use portcullis_events::check_distinct;
use portcullis_mediator::MediatorService;
use portcullis_proxy::ProxyService;
use portcullis_service::check_listeners;
use rustix::fs::{Access, access};

/// What the config alone shows.
pub(super) fn on_any_host(config: &Config) -> Vec<anyhow::Error> {
    let mut outcomes = vec![
        check_listeners(&config.fixed),
        check_distinct(&config.live.alerts).map_err(Into::into),
    ];
    if config.fixed.confine {
        outcomes.extend([check_own_folders(config), check_shared_files(config)]);
    }
    outcomes.into_iter().filter_map(Result::err).collect()
}

/// What only the gate's own host shows: its files and its users.
pub(super) fn on_its_host(
    fixed: &FixedConfig,
    live: &Arc<LiveConfig>,
) -> anyhow::Result<Vec<anyhow::Error>> {
    let mut errors = Vec::from_iter(check_can_create(&fixed.state_dir).err());
    errors.extend(live.alerts.iter().filter_map(|sink| sink.check().err()).map(Into::into));
    errors.extend(ProxyService::check(live)?);
    errors.extend(MediatorService::check(fixed, live));
    Ok(errors)
}

fn check_can_create(state_dir: &Path) -> anyhow::Result<()> {
    let failed = || format!("cannot create {}", state_dir.display());
    let folder = std::path::absolute(state_dir).with_context(failed)?;
    let nearest = folder.ancestors().find(|it| it.exists()).with_context(failed)?;
    ensure!(nearest.is_dir(), "{}: {} is not a folder", failed(), nearest.display());
    if nearest != folder {
        access(nearest, Access::WRITE_OK).with_context(failed)?;
    }
    Ok(())
}
