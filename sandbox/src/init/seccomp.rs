//! The system calls that a sandbox may make. Any other fails as if the kernel did not have it.
//!
//! Left out are namespaces and mounts, tracing and other processes' memory, io_uring, BPF, keyrings,
//! userfaultfd, performance counters, and all that only root could use.

#[cfg(test)]
mod profile;

use seccompiler::TargetArch;
use serde_json::{Value, json};

const FILES: &str = "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 openat openat2 close close_range \
    lseek fstat newfstatat statx statfs fstatfs faccessat faccessat2 readlinkat getdents64 getcwd chdir fchdir mkdirat mknodat \
    unlinkat renameat renameat2 linkat symlinkat fchmod fchmodat fchown fchownat utimensat umask truncate ftruncate fallocate \
    fsync fdatasync sync_file_range fadvise64 readahead flock fcntl dup dup3 pipe2 splice tee sendfile copy_file_range \
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr \
    fremovexattr inotify_init1 inotify_add_watch inotify_rm_watch memfd_create";
const MEMORY: &str = "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier \
    get_mempolicy shmget shmat shmdt shmctl semget semop semtimedop semctl";
const PROCESSES: &str = "execve execveat exit exit_group wait4 waitid kill tkill tgkill pidfd_open pidfd_send_signal getpid getppid \
    gettid getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid setresuid setresgid \
    setgroups getpgid setpgid getsid setsid capget capset prctl seccomp prlimit64 getrlimit setrlimit getrusage getpriority \
    setpriority sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler \
    sched_setscheduler sched_get_priority_max sched_get_priority_min sched_getattr getcpu set_tid_address set_robust_list rseq \
    futex uname sysinfo times getrandom restart_syscall landlock_create_ruleset landlock_add_rule landlock_restrict_self";
const WAITING: &str = "rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo \
    rt_tgsigqueueinfo sigaltstack signalfd4 eventfd2 ppoll pselect6 epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 nanosleep \
    clock_nanosleep clock_gettime clock_getres gettimeofday getitimer setitimer timer_create timer_settime timer_gettime \
    timer_getoverrun timer_delete timerfd_create timerfd_settime timerfd_gettime";
const SOCKETS: &str = "socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt \
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg";
/// Older forms of the above, which later architectures never had.
const X86_64: &str = "open creat stat lstat access readlink getdents mkdir rmdir mknod unlink rename link symlink chmod chown lchown \
    utime utimes futimesat dup2 pipe inotify_init fork vfork getpgrp arch_prctl pause alarm time signalfd eventfd poll select \
    epoll_create epoll_wait";

/// CLONE_NEWNS, NEWCGROUP, NEWUTS, NEWIPC, NEWUSER, NEWPID and NEWNET.
const NEW_NAMESPACES: u64 = 0x7e02_0000;
/// TIOCSTI and TIOCLINUX type into a terminal.
const TYPING: [u64; 2] = [0x5412, 0x541c];
/// AF_UNIX, AF_INET and AF_INET6. Not AF_VSOCK, which no network namespace holds in.
const FAMILIES: [u64; 3] = [1, 2, 10];
const AF_NETLINK: u64 = 16;
const ENOSYS: u32 = 38;

/// Also sets no-new-privileges. Every later thread and child inherits both.
pub(crate) fn confine() -> anyhow::Result<()> {
    let arch = TargetArch::try_from(std::env::consts::ARCH)?;
    let filter = json!({ "sandbox": { "mismatch_action": { "errno": ENOSYS }, "match_action": "allow", "filter": allowed(arch) } });
    let compiled = seccompiler::compile_from_json(filter.to_string().as_bytes(), arch)?;
    Ok(compiled.values().try_for_each(|program| seccompiler::apply_filter(program))?)
}

/// A call is allowed if it meets every condition of one of these rules.
fn allowed(arch: TargetArch) -> Vec<Value> {
    let groups = [
        FILES,
        MEMORY,
        PROCESSES,
        WAITING,
        SOCKETS,
        if arch == TargetArch::x86_64 { X86_64 } else { "" },
    ];
    let mut calls: Vec<Value> = groups
        .iter()
        .flat_map(|group| group.split_whitespace())
        .map(|name| json!({ "syscall": name }))
        .collect();
    let argument = |index: u8, op: Value, value: u64| json!({ "index": index, "type": "dword", "op": op, "val": value });
    let mut only = |name: &str, arguments: Vec<Value>| {
        calls.push(json!({ "syscall": name, "args": arguments }))
    };
    // clone3 hides its flags from a filter, and libc falls back to this.
    only("clone", vec![argument(0, json!({ "masked_eq": NEW_NAMESPACES }), 0)]);
    only("ioctl", TYPING.map(|request| argument(1, json!("ne"), request)).into());
    FAMILIES.into_iter().for_each(|family| only("socket", vec![argument(0, json!("eq"), family)]));
    // Only routing, with which libc lists the interfaces.
    only("socket", vec![argument(0, json!("eq"), AF_NETLINK), argument(2, json!("eq"), 0)]);
    calls
}
