//! The hosts that a deny or a guard refused. However many there are, none is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use portcullis_policies::Reason;

use crate::Proposal;
use crate::proposal::{counted, joined};

const MAX_NAMED: usize = 1000;
/// 16 MiB. With four million hosts in it, about one other in 6,000 is taken for one of them.
const FILTER_BYTES: usize = 1 << 24;
const HASHES: u8 = 4;

#[derive(Default)]
pub(super) struct BlockedHosts {
    named: BTreeMap<String, (u64, BTreeSet<Reason>)>,
    /// A Bloom filter of the rest, which errs only toward leaving a host out.
    filter: Vec<u8>,
    unnamed: u64,
    /// Random, so that a sandbox cannot choose names that collide with another's.
    keys: RandomState,
}

impl BlockedHosts {
    pub(super) fn add(&mut self, host: String, reason: Reason, count: u64) {
        if self.named.len() < MAX_NAMED || self.named.contains_key(&host) {
            let (total, reasons) = self.named.entry(host).or_default();
            *total = total.saturating_add(count);
            reasons.insert(reason);
            return;
        }
        self.unnamed = self.unnamed.saturating_add(count);
        self.filter.resize(FILTER_BYTES, 0);
        for round in 0..HASHES {
            let (byte, bit) = self.bit_position(&host, round);
            self.filter[byte] |= bit;
        }
    }

    pub(super) fn contains(&self, host: &str) -> bool {
        let mut positions = (0..HASHES).map(|round| self.bit_position(host, round));
        self.named.contains_key(host)
            || positions.all(|(byte, bit)| self.filter.get(byte).is_some_and(|it| it & bit != 0))
    }

    pub(super) fn report(&self, proposal: &mut Proposal) {
        proposal.never_proposed.extend(self.named.iter().map(|(host, (count, reasons))| {
            format!("{host}: {} ({})", counted(*count, "refusal"), joined(reasons))
        }));
        if self.unnamed > 0 {
            let refusals = counted(self.unnamed, "refusal");
            let line = format!("{refusals} by a deny or a guard, past the first {MAX_NAMED} hosts");
            proposal.left_out.push(line);
        }
    }

    fn bit_position(&self, host: &str, round: u8) -> (usize, u8) {
        let hash = self.keys.hash_one((round, host));
        ((hash >> 3) as usize % FILTER_BYTES, 1 << (hash & 7))
    }
}
