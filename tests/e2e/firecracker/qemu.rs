//! QEMU's microvm, started from a vm-config.json, and Firecracker's vsock played over serial ports.
//! The guest's half of that is `boot`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use crate::harness::*;

const SERIAL_PORTS: usize = 16;

pub(super) struct Qemu {
    pub(super) process: Process,
    folder: PathBuf,
}

impl Qemu {
    pub(super) fn start(folder: &Path, snapshot: Option<&Path>) -> Self {
        let config = fs::read(folder.join("vm-config.json")).unwrap();
        let config: Value = serde_json::from_slice(&config).unwrap();
        let field = |path| config.pointer(path).unwrap().to_string().replace('"', "");
        let mut qemu = qemu();
        qemu.current_dir(folder);
        let machine = format!(
            "-M microvm,rtc=on -accel tcg -nodefaults -display none -no-reboot -serial file:console \
             -monitor unix:monitor,server=on,wait=off -smp {} -m {} -kernel {} -initrd {} \
             -drive id=root,if=none,format=raw,file={},readonly={} -device virtio-blk-device,drive=root \
             -device virtio-rng-device -device virtio-serial-device",
            field("/machine-config/vcpu_count"),
            field("/machine-config/mem_size_mib"),
            field("/boot-source/kernel_image_path"),
            field("/boot-source/initrd_path"),
            field("/drives/0/path_on_host"),
            field("/drives/0/is_read_only"),
        );
        // Firecracker adds the root. This machine has no keyboard controller to reset it, and an
        // emulated CPU on a busy host cannot measure its own clock.
        let more = " root=/dev/vda ro reboot=t tsc_early_khz=2000000 tsc=unstable no_timer_check";
        qemu.args(machine.split(' ')).args(["-append", &(field("/boot-source/boot_args") + more)]);
        for port in 1..=SERIAL_PORTS {
            qemu.args(["-chardev", &format!("socket,id=c{port},path=serial{port}")]);
            qemu.args(["-device", &format!("virtserialport,chardev=c{port},nr={port}")]);
            let serial = UnixListener::bind(folder.join(format!("serial{port}"))).unwrap();
            let vsock = folder.join(field("/vsock/uds_path"));
            thread::spawn(move || carry(serial.accept()?.0, port, &vsock));
        }
        if let Some(snapshot) = snapshot {
            qemu.args(["-incoming", &format!("exec:cat {}", snapshot.display())]);
        }
        let vm = Self { process: qemu.start(), folder: folder.to_owned() };
        wait_until("the guest is ready", || {
            let console = vm.console();
            assert!(!console.contains("Kernel panic") && !console.contains("reboot:"));
            snapshot.is_some() || console.contains("portcullis: ready")
        });
        vm
    }

    fn console(&self) -> String {
        let console = fs::read(self.folder.join("console")).unwrap_or_default();
        String::from_utf8_lossy(&console).into_owned()
    }

    /// The VM goes on afterwards.
    pub(super) fn snapshot(&self, file: &Path) {
        let mut monitor = UnixStream::connect(self.folder.join("monitor")).unwrap();
        let orders = "migrate_set_parameter max-bandwidth 10G\nmigrate";
        writeln!(monitor, "{orders} \"exec:cat >{}\"\ncont\ninfo status", file.display()).unwrap();
        let mut lines = BufReader::new(monitor).split(b'\n').map(Result::unwrap);
        assert!(lines.any(|line| line.starts_with(b"VM status")));
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the guest's console:\n{}", self.console());
        }
    }
}

/// The first serial port takes the host's connection. On the others, the guest names a vsock port.
fn carry(mut serial: UnixStream, port: usize, vsock: &Path) -> io::Result<()> {
    let mut host = if port == 1 {
        UnixListener::bind(vsock)?.accept()?.0
    } else {
        let mut name = [0; "8888\n".len()];
        serial.read_exact(&mut name)?;
        let name = String::from_utf8_lossy(&name);
        UnixStream::connect(format!("{}_{}", vsock.display(), name.trim()))?
    };
    let mut from = serial.try_clone()?;
    let mut to = host.try_clone()?;
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    io::copy(&mut host, &mut serial)?;
    serial.shutdown(Shutdown::Both)
}
