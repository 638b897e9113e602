//! The image that deploy/firecracker/build-image makes, booted.

use std::collections::HashMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use super::qemu::Qemu;
use super::{gate_for, prepare, research};
use crate::harness::*;

const BUILD: &str = r#"
    mkdir -p root/bin root/etc/portcullis
    cp "$DEBIAN/bin/busybox" root/bin
    for name in $(root/bin/busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$name"; done
    cp "$CHECKOUT/tests/e2e/firecracker/boot" root/etc/portcullis
    cp "$CHECKOUT/tests/e2e/firecracker/job.sh" root
    modules=$(find "$DEBIAN" -type d -path '*/lib/modules/*' -prune -print -quit)
    for name in vsock_loopback virtio_console; do
        xz -dcf "$(find "$modules" -name "$name.ko*")" >"root/$name.ko"
    done
    "$CHECKOUT/deploy/firecracker/build-image" root "$DEBIAN/boot/vmlinuz-${modules##*/}" image "$modules"
"#;

fn build_image(gate: &Gate) {
    let debian = installed().join("debian");
    let ours = Path::new(PORTCULLIS).parent().unwrap();
    let path = format!("{}:{}:{}/bin", ours.display(), env!("PATH"), debian.display());
    let mut build = command("sh");
    build.args(["-ec", BUILD]).current_dir(gate.path("")).env("PATH", path);
    build.env("DEBIAN", debian).env("CHECKOUT", checkout()).run().exits(0);
}

fn start(gate: &Gate, id: &str, snapshot: Option<&Path>) -> Qemu {
    research(gate, id);
    prepare(gate, id).run().exits(0);
    Qemu::start(&gate.path(id), snapshot)
}

fn exec(gate: &Gate, id: &str, args: &[&str]) -> Finished {
    gate.portcullis(&["firecracker", "exec"]).arg(gate.path(id)).args(args).run()
}

/// Runs job.sh, checks what it saw, and gives its first random bytes.
fn check_job(gate: &Gate, origin: &Origin, id: &str, mut vm: Qemu) -> String {
    let url = origin.url("/");
    let awkward = "it's \"$HOME\" é";
    let before = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let job = exec(gate, id, &["--", "sh", "/job.sh", &url, "http://other.test/", awkward]);
    job.exits(7);
    let saw: HashMap<_, _> = job.stdout.lines().filter_map(|it| it.split_once('=')).collect();
    assert_eq!(saw["argument"], awkward);
    assert_eq!(saw["id"], "uid=1001(agent) gid=1001(agent)");
    let none = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}: {:016}", 0));
    assert_contains(saw["status"], &[&none.join(" "), "NoNewPrivs: 1", "Seccomp: 2"]);
    assert_contains(saw["mounts"], &["/dev/vda / ext4 ro,nosuid,nodev"]);
    for folder in ["/work", "/tmp", "/dev/shm"] {
        let mount = format!("{folder} tmpfs rw,nosuid,nodev,noexec,relatime,size=");
        assert_contains(saw["mounts"], &[&mount]);
    }
    assert_eq!(saw["interfaces"], "lo");
    assert_contains(saw["write"], &["Read-only file system"]);
    assert_contains(saw["run"], &["Permission denied"]);
    assert_contains(saw["vsock"], &["Function not implemented"]);
    assert!(saw["time"].parse::<u64>().unwrap() >= before, "{}", job.stdout);

    assert_contains(saw["allowed"], &["HTTP/1.1 200"]);
    assert_contains(saw["refused"], &["403"]);
    gate.event(json!({"session": id, "host": "other.test"}));
    assert_eq!(Api::billing(gate).call(saw["token"]).is(200).json()["claims"]["sub"], id);
    vm.process.wait().exits(0);
    saw["random"].to_owned()
}

#[test]
fn guest_is_sealed_and_reaches_its_own_session_from_a_boot_or_a_snapshot() {
    let origin = Origin::http("api.test");
    let gate = gate_for(&origin);
    build_image(&gate);
    let booted = start(&gate, "booted", None);
    let snapshot = gate.path("snapshot");
    booted.snapshot(&snapshot);
    check_job(&gate, &origin, "booted", booted);

    let [first, second] = ["first", "second"]
        .map(|id| check_job(&gate, &origin, id, start(&gate, id, Some(&snapshot))));
    assert_ne!(first, second);

    let mut late = start(&gate, "late", Some(&snapshot));
    exec(&gate, "late", &["--timeout", "1", "--", "sleep", "600"]).exits(137);
    late.process.wait().exits(0);
}
