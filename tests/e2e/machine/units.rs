//! `run` in a unit of someone else's making.

use super::*;

/// A prefix that runs a command as a service.
pub(super) fn service(name: &str, properties: &str) -> String {
    format!("systemd-run --quiet --pipe --wait --collect --unit={name} {properties}")
}

#[test]
fn a_delegated_unit_holds_its_sandboxes_each_with_its_own_limits() {
    let machine = Machine::take();
    let unit = service("delegated", "-p User=bob -p Delegate=yes -p MemoryMax=1G");
    // The second starts once the first has rearranged the unit.
    let script = format!("{unit} sh -c '{RUN} --strict -- true && \"$@\"' sh {RUN} --strict");
    let sandbox = machine.idle("root", &script);
    assert_contains(&sandbox.cgroup(), &["/system.slice/delegated.service/portcullis-"]);
    machine.as_root("systemctl daemon-reload");
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
}

#[test]
fn a_users_own_delegated_scope_is_used_too() {
    let machine = Machine::take();
    let scope = "systemd-run --quiet --user --scope --unit=mine -p Delegate=yes -p MemoryMax=1G";
    let sandbox = machine.idle("alice", &format!("{scope} {RUN} --strict"));
    assert_contains(&sandbox.cgroup(), &["/mine.scope/portcullis-"]);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
}

#[test]
fn the_sandbox_never_leaves_a_unit_that_has_limits() {
    let machine = Machine::take();
    let user_scope = "systemd-run --quiet --user --scope --unit=capped -p MemoryMax=1G";
    for (user, prefix, unit) in [
        ("root", service("memory", "-p MemoryMax=1G"), "memory.service"),
        ("root", service("quota", "-p CPUQuota=150%"), "quota.service"),
        ("root", service("few", "-p TasksMax=50"), "few.service"),
        ("alice", user_scope.to_owned(), "capped.scope"),
    ] {
        let sandbox = machine.idle(user, &format!("{prefix} {RUN}"));
        let cgroup = sandbox.cgroup();
        assert!(cgroup.ends_with(unit), "{cgroup}");
        assert_contains(&sandbox.end(), &["cannot enforce", unit, "Delegate=yes"]);
    }
}

#[test]
fn in_such_a_unit_memory_is_polled_and_strict_refuses() {
    let machine = Machine::take();
    let unit = service("polled", "-p MemoryMax=1G");
    let said = machine.login("root", &format!("{unit} {RUN} --memory=64MiB -- {HOG}"));
    assert_contains(&said.exits(137), &["the memory limit of 64 MiB was hit"]);
    let said = machine.login("root", &format!("{unit} {RUN} --strict -- true"));
    assert_contains(&said.exits(2), &["cannot enforce", "polled.service"]);
}

#[test]
fn from_a_unit_with_no_limits_the_sandbox_gets_a_scope_in_the_same_slice() {
    let machine = Machine::take();
    let sandbox = machine.idle("root", &format!("{} {RUN}", service("plain", "--slice=jobs")));
    assert_contains(&sandbox.cgroup(), &["/jobs.slice/portcullis-"]);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
}

#[test]
fn with_no_systemd_the_sandbox_is_a_sibling_of_our_own_group() {
    let machine = Machine::take();
    // As in a container: a tree of its own, and no sign of systemd.
    let container =
        "mount -t tmpfs tmpfs /run; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
        cd /sys/fs/cgroup; mkdir shell; echo 0 > shell/cgroup.procs
        echo +cpu +memory +pids > cgroup.subtree_control; cd /; \"$@\"";
    let unit = service("container", "-p Delegate=yes");
    let sandbox =
        machine.idle("root", &format!("{unit} unshare -Cm sh -ec '{container}' sh {RUN}"));
    assert_contains(&sandbox.cgroup(), &["/container.service/portcullis-"]);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
}
