//! A limit of so many a minute.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

/// Counts in windows of a minute, each of which starts with its first use.
#[derive(Debug, Default)]
pub struct PerMinute {
    ends: Option<Instant>,
    used: u32,
}

impl PerMinute {
    /// Takes one, or says how long until the next is free.
    pub fn take(&mut self, limit: NonZeroU32, now: Instant) -> Result<(), Duration> {
        let ends = self.ends.filter(|&ends| now < ends).unwrap_or_else(|| {
            self.used = 0;
            now + MINUTE
        });
        self.ends = Some(ends);
        if self.used >= limit.get() {
            return Err(ends - now);
        }
        self.used += 1;
        Ok(())
    }

    /// Whether it remembers nothing, so that dropping it gives the caller no more than it has.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.ends.is_none_or(|ends| now >= ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_for_a_minute_and_then_renews() {
        let mut rate = PerMinute::default();
        let limit = NonZeroU32::new(2).unwrap();
        let start = Instant::now();
        let later = start + Duration::from_secs(45);
        assert_eq!(rate.take(limit, start), Ok(()));
        assert_eq!(rate.take(limit, later), Ok(()));
        assert_eq!(rate.take(limit, later), Err(Duration::from_secs(15)));
        assert!(!rate.is_idle(later) && rate.is_idle(start + MINUTE));
        assert_eq!(rate.take(limit, start + MINUTE), Ok(()));
    }
}
