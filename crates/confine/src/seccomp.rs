//! seccomp allowlists. Any other system call fails as if the kernel did not have it.
//!
//! The kernel remembers which calls a filter allows whatever their arguments, and skips the filter for
//! those. So no call that moves or awaits data has a condition.

use seccompiler::{TargetArch, sock_filter};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FILES: &str = "read write readv writev pread64 pwrite64 openat close lseek fstat newfstatat statx fstatfs faccessat \
    faccessat2 readlinkat getdents64 getcwd mkdirat unlinkat renameat renameat2 fchmod fchmodat ftruncate fallocate fsync fdatasync \
    flock fcntl dup dup3 pipe2 splice inotify_init1 inotify_add_watch inotify_rm_watch";
const THREADS: &str = "brk mmap munmap mremap mprotect madvise membarrier futex exit exit_group tkill tgkill getpid gettid getuid \
    geteuid getgid getegid prctl prlimit64 getrlimit sched_yield sched_getaffinity getcpu set_robust_list rseq uname sysinfo \
    getrandom restart_syscall";
const WAITING: &str = "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack eventfd2 ppoll pselect6 epoll_create1 epoll_ctl \
    epoll_pwait epoll_pwait2 nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday";
const X86_64: &str =
    "open stat lstat access readlink mkdir unlink rename chmod time poll select epoll_wait";
const SOCKETS: &str = "socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt \
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg";

/// CLONE_NEWNS, NEWCGROUP, NEWUTS, NEWIPC, NEWUSER, NEWPID and NEWNET.
const NEW_NAMESPACES: u64 = 0x7e02_0000;
const CLONE_THREAD: u64 = 0x1_0000;
/// AF_UNIX, AF_INET and AF_INET6. Not AF_VSOCK, which no network namespace holds in.
const FAMILIES: [u64; 3] = [1, 2, 10];
const AF_NETLINK: u64 = 16;

/// What a process may call, beside ordinary sockets and any `ioctl` that does not type.
pub struct SystemCalls<'a> {
    /// Lists of names, with white space between them.
    pub names: &'a [&'a str],
    /// Older forms of those, which later architectures never had.
    pub on_x86_64: &'a str,
    /// Whether it may start processes as well as threads. Neither gets a new namespace.
    pub forks: bool,
}

/// A compiled BPF program.
#[derive(Serialize, Deserialize)]
pub struct Filter(Vec<(u16, u8, u8, u32)>);

impl Filter {
    /// Also sets no-new-privileges. Every later thread and child inherits both.
    pub fn apply(&self) -> anyhow::Result<()> {
        let program = self.0.iter().map(|&(code, jt, jf, k)| sock_filter { code, jt, jf, k });
        Ok(seccompiler::apply_filter(&Vec::from_iter(program))?)
    }
}

pub(crate) fn of_proxy() -> SystemCalls<'static> {
    SystemCalls { names: &[FILES, THREADS, WAITING], on_x86_64: X86_64, forks: false }
}

impl SystemCalls<'_> {
    /// The error of a call that is not allowed.
    pub const ENOSYS: u32 = 38;
    /// TIOCSTI and TIOCLINUX type into a terminal.
    pub const TYPING: [u64; 2] = [0x5412, 0x541c];

    pub fn compile(&self) -> anyhow::Result<Filter> {
        let arch = TargetArch::try_from(std::env::consts::ARCH)?;
        let filter = json!({ "only": { "mismatch_action": { "errno": Self::ENOSYS }, "match_action": "allow", "filter": self.rules(arch) } });
        let compiled = seccompiler::compile_from_json(filter.to_string().as_bytes(), arch)?;
        let program = compiled.into_values().flatten();
        Ok(Filter(program.map(|it| (it.code, it.jt, it.jf, it.k)).collect()))
    }

    /// A call is allowed if it meets every condition of one of these rules.
    pub fn rules(&self, arch: TargetArch) -> Vec<Value> {
        let older = if arch == TargetArch::x86_64 { self.on_x86_64 } else { "" };
        let groups = self.names.iter().copied().chain([SOCKETS, older]);
        let mut calls: Vec<Value> =
            groups.flat_map(str::split_whitespace).map(|name| json!({ "syscall": name })).collect();
        let argument = |index: u8, op: Value, value: u64| json!({ "index": index, "type": "dword", "op": op, "val": value });
        let mut only = |name: &str, arguments: Vec<Value>| {
            calls.push(json!({ "syscall": name, "args": arguments }))
        };
        // clone3 hides its flags from a filter, and libc falls back to this.
        let needed = if self.forks { 0 } else { CLONE_THREAD };
        only("clone", vec![argument(0, json!({ "masked_eq": NEW_NAMESPACES | needed }), needed)]);
        only("ioctl", Self::TYPING.map(|request| argument(1, json!("ne"), request)).into());
        for family in FAMILIES {
            only("socket", vec![argument(0, json!("eq"), family)]);
        }
        // Only routing, with which libc lists the interfaces.
        only("socket", vec![argument(0, json!("eq"), AF_NETLINK), argument(2, json!("eq"), 0)]);
        calls
    }
}
