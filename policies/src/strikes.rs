//! Counts a caller's denials over the last minute, for a policy's `[quarantine]`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// One entry for each second that had any, so at most 61.
#[derive(Debug, Default)]
pub struct Strikes(VecDeque<(Instant, u32)>);

const MINUTE: Duration = Duration::from_secs(60);

impl Strikes {
    /// Adds some, and says how many there have been within a minute.
    pub fn add(&mut self, strikes: u32, now: Instant) -> u32 {
        self.0.retain(|&(since, _)| now - since < MINUTE);
        match self.0.back_mut() {
            Some((since, count)) if (now - *since).as_secs() == 0 => {
                *count = count.saturating_add(strikes);
            }
            _ => self.0.push_back((now, strikes)),
        }
        self.0.iter().fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.0.back().is_none_or(|&(since, _)| now - since >= MINUTE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minute_slides() {
        let mut strikes = Strikes::default();
        let start = Instant::now();
        let mut add = |count, second| strikes.add(count, start + Duration::from_secs(second));
        assert_eq!([add(1, 0), add(2, 50), add(1, 50), add(1, 70), add(1, 120)], [1, 3, 4, 4, 2]);
    }
}
