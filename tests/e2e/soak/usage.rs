//! The memory and descriptors that each service holds while nothing is asked of it.

use std::fs;
use std::time::{Duration, Instant};

use super::world::World;
use crate::harness::*;

/// For kept-alive connections to Vault, the SOC and the other service.
const SPARE_DESCRIPTORS: usize = 8;
/// The ends of the relay's idle pipes.
const SPARE_PIPES: usize = 32;
/// For caches, and for pages that hold both free blocks and live ones.
const SPARE_KIB: usize = 4 << 10;
/// A service gives freed memory back within this time.
const TRIMMED_WITHIN: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    anonymous_kib: usize,
    descriptors: usize,
    pipes: usize,
}

impl Usage {
    pub fn of(process: &Process) -> Self {
        let folder = format!("/proc/{}", process.pid().as_raw_nonzero());
        let status = fs::read_to_string(format!("{folder}/status")).unwrap();
        let kib = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        let links = fs::read_dir(format!("{folder}/fd")).unwrap().flatten();
        let (pipes, others): (Vec<_>, Vec<_>) = links
            .filter_map(|link| fs::read_link(link.path()).ok())
            .partition(|target| target.to_string_lossy().starts_with("pipe:"));
        Self { anonymous_kib: kib.parse().unwrap(), descriptors: others.len(), pipes: pipes.len() }
    }

    pub fn descriptors_are_back_to(self, before: Self) -> bool {
        self.descriptors <= before.descriptors + SPARE_DESCRIPTORS
            && self.pipes <= before.pipes + SPARE_PIPES
    }
}

impl World {
    /// The proxy's and the mediator's.
    pub fn usage_at_rest(&mut self) -> [Usage; 2] {
        // This closes the proxy's idle connections to them, which would last 30 s.
        for origin in [&mut self.web, &mut self.api] {
            origin.die();
            origin.revive();
        }
        let metrics = format!("http://{}/metrics", self.proxy.said("proxy metrics on "));
        wait_until("no sessions or connections", || {
            let page = Curl::new(&metrics).send().body;
            page.contains("proxy_connections 0\n") && page.contains("proxy_sessions 0\n")
        });
        let start = Instant::now();
        let mut least = self.usage();
        wait_until("a whole period of trimming", || {
            for (least, now) in least.iter_mut().zip(self.usage()) {
                *least = Usage { anonymous_kib: least.anonymous_kib.min(now.anonymous_kib), ..now };
            }
            start.elapsed() > TRIMMED_WITHIN
        });
        least
    }

    pub fn assert_usage_returns_to(&mut self, before: [Usage; 2]) {
        let after = self.usage_at_rest();
        eprintln!("before: {before:?}\nafter: {after:?}");
        for (at, service) in ["proxy", "mediator"].into_iter().enumerate() {
            let before = before[at];
            wait_until(&format!("the {service}'s descriptors to be closed"), || {
                self.usage()[at].descriptors_are_back_to(before)
            });
            let grown = after[at].anonymous_kib.saturating_sub(before.anonymous_kib);
            assert!(grown <= SPARE_KIB, "the {service} has grown by {grown} KiB");
        }
    }

    fn usage(&self) -> [Usage; 2] {
        [&self.proxy, &self.gate.process].map(Usage::of)
    }
}
