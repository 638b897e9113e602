//! Child processes. What they print is kept, and shown when the test fails.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_for;

/// A running program, killed with its children when dropped.
pub struct Process {
    child: Child,
    name: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    /// Runs the program to its end.
    fn run(&mut self) -> Finished;
    /// Leaves the program running.
    fn start(&mut self) -> Process;
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Finished {
        self.start().wait()
    }

    fn start(&mut self) -> Process {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        self.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let args = self.get_args().map(|arg| arg.to_string_lossy());
        let name = args.skip_while(|arg| !arg.starts_with('/')).collect::<Vec<_>>().join(" ");
        Process { child: self.process_group(0).spawn().unwrap(), name, stdout, stderr }
    }
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn children(&self) -> Vec<Pid> {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        let processes = fs::read_dir("/proc").unwrap().flatten();
        processes
            .filter(|entry| {
                fs::read_to_string(entry.path().join("status")).is_ok_and(|s| s.contains(&parent))
            })
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .collect()
    }

    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Waits for a line of standard error that holds `words`, and returns what follows them.
    #[track_caller]
    pub fn said(&self, words: &str) -> String {
        wait_for(&format!("{words:?} from {}", self.name), || {
            let ended = has_ended(self.pid());
            let stderr = self.stderr();
            let line = stderr.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(line.is_some() || !ended, "{} ended before it said {words:?}", self.name);
            line.map(|(rest, _)| rest.trim().to_owned())
        })
    }

    /// As `said`, for a program that is slow to start.
    #[track_caller]
    pub fn said_within(&self, words: &str, patience: Duration) -> String {
        let deadline = Instant::now() + patience;
        while !self.stderr().contains(words) && !has_ended(self.pid()) && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.said(words)
    }

    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        let what = format!("the end of {}", self.name);
        let status: ExitStatus = wait_for(&what, || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: text(&self.stdout), stderr: self.stderr() }
    }

    /// For a program that is a whole suite or build.
    #[track_caller]
    pub fn wait_up_to(&mut self, patience: Duration) -> Finished {
        let deadline = Instant::now() + patience;
        while self.child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
        self.wait()
    }

    /// `kill -9` of the program and its children.
    #[track_caller]
    pub fn kill(&mut self) {
        // Once it has been waited for, its pid may be another's.
        if self.child.try_wait().unwrap().is_none() {
            let children = self.children();
            // Neither side may see the other die, and clear up.
            let _ = kill_process(self.pid(), Signal::STOP);
            for &child in &children {
                let _ = kill_process(child, Signal::KILL);
            }
            let _ = kill_process_group(self.pid(), Signal::KILL);
            self.child.wait().unwrap();
            Self::wait_for_the_end_of(&children);
        }
    }

    #[track_caller]
    pub fn wait_for_the_end_of(pids: &[Pid]) {
        wait_for("processes to end", || pids.iter().all(|&pid| has_ended(pid)).then_some(()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- {}\n{}{}", self.name, text(&self.stdout), self.stderr());
        }
    }
}

impl Finished {
    /// Asserts the exit status, and returns all that was printed.
    #[track_caller]
    pub fn exits(&self, code: i32) -> String {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "the wrong exit status, after:\n{printed}");
        printed
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// A zombie whose other threads still run has not yet closed its files.
fn has_ended(pid: Pid) -> bool {
    match fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())) {
        Ok(status) => status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"),
        Err(_) => true,
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
