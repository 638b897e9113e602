//! The checks that the services make as they start, without starting them.

use portcullis_config::Config;
use portcullis_confine::check_own_folders;
use portcullis_mediator::MediatorService;
use portcullis_proxy::ProxyService;
use portcullis_service::check_listeners;

pub(super) fn problems(config: &Config, is_off_host: bool) -> Vec<String> {
    let Config { fixed, live, .. } = config;
    let mut errors = Vec::from_iter(check_listeners(fixed).err());
    errors.extend(portcullis_events::check_distinct(&live.alerts).err().map(Into::into));
    if fixed.confine {
        errors.extend(check_own_folders(config).err());
    }
    if !is_off_host {
        errors.extend(live.alerts.iter().filter_map(|sink| sink.check().err()).map(Into::into));
        errors.extend(ProxyService::check(fixed, live));
        errors.extend(MediatorService::check(fixed, live));
    }
    errors.iter().map(|error| format!("{error:#}")).collect()
}
