//! Where this process's routes lead.

use super::{is_not_zero, read};
use crate::description::{At, Fact, Way};

pub(super) fn egress() -> Fact<Way> {
    let devices = read("/proc/net/dev");
    let at = At::file("/proc/net/route");
    let four = read("/proc/net/route");
    let six = read("/proc/net/ipv6_route");
    let routes = |table: &str, device: usize, mask: usize| {
        let rows = table
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()))
            .filter(|it| it.len() > 9 && !["lo", "Iface"].contains(&it[device]));
        Vec::from_iter(rows.map(|it| (it[device].to_owned(), !is_not_zero(it[mask]))))
    };
    let routes = [routes(&four, 0, 7), routes(&six, 9, 1)].concat();
    match routes.iter().max_by_key(|(_, is_default)| *is_default) {
        None if devices.is_empty() => at.unknown("/proc/net cannot be read"),
        None => at.says(Way::Gate("it has no route beyond loopback".into())),
        Some((device, false)) => at.says(Way::Limited(format!(
            "it has no default route, but reaches its neighbours on {device}"
        ))),
        Some(_) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            at.unknown("a pod cannot see its NetworkPolicy; audit the manifests")
        }
        Some((device, true)) => {
            at.says(Way::Open(format!("it has a default route through {device}")))
        }
    }
}
