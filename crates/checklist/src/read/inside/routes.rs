//! Where this process's routes lead.

use super::{is_not_zero, read};
use crate::description::{Egress, Fact, Position};

struct Route {
    device: String,
    is_default: bool,
}

/// The routes in a table of /proc/net, other than loopback's.
fn routes(path: &str, device_column: usize, mask_column: usize) -> Vec<Route> {
    let mut routes = Vec::new();
    for line in read(path).lines() {
        let columns = Vec::from_iter(line.split_whitespace());
        if columns.len() > 9 && !["lo", "Iface"].contains(&columns[device_column]) {
            let device = columns[device_column].to_owned();
            routes.push(Route { device, is_default: !is_not_zero(columns[mask_column]) });
        }
    }
    routes
}

pub(super) fn egress() -> Fact<Egress> {
    let devices = read("/proc/net/dev");
    let at = Position::file("/proc/net/route");
    let mut all = routes("/proc/net/route", 0, 7);
    all.extend(routes("/proc/net/ipv6_route", 9, 1));
    match all.iter().max_by_key(|route| route.is_default) {
        None if devices.is_empty() => at.unknown("/proc/net cannot be read"),
        None => at.known(Egress::Gate("it has no route beyond loopback".into())),
        Some(Route { device, is_default: false }) => at.known(Egress::Limited(format!(
            "it has no default route, but reaches its neighbours on {device}"
        ))),
        Some(_) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            at.unknown("a pod cannot see its NetworkPolicy; audit the manifests")
        }
        Some(Route { device, is_default: true }) => {
            at.known(Egress::Open(format!("it has a default route through {device}")))
        }
    }
}
