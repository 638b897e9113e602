//! The weightiest of any number of keys, in fixed memory: Space-Saving, dropping half at a time.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Serialize;

/// 8 MiB of bits, of which three million dropped keys set one in twenty.
const WORDS: usize = 1 << 20;

pub(super) trait Ranked {
    /// How many values are held at most.
    const ROOM: usize;
    /// A higher class outranks any weight.
    fn class(&self) -> u8;
    fn weight(&self) -> u64;
}

pub(super) struct Top<V> {
    kept: HashMap<String, Kept<V>>,
    /// A bit for each key that was dropped, so that a key with none is known to be counted in full.
    dropped: Vec<u64>,
    /// No key weighed more than this when it was dropped.
    floor: u64,
}

#[derive(Serialize)]
pub(super) struct Kept<V> {
    #[serde(flatten)]
    pub(super) value: V,
    /// It may have been dropped earlier, so its figures are lower bounds.
    pub(super) partial: bool,
    #[serde(skip)]
    missed: u64,
}

impl<V> Default for Top<V> {
    fn default() -> Self {
        Self { kept: HashMap::new(), dropped: Vec::new(), floor: 0 }
    }
}

impl<V: Ranked> Top<V> {
    pub(super) fn entry(&mut self, key: String, new: impl FnOnce(&str) -> V) -> &mut V {
        if self.kept.len() >= V::ROOM && !self.kept.contains_key(&key) {
            self.drop_half();
        }
        let kept = self.kept.entry(key).or_insert_with_key(|key| {
            let (word, bit) = place(key);
            let partial = self.dropped.get(word).is_some_and(|word| word & bit != 0);
            Kept { value: new(key), partial, missed: if partial { self.floor } else { 0 } }
        });
        &mut kept.value
    }

    fn drop_half(&mut self) {
        let most = |kept: &Kept<V>| kept.value.weight().saturating_add(kept.missed);
        let mut all: Vec<_> = self.kept.drain().collect();
        let half = all.len() / 2;
        all.select_nth_unstable_by(half, |(a_key, a), (b_key, b)| {
            (b.value.class(), most(b), a_key).cmp(&(a.value.class(), most(a), b_key))
        });
        self.dropped.resize(WORDS, 0);
        for (key, kept) in all.drain(half..) {
            let (word, bit) = place(&key);
            self.dropped[word] |= bit;
            self.floor = self.floor.max(most(&kept));
        }
        self.kept.extend(all);
    }

    /// The first `limit`, and how many keys there were if none had to be dropped.
    pub(super) fn finish(self, limit: usize) -> (Vec<Kept<V>>, Option<usize>) {
        let keys = self.dropped.is_empty().then_some(self.kept.len());
        let mut all: Vec<_> = self.kept.into_iter().collect();
        all.sort_unstable_by(|(a_key, Kept { value: a, .. }), (b_key, Kept { value: b, .. })| {
            (b.class(), b.weight(), a_key).cmp(&(a.class(), a.weight(), b_key))
        });
        (all.into_iter().take(limit).map(|(_, kept)| kept).collect(), keys)
    }
}

/// Unkeyed, so that one log always gives one report. A collision only marks an exact figure partial.
fn place(key: &str) -> (usize, u64) {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
    ((hash >> 6) as usize % WORDS, 1 << (hash & 63))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Ranked for (String, u64) {
        const ROOM: usize = 16;
        fn class(&self) -> u8 {
            0
        }
        fn weight(&self) -> u64 {
            self.1
        }
    }

    #[test]
    fn a_figure_is_exact_unless_marked_and_the_heaviest_key_survives() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut top = Top::default();
        let mut truth = HashMap::<String, u64>::new();
        for step in 0..20_000 {
            let key = if step > 10_000 && step % 3 == 0 { 0 } else { random.u32(0..500) };
            top.entry(key.to_string(), |key| (key.to_owned(), 0)).1 += 1;
            *truth.entry(key.to_string()).or_default() += 1;
            assert!(top.kept.len() <= 16);
        }
        let (kept, keys) = top.finish(16);
        assert_eq!((kept[0].value.0.as_str(), keys), ("0", None));
        for Kept { value: (key, count), partial, missed } in kept {
            assert!((count..=count + missed).contains(&truth[&key]));
            assert!(partial || count == truth[&key]);
        }
    }
}
