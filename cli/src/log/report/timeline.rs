//! Counts over time, in steps that widen as the log turns out to be longer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::counts::Counts;

const MAX_STEPS: i64 = 120;
/// In seconds. Each divides the next, so widening splits no step. After a day they double.
const WIDTHS: [i64; 11] = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 21_600, 86_400];

pub(super) struct TimelineBuilder {
    width: i64,
    counts: BTreeMap<i64, Counts>,
}

#[derive(Serialize)]
pub(super) struct Timeline {
    pub(super) step_seconds: i64,
    /// With no gaps.
    pub(super) steps: Vec<Step>,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub(super) start: Timestamp,
    #[serde(flatten)]
    pub(super) counts: Counts,
}

impl Default for TimelineBuilder {
    fn default() -> Self {
        Self { width: 1, counts: BTreeMap::new() }
    }
}

impl TimelineBuilder {
    pub(super) fn add(&mut self, time: Timestamp, counts: &Counts) {
        self.counts.entry(time.as_second().div_euclid(self.width)).or_default().add(counts);
        while self.ends().is_some_and(|(first, last)| last - first >= MAX_STEPS) {
            let wider = WIDTHS.into_iter().find(|it| *it > self.width).unwrap_or(self.width * 2);
            for (step, counts) in std::mem::take(&mut self.counts) {
                self.counts.entry(step.div_euclid(wider / self.width)).or_default().add(&counts);
            }
            self.width = wider;
        }
    }

    fn ends(&self) -> Option<(i64, i64)> {
        Some((*self.counts.first_key_value()?.0, *self.counts.last_key_value()?.0))
    }

    pub(super) fn finish(self) -> Timeline {
        let steps = self.ends().into_iter().flat_map(|(first, last)| first..=last).map(|it| Step {
            start: Timestamp::from_second(it * self.width).unwrap_or(Timestamp::MIN),
            counts: self.counts.get(&it).copied().unwrap_or_default(),
        });
        Timeline { step_seconds: self.width, steps: steps.collect() }
    }
}
