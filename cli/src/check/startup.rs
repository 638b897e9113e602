//! The checks that the services make as they start, without starting them.

use portcullis_config::Config;
use portcullis_confine::check_own_folders;
use portcullis_mediator::MediatorService;
use portcullis_proxy::ProxyService;
use portcullis_service::{audit_options, check_listeners};

pub(super) fn problems(config: &Config, is_off_host: bool) -> Vec<String> {
    let Config { fixed, live, .. } = config;
    let mut errors = Vec::from_iter(check_listeners(fixed).err());
    if fixed.confine {
        errors.extend(check_own_folders(config).err());
    }
    if !is_off_host {
        // Each sink by itself first, so that all of their errors are told at once.
        let sinks: Vec<_> = live.alerts.iter().filter_map(|sink| sink.check().err()).collect();
        if sinks.is_empty() {
            errors.extend(audit_options("proxy", fixed, live).prepare().err().map(Into::into));
        }
        errors.extend(sinks.into_iter().map(Into::into));
        errors.extend(ProxyService::check(fixed, live));
        errors.extend(MediatorService::check(fixed, live));
    }
    errors.iter().map(|error| format!("{error:#}")).collect()
}
