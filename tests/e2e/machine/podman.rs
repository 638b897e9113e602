//! Rootless podman.

use super::*;

/// Gives the launcher. The image has only the links of a merged /usr, into which the host's is mounted.
fn podman(machine: &Machine, user: &str) -> String {
    let import =
        "podman image exists hollow || tar -cC / bin sbin lib lib64 | podman import - hollow";
    machine.login(user, import).exits(0);
    format!("{RUN} --runtime=podman --image=localhost/hollow --mount=/usr")
}

#[test]
fn it_writes_to_the_work_folder_as_the_user_and_keeps_to_the_limits() {
    let machine = Machine::take();
    let run = podman(&machine, "alice") + " --strict";
    let script = format!(
        "cd $(mktemp -d); {run} --work=. -- sh -c 'id -u > made'; cat made; stat -c %U made"
    );
    let made = machine.login("alice", &script);
    assert_eq!(made.stdout, "1001\nalice\n", "{made:?}");

    let said = machine.login("alice", &format!("{run} --memory=64MiB -- {HOG}"));
    assert_contains(&said.exits(137), &["the memory limit of 64 MiB was hit"]);
    let said = machine.login("alice", &format!("{run} --pids=20 -- {STORM}"));
    assert_contains(&said.exits(2), &["the limit of 20 processes was hit"]);
}

#[test]
fn a_controller_that_is_not_delegated_is_named_and_the_others_hold() {
    let machine = Machine::take();
    let withhold = |controllers: &str| {
        machine.as_root(&format!(
            "mkdir -p /run/systemd/system/user-1001.slice.d; cd $_
            printf '[Slice]\\nDisableControllers={controllers}\\n' > less.conf
            systemctl stop user-1001.slice; systemctl daemon-reload"
        ))
    };
    // As systemd had it before version 252.
    withhold("cpu");
    let container = podman(&machine, "bob");
    for run in [&container, RUN] {
        let said = machine.login("bob", &format!("{run} --memory=64MiB -- {HOG}")).exits(137);
        assert_contains(
            &said,
            &["cannot enforce the limits on cpu:", "the memory limit of 64 MiB"],
        );
    }
    withhold("cpu memory pids");
    let said = machine.login("bob", &format!("{container} --memory=64MiB -- {HOG}")).exits(137);
    assert_contains(
        &said,
        &["cannot enforce the limits on cpu, memory", "the memory limit of 64 MiB"],
    );
}

#[test]
fn its_container_never_leaves_a_unit_that_has_limits() {
    let machine = Machine::take();
    let run = podman(&machine, "alice");
    let scope = "systemd-run --quiet --user --scope -p MemoryMax=1G";

    let sandbox = machine.idle("alice", &format!("{scope} --unit=bound {run}"));
    let cgroup = sandbox.cgroup();
    assert!(cgroup.ends_with("/bound.scope"), "{cgroup}");
    assert_contains(&sandbox.end(), &["cannot enforce", "bound.scope"]);

    let sandbox =
        machine.idle("alice", &format!("{scope} --unit=free -p Delegate=yes {run} --strict"));
    assert_contains(&sandbox.cgroup(), &["/free.scope/"]);
    assert_eq!(sandbox.limits(), DEFAULT_LIMITS);
    sandbox.end();
}
