//! A cgroup that caps what a running gate's memory may grow by.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

/// When dropped, it fails the test if the kernel had to kill.
pub struct Cap {
    group: PathBuf,
    home: PathBuf,
    events: &'static str,
}

impl Cap {
    /// Enough for any request that is refused.
    pub const MIB: u64 = 32;

    pub fn on(gate: &Gate) -> Self {
        Self::of(Self::MIB, gate)
    }

    pub fn of(mib: u64, gate: &Gate) -> Self {
        let root = Path::new("/sys/fs/cgroup");
        let lines = fs::read_to_string("/proc/self/cgroup");
        let lines = lines.unwrap();
        let own = |prefix| lines.lines().find_map(|line| Some(line.split_once(prefix)?.1));
        let name = format!("portcullis-test-{}", gate.process.pid().as_raw_nonzero());
        let (cap, limit) = if let Some(own) = own(":memory:/") {
            let home = root.join("memory").join(own);
            let cap = Self { group: home.join(name), home, events: "memory.oom_control" };
            (cap, "memory.limit_in_bytes")
        } else {
            // Under v2, a group that holds processes can have no limited children.
            let home = root.join(own("0::/").unwrap());
            (Self { group: root.join(name), home, events: "memory.events" }, "memory.max")
        };
        fs::create_dir(&cap.group).expect("this test needs root, to make a cgroup");
        fs::write(cap.group.join(limit), (mib << 20).to_string()).unwrap();
        for pid in gate.process.children().into_iter().chain([gate.process.pid()]) {
            fs::write(cap.group.join("cgroup.procs"), pid.as_raw_nonzero().to_string()).unwrap();
        }
        cap
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        let read = |file| fs::read_to_string(self.group.join(file)).unwrap_or_default();
        let events = read(self.events);
        for pid in read("cgroup.procs").lines() {
            let _ = fs::write(self.home.join("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.group);
        if !std::thread::panicking() {
            assert_contains(&events, &["oom_kill 0\n"]);
        }
    }
}
