//! Remembers the address family that worked, so that one that fails costs a head start only once.

use std::net::SocketAddr;
use std::time::Duration;

use moka::sync::Cache;
use portcullis_policies::Target;

const REMEMBERED_TARGETS: u64 = 10_000;
/// As RFC 6555 suggests. After it, the usual order gets another chance.
const REMEMBER_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    V4,
    V6,
}

/// By host and port, so that a caller who dials a closed port teaches nothing about an open one.
#[derive(Clone)]
pub(super) struct Families(Cache<Target, Family>);

impl Family {
    pub(super) fn of(address: SocketAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl Families {
    pub(super) fn new() -> Self {
        Self(Cache::builder().max_capacity(REMEMBERED_TARGETS).time_to_live(REMEMBER_FOR).build())
    }

    /// Lets the families take turns, beginning with the one that is remembered, if any is.
    pub(super) fn sort<A>(
        &self,
        target: &Target,
        addresses: &mut [A],
        family_of: impl Fn(&A) -> Family,
    ) {
        if addresses.len() < 2 {
            return;
        }
        let Some(mut wanted) = self.0.get(target) else { return };
        for turn in 0..addresses.len() {
            let rest = &mut addresses[turn..];
            let Some(next) = rest.iter().position(|it| family_of(it) == wanted) else { return };
            rest[..=next].rotate_right(1);
            wanted = if wanted == Family::V4 { Family::V6 } else { Family::V4 };
        }
    }

    /// Only an upset is noted, so that use does not keep a memory alive.
    pub(super) fn note(&self, target: &Target, tried_first: Family, winner: Family) {
        if winner != tried_first {
            self.0.insert(target.clone(), winner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Family::{V4, V6};
    use super::*;

    #[test]
    fn the_family_that_won_goes_first_for_that_host_and_port_until_it_loses() {
        let families = Families::new();
        let target = |text| Target::parse(text, None).unwrap();
        let order = |text| {
            let mut addresses = [(V6, 1), (V4, 2), (V6, 3), (V4, 4)];
            families.sort(&target(text), &mut addresses, |it| it.0);
            addresses.map(|it| it.1)
        };
        assert_eq!(order("a.test:443"), [1, 2, 3, 4]);
        families.note(&target("a.test:443"), V6, V4);
        assert_eq!(order("a.test:443"), [2, 1, 4, 3]);
        assert_eq!(order("a.test:80"), [1, 2, 3, 4]);
        families.note(&target("a.test:443"), V4, V6);
        assert_eq!(order("a.test:443"), [1, 2, 3, 4]);
    }
}
