//! An SSH login, whose own cgroup is root's, with no option set but the limit.

use super::*;

#[test]
fn a_users_sandbox_has_every_limit_in_one_group_even_after_systemd_reloads() {
    let machine = Machine::take();
    let own = machine.login("alice", "cat /proc/self/cgroup").exits(0);
    assert_contains(&own, &["0::/user.slice/user-1000.slice/session-"]);

    let sandbox = machine.idle("alice", RUN);
    assert_within(&sandbox.cgroup(), "/user.slice/user-1000.slice/user@1000.service");
    machine.as_root("systemctl daemon-reload");
    machine.login("alice", "systemctl --user daemon-reload").exits(0);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    assert!(!sandbox.end().contains("cannot enforce"));
    machine.wait_until_no_sandbox_is_left();
}

#[test]
fn roots_sandbox_gets_a_scope_in_the_slice_of_its_login() {
    let machine = Machine::take();
    let sandbox = machine.idle("root", &format!("{RUN} --strict"));
    assert_contains(&sandbox.cgroup(), &["/user.slice/user-0.slice/portcullis-", ".scope/"]);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
    machine.wait_until_no_sandbox_is_left();
}

#[test]
fn a_busy_loop_is_throttled() {
    let machine = Machine::take();
    let spin = "import time
began, used = time.monotonic(), time.process_time()
while time.process_time() < used + 1: pass
print((time.process_time() - used) / (time.monotonic() - began))";
    // A busy host slows the guest's two clocks alike.
    let finished = machine.login("alice", &format!("{RUN} --cpus=0.25 -- python3 -Sc '{spin}'"));
    assert!(finished.json().as_f64().unwrap() < 0.35, "{finished:?}");
}

#[test]
fn a_memory_hog_is_killed() {
    let said = Machine::take().login("alice", &format!("{RUN} --strict --memory=64MiB -- {HOG}"));
    assert_contains(&said.exits(137), &["the memory limit of 64 MiB was hit"]);
}

#[test]
fn a_process_storm_is_stopped() {
    let said = Machine::take().login("alice", &format!("{RUN} --strict --pids=20 -- {STORM}"));
    assert_contains(&said.exits(2), &["Cannot fork", "the limit of 20 processes was hit"]);
}

#[test]
fn the_time_limit_asks_and_then_kills() {
    let machine = Machine::take();
    let deaf = "sh -c 'trap \"echo asked\" TERM; while :; do sleep 600 & wait; done'";
    let said = machine.login("alice", &format!("{RUN} --strict --timeout=10 -- {deaf}"));
    assert_contains(&said.exits(124), &["asked", "the time limit of 10s was hit"]);
    machine.wait_until_no_sandbox_is_left();
}

#[test]
fn no_scope_outlives_a_keeper_that_is_killed() {
    let machine = Machine::take();
    let sandbox = machine.idle("alice", &format!("{RUN} --strict"));
    // The command's parent is init, whose parent is bubblewrap, whose parent is the keeper.
    let keeper = format!("$(ps -o ppid= $(ps -o ppid= $(ps -o ppid= {})))", sandbox.pid);
    machine.as_root(&format!("kill -9 {keeper}"));
    machine.wait_until_no_sandbox_is_left();
}

#[test]
fn no_program_is_taken_from_the_path_to_get_the_scope() {
    let script = format!(
        "cd $(mktemp -d); mkdir bin
        for name in busctl systemctl systemd-run cat; do
            printf '#!/bin/sh\\ntouch %s/ran' $PWD > bin/$name; chmod +x bin/$name
        done
        PATH=$PWD/bin:$PATH {RUN} --strict --work=. -- true
        test ! -e ran"
    );
    Machine::take().login("alice", &script).exits(0);
}

#[test]
fn user_namespaces_that_are_turned_off_are_named() {
    let machine = Machine::take();
    machine.as_root("sysctl kernel.unprivileged_userns_clone=0");
    let finished = machine.login("alice", &format!("{RUN} -- true"));
    machine.as_root("sysctl kernel.unprivileged_userns_clone=1");
    assert_contains(&finished.exits(2), &["kernel.unprivileged_userns_clone is 0"]);
}
