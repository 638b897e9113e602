//! Enforces the limits that no cgroup does, by polling the sandbox's resource use.

mod memory;
mod process;
mod shared;

use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::time::{Instant, sleep_until};

use crate::control::{ExitReport, PolledLimits};
use crate::limits::ResourceLimits;
use memory::MemoryMeter;
use process::Process;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);
const GROWTH_SAMPLE: Duration = Duration::from_millis(2);
/// Bytes a second. The pause is as long as it would take to reach the limit at this rate.
const FAST_GROWTH: f64 = 8e9;

pub(super) struct ResourceMonitor {
    max_tasks: Option<u64>,
    /// If false, we have to kill the excess tasks.
    kernel_caps_tasks: bool,
    memory: Option<MemoryMeter>,
    next: Instant,
}

impl ResourceMonitor {
    /// Before the command starts, since it inherits a limit.
    pub(super) fn start(polled_limits: &PolledLimits, has_own_kernel: bool) -> Self {
        let kernel_caps_tasks = has_own_kernel || nproc_counts_only_the_sandbox();
        if kernel_caps_tasks && polled_limits.max_tasks.is_some() {
            let max = Rlimit { current: polled_limits.max_tasks, maximum: polled_limits.max_tasks };
            // It fails only where the limit is already lower.
            let _ = setrlimit(Resource::Nproc, max);
        }
        Self {
            max_tasks: polled_limits.max_tasks,
            kernel_caps_tasks,
            memory: polled_limits
                .max_memory
                .map(|limit| MemoryMeter::new(limit, polled_limits, has_own_kernel)),
            next: Instant::now(),
        }
    }

    /// Completes when it is time to [check](Self::check), and so never if cgroups do all the work.
    pub(super) async fn next_check(&self) {
        if self.max_tasks.is_none() && self.memory.is_none() {
            return std::future::pending().await;
        }
        sleep_until(self.next).await;
    }

    pub(super) fn check(&mut self, exit_report: &mut ExitReport) {
        let began = Instant::now();
        self.check_tasks(exit_report, 0);
        let mut pause = MAX_POLL_INTERVAL;
        if let Some(meter) = &mut self.memory {
            let headroom = meter.headroom();
            if headroom.is_none() {
                exit_report.ran_out_of_memory = true;
                kill_for_memory();
            }
            pause = Duration::from_secs_f64(headroom.unwrap_or(0) as f64 / FAST_GROWTH);
        }
        // Measuring a large sandbox must leave time for its traffic.
        let pause = pause.max(began.elapsed() * 2).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        self.next = Instant::now() + pause;
    }

    /// The command has just ended, perhaps because it could start no more.
    pub(super) fn check_last(&self, exit_report: &mut ExitReport) {
        self.check_tasks(exit_report, 1);
    }

    /// No counter shows that `RLIMIT_NPROC` has refused a process, so this checks whether the limit is reached.
    fn check_tasks(&self, exit_report: &mut ExitReport, just_ended: u64) {
        let Some(max) = self.max_tasks else { return };
        let mut processes = Process::all();
        let mut tasks: u64 = processes.iter().map(|it| it.threads).sum();
        let init_tasks: u64 = processes.iter().filter(|it| it.is_init()).map(|it| it.threads).sum();
        let spare = u64::from(ResourceLimits::OVERHEAD_TASKS).saturating_sub(init_tasks);
        exit_report.ran_out_of_processes |= tasks + just_ended + spare > max || tasks >= max;
        while !self.kernel_caps_tasks
            && tasks > max
            && let Some(newest) = processes.pop()
        {
            newest.kill();
            tasks -= newest.threads;
        }
    }
}

fn kill_for_memory() {
    let before = Process::all();
    std::thread::sleep(GROWTH_SAMPLE);
    if let Some(victim) = choose_victim(&before, &Process::all()) {
        victim.kill();
    }
}

/// The largest, as under a cgroup. But a large one that is still growing goes before one that has all it needs.
fn choose_victim<'p>(before: &[Process], now: &'p [Process]) -> Option<&'p Process> {
    let candidates = now.iter().filter(|process| !process.is_init());
    let largest = candidates.clone().map(Process::size).max()?;
    let large = candidates.filter(|process| process.size() >= largest / 4);
    let is_growing =
        |now: &Process| before.iter().any(|it| it.has_same_program(now) && it.size() < now.size());
    large.max_by_key(|process| (is_growing(process), process.size()))
}

/// Outside a user namespace, and before Linux 5.14, `RLIMIT_NPROC` counts all that the user runs on
/// the host, so a sandbox's limit would refuse its first process.
fn nproc_counts_only_the_sandbox() -> bool {
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let is_in_namespace = map.split_whitespace().nth(2).is_some_and(|it| it != "4294967295");
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let version = release.split(['.', '-']).take(2).map(|it| it.parse().unwrap_or(0));
    is_in_namespace && version.ge([5u32, 14])
}

/// The bytes in a line such as `RssAnon:  1024 kB`.
fn bytes(text: &str, key: &str) -> Option<u64> {
    number(text, key).map(|kibibytes| kibibytes << 10)
}

fn number(text: &str, key: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// What has ended meanwhile reads as empty. A process chooses its name, which need not be UTF-8.
fn read(file: impl AsRef<std::path::Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process is its pid, its size before and its size now. Returns the victim's pid.
    fn victim(processes: &[(i32, u64, u64)]) -> Option<i32> {
        let before: Vec<_> =
            processes.iter().map(|&(pid, size, _)| Process::sized(pid, size)).collect();
        let now: Vec<_> =
            processes.iter().map(|&(pid, _, size)| Process::sized(pid, size)).collect();
        choose_victim(&before, &now).map(Process::raw_pid)
    }

    #[test]
    fn the_largest_process_is_killed_but_never_init() {
        assert_eq!(victim(&[(1, 800, 900), (2, 100, 100), (3, 200, 200), (4, 150, 150)]), Some(3));
        assert_eq!(victim(&[(1, 800, 900)]), None);
    }

    #[test]
    fn a_growing_process_is_killed_first_unless_it_is_small() {
        assert_eq!(victim(&[(2, 400, 400), (3, 90, 100)]), Some(3));
        assert_eq!(victim(&[(2, 400, 400), (3, 90, 99)]), Some(2));
        assert_eq!(victim(&[(2, 390, 400), (3, 100, 300)]), Some(2));
    }

    #[test]
    fn a_process_that_has_just_started_does_not_count_as_growing() {
        let now = [Process::sized(2, 400), Process::sized(3, 300)];
        assert_eq!(choose_victim(&now[..1], &now).map(Process::raw_pid), Some(2));
    }
}
