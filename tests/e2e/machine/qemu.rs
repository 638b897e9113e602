//! Boots the machine, on a copy of its disk that is thrown away.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use super::PATIENCE;
use crate::harness::*;

pub(super) struct Guest {
    port: Port,
    /// Holds the key, and the sockets of logins that are kept open.
    folder: PathBuf,
}

impl Guest {
    pub(super) fn boot() -> Self {
        let image = installed().join("machine");
        assert!(image.join("root.ext4").exists(), "there is no virtual machine: run tests/run");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("machine");
        pack(&folder);
        let guest = Self { port: Port::reserve(), folder: folder.clone() };

        let mut qemu = qemu();
        // With `restrict`, the guest reaches neither the host nor the network.
        let options = format!(
            "-M q35 -accel tcg -smp 2 -m 2048 -nodefaults -display none -no-reboot -serial file:/dev/stderr \
             -kernel vmlinuz -drive id=root,if=none,format=raw,snapshot=on,file=root.ext4 -device nvme,drive=root,serial=root \
             -netdev user,id=net,restrict=on,hostfwd=tcp:{}-:22 -device virtio-net-pci,netdev=net,romfile= \
             -device virtio-rng-pci",
            guest.port.address()
        );
        let files = folder.join("files.tar");
        qemu.current_dir(image).args(options.split(' '));
        qemu.arg("-drive")
            .arg(format!("if=virtio,format=raw,readonly=on,file={}", files.display()));
        // An emulated CPU on a busy host cannot measure its own clock.
        let kernel = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc_early_khz=2000000 no_timer_check";
        qemu.args(["-append", kernel]);

        keep_running(qemu, "the machine is ready");
        // A login takes seconds, so these two stay logged in. Bob logs in anew each time.
        for user in ["root", "alice"] {
            let mut ssh = guest.ssh(user);
            ssh.args(["-M", "echo logged in >&2; exec sleep infinity"]);
            keep_running(ssh, "logged in");
        }
        fs::remove_file(files).unwrap();
        guest.ssh("root").arg("/opt/deploy/systemd/install /opt/portcullis").run().exits(0);
        guest
    }

    pub(super) fn ssh(&self, user: &str) -> Command {
        let mut ssh = command("ssh");
        ssh.current_dir(&self.folder).args(["-F", "none", "-i", "key", "-S", "%r.sock"]);
        ssh.args(["-l", user, "-p", &self.port.number().to_string()]);
        ssh.args([
            "-oBatchMode=yes",
            "-oIdentitiesOnly=yes",
            "-oIdentityAgent=none",
            "-oLogLevel=ERROR",
        ]);
        ssh.args(["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]);
        ssh.args(["-oKexAlgorithms=curve25519-sha256", "127.0.0.1"]);
        ssh
    }
}

/// A process dies with the thread that started it, so this one's lasts as long as the tests.
fn keep_running(mut program: Command, words_when_ready: &'static str) {
    let (ready, is_ready) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let process = program.start();
        ready.send(process.said_within(words_when_ready, PATIENCE)).unwrap();
        loop {
            thread::park();
        }
    });
    is_ready.recv().expect("the machine did not come up");
}

/// Makes `key`, and `files.tar`, which the guest unpacks in /opt.
fn pack(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder).unwrap();
    let run = |program: &str, arguments: &[&str]| {
        command(program).args(arguments).current_dir(folder).run().exits(0);
    };
    run("ssh-keygen", &["-t", "ed25519", "-N", "", "-f", "key"]);
    run("strip", &["-o", "portcullis", PORTCULLIS]);
    let checkout = checkout().to_str().unwrap();
    let files = [
        "key.pub",
        "portcullis",
        "-C",
        checkout,
        "deploy",
        "policies/examples",
        "tests/e2e/machine/restricted.apparmor",
    ];
    run("tar", &[&["--mode=a+rX,go-w", "-cf", "files.tar"], &files[..]].concat());
    fs::remove_file(folder.join("portcullis")).unwrap();
}
