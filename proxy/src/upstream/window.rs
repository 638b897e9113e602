//! How much an HTTP/2 origin may send on a stream before the client has taken any of it.
//!
//! A window is a promise to buffer. So it shrinks as its caller opens more flows, and all of them fit.

const LARGEST: u64 = 256 << 10;
const SMALLEST: u64 = 16 << 10;

/// The windows of `flows` together take at most half of `memory`, unless they are the smallest.
pub(super) fn fitting_window(memory: u64, flows: usize) -> u32 {
    let share = (memory / 2 / flows.max(1) as u64).clamp(SMALLEST, LARGEST);
    1 << share.ilog2()
}

/// It grows only with room to spare, so that one flow more or less does not change it back and forth.
pub(super) fn next_window(current: u32, memory: u64, flows: usize) -> u32 {
    current.max(fitting_window(memory, 2 * flows)).min(fitting_window(memory, flows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_shrinks_at_once_and_grows_back_when_there_is_room_to_spare() {
        let mut window = fitting_window(64 << 20, 0);
        for (flows, kib) in [(128, 256), (129, 128), (128, 128), (1000, 32), (9000, 16), (64, 256)]
        {
            window = next_window(window, 64 << 20, flows);
            assert_eq!(window >> 10, kib, "at {flows}");
        }
    }
}
