//! The top K of any number of keys, in fixed memory: Space-Saving, dropping half at a time.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Serialize;

/// 8 MiB of bits, of which three million dropped keys set one in twenty.
const DROPPED_WORDS: usize = 1 << 20;

pub(super) trait Ranked {
    /// How many values are held at most.
    const CAPACITY: usize;
    /// A higher priority outranks any weight.
    fn priority(&self) -> u8;
    fn weight(&self) -> u64;
}

pub(super) struct TopK<V> {
    tracked: HashMap<String, Tracked<V>>,
    /// A bit for each key that was dropped, so that a key with none is known to be counted in full.
    dropped: Vec<u64>,
    /// No key weighed more than this when it was dropped.
    max_dropped_weight: u64,
}

#[derive(Serialize)]
pub(super) struct Tracked<V> {
    #[serde(flatten)]
    pub(super) value: V,
    /// It may have been dropped earlier, so its figures are lower bounds.
    pub(super) partial: bool,
    #[serde(skip)]
    missed: u64,
}

impl<V> Default for TopK<V> {
    fn default() -> Self {
        Self { tracked: HashMap::new(), dropped: Vec::new(), max_dropped_weight: 0 }
    }
}

impl<V: Ranked> TopK<V> {
    pub(super) fn entry(&mut self, key: String, new: impl FnOnce(&str) -> V) -> &mut V {
        if self.tracked.len() >= V::CAPACITY && !self.tracked.contains_key(&key) {
            self.drop_half();
        }
        let tracked = self.tracked.entry(key).or_insert_with_key(|key| {
            let (word, bit) = bit_of(key);
            let partial = self.dropped.get(word).is_some_and(|word| word & bit != 0);
            Tracked {
                value: new(key),
                partial,
                missed: if partial { self.max_dropped_weight } else { 0 },
            }
        });
        &mut tracked.value
    }

    fn drop_half(&mut self) {
        let upper_bound =
            |tracked: &Tracked<V>| tracked.value.weight().saturating_add(tracked.missed);
        let mut all: Vec<_> = self.tracked.drain().collect();
        let half = all.len() / 2;
        all.select_nth_unstable_by(half, |(a_key, a), (b_key, b)| {
            (b.value.priority(), upper_bound(b), a_key).cmp(&(
                a.value.priority(),
                upper_bound(a),
                b_key,
            ))
        });
        self.dropped.resize(DROPPED_WORDS, 0);
        for (key, tracked) in all.drain(half..) {
            let (word, bit) = bit_of(&key);
            self.dropped[word] |= bit;
            self.max_dropped_weight = self.max_dropped_weight.max(upper_bound(&tracked));
        }
        self.tracked.extend(all);
    }

    /// The first `limit`, and how many keys there were if none had to be dropped.
    pub(super) fn finish(self, limit: usize) -> (Vec<Tracked<V>>, Option<usize>) {
        let keys = self.dropped.is_empty().then_some(self.tracked.len());
        let mut all: Vec<_> = self.tracked.into_iter().collect();
        all.sort_unstable_by(
            |(a_key, Tracked { value: a, .. }), (b_key, Tracked { value: b, .. })| {
                (b.priority(), b.weight(), a_key).cmp(&(a.priority(), a.weight(), b_key))
            },
        );
        (all.into_iter().take(limit).map(|(_, tracked)| tracked).collect(), keys)
    }
}

/// Unkeyed, so that one log always gives one report. A collision only marks an exact figure partial.
fn bit_of(key: &str) -> (usize, u64) {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
    ((hash >> 6) as usize % DROPPED_WORDS, 1 << (hash & 63))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Ranked for (String, u64) {
        const CAPACITY: usize = 16;
        fn priority(&self) -> u8 {
            0
        }
        fn weight(&self) -> u64 {
            self.1
        }
    }

    #[test]
    fn a_figure_is_exact_unless_marked_and_the_heaviest_key_survives() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut top = TopK::default();
        let mut truth = HashMap::<String, u64>::new();
        for step in 0..20_000 {
            let key = if step > 10_000 && step % 3 == 0 { 0 } else { random.u32(0..500) };
            top.entry(key.to_string(), |key| (key.to_owned(), 0)).1 += 1;
            *truth.entry(key.to_string()).or_default() += 1;
            assert!(top.tracked.len() <= 16);
        }
        let (tracked, keys) = top.finish(16);
        assert_eq!((tracked[0].value.0.as_str(), keys), ("0", None));
        for Tracked { value: (key, count), partial, missed } in tracked {
            assert!((count..=count + missed).contains(&truth[&key]));
            assert!(partial || count == truth[&key]);
        }
    }
}
