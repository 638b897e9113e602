//! Real sandboxes, seen from inside and through `docker inspect`.

use super::*;

#[test]
fn nothing_fails_inside_portcullis_run() {
    for runtime in [Runtime::Bwrap, Runtime::Gvisor, Runtime::Podman, Runtime::Docker] {
        println!("{runtime:?}");
        let setup = Setup::new();
        let run = runtime
            .run(&setup)
            .args([
                "--allow",
                "allowed.test",
                "--",
                "portcullis",
                "checklist",
                "--inside",
                "--json",
            ])
            .run();
        assert_fails(&run, "");
        let passed = with("pass", &run);
        assert_contains(
            &passed,
            &["non-root", "capabilities", "seccomp", "read-only-root", "egress", "secrets"],
        );
        assert_eq!(passed.contains("kernel-isolation"), runtime == Runtime::Gvisor);
    }
}

#[test]
fn a_loose_sandbox_fails_inside() {
    let setup = Setup::new();
    let _unserved = std::os::unix::net::UnixListener::bind(setup.path("docker.sock")).unwrap();
    let script = "ip link add way type veth peer name end; ip link set way up; ip link set end up; ip route add default dev way
        mount -t tmpfs tmpfs /run; touch /run/docker.sock; mount --bind docker.sock /run/docker.sock
        exec \"$0\" checklist --inside --json";
    let mut loose = command("unshare");
    loose.args(["--net", "--mount", "sh", "-ec", script, PORTCULLIS]).current_dir(setup.path(""));
    let run =
        loose.env_clear().env("PATH", path_with_tools()).env("API_TOKEN", "hunter2hunter2").run();
    assert_contains(
        &with("fail", &run),
        &["non-root", "capabilities", "read-only-root", "host-mounts", "egress", "secrets"],
    );
    assert_contains(&run.exits(1), &["/run/docker.sock", "default route through way"]);
}

#[test]
fn real_docker_inspect_output_is_read() {
    let inspected = |flags: &str| {
        let id = docker().arg("create").args(flags.split_whitespace()).args([BUSYBOX, "sh"]).run();
        id.exits(0);
        let output = docker().args(["inspect", id.stdout.trim()]).run().exits(0);
        docker().args(["rm", id.stdout.trim()]).run().exits(0);
        audit(&[&output])
    };
    let sealed = "--user 1001 --cap-drop ALL --security-opt no-new-privileges --read-only --tmpfs /tmp:size=1m -m 64m --cpus 1 --pids-limit 9";
    assert_fails(&inspected(&format!("{sealed} --network none")), "");
    assert_fails(&inspected(&format!("{sealed} -e HTTP_PROXY=http://gate.test")), "egress");
    assert_fails(
        &inspected(
            "--privileged --pid host -v /run:/host --restart always -e API_TOKEN=hunter2hunter2",
        ),
        "non-root capabilities no-new-privileges seccomp apparmor-selinux read-only-root host-mounts host-namespaces \
         resource-limits bounded-life egress secrets",
    );
}
