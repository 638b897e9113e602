//! Makes glibc give freed memory back.
//!
//! Left to itself, glibc returns only the top of a heap. It also makes a heap for each new thread, and
//! keeps more of every top once it has freed a large block. So a service would stay at the size of its
//! worst burst. musl needs no help.
#![expect(unsafe_code, reason = "no safe crate wraps these two calls")]

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(5);
/// A block of this size has a mapping of its own.
const LARGE: usize = 256 << 10;
/// What a heap may keep free at its top. With less, a download makes it shrink and grow for each buffer.
const FREE_TOP: usize = 512 << 10;

/// Call this while the process has only one thread.
pub(crate) fn bound(workers: usize) {
    // One heap for the main thread, and one for each worker. Other threads share those.
    for (key, value) in [
        (libc::M_ARENA_MAX, workers + 1),
        (libc::M_MMAP_THRESHOLD, LARGE),
        (libc::M_TRIM_THRESHOLD, FREE_TOP),
    ] {
        // SAFETY: it takes no pointer, and refuses a value that is out of range. It changes settings
        // that `malloc` reads without a lock, but there is no other thread yet.
        unsafe { libc::mallopt(key, value.try_into().unwrap_or(libc::c_int::MAX)) };
    }
}

pub(crate) async fn keep_trimming() {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        trim();
    }
}

pub(crate) fn trim() {
    // SAFETY: it takes no pointer, holds each heap's lock as `free` does, and touches only free blocks.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resident_mib() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let kib = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() >> 10
    }

    #[test]
    fn what_is_freed_between_blocks_in_use_goes_back() {
        let burst: Vec<_> = (0..4096).map(|_| vec![1u8; 16 << 10]).collect();
        let survivors: Vec<_> = burst.into_iter().step_by(64).collect();
        let held = resident_mib();
        trim();
        assert!(resident_mib() + 32 < held, "{} of {held} MiB stay", resident_mib());
        assert!(survivors.concat().iter().all(|&byte| byte == 1));
    }
}
