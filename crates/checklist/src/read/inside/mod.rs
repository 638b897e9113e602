//! The sandbox that this process runs in. It reads files and opens no socket.

mod mounts;
mod routes;

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::Context as _;

use crate::description::{Description, Fact, Position, Profile, Setting, Storage};
use crate::node::is_amount;
use mounts::{mount, sockets};
use routes::egress;

const STATUS: &str = "/proc/self/status";
const MOUNTS: &str = "/proc/self/mountinfo";
/// The kernel gives its first namespaces fixed numbers.
const FIRST_NAMESPACES: [(&str, u64); 3] =
    [("pid", 0xEFFF_FFFC), ("uts", 0xEFFF_FFFE), ("ipc", 0xEFFF_FFFF)];

pub(crate) fn inside() -> anyhow::Result<Description> {
    let read_table = |path| fs::read(path).with_context(|| format!("--inside needs {path}"));
    let status = read_table(STATUS)?;
    let table = read_table(MOUNTS)?;
    let status = String::from_utf8_lossy(&status);
    let table = String::from_utf8_lossy(&table);
    let field = |name: &str| {
        let found = status.lines().zip(1..).find_map(|(text, line)| {
            Some(
                Position { line, ..Position::file(STATUS) }
                    .known(text.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?),
            )
        });
        found.unwrap_or_else(|| {
            Position::file(STATUS).unknown(format!("this kernel does not show {name}"))
        })
    };
    // gVisor gives every sandbox this one build date.
    let is_gvisor = ["Sun Jan 10 15:06:54 PST 2016", "gvisor"]
        .iter()
        .any(|it| read("/proc/version").contains(it));
    let is_microvm = read("/proc/cmdline").contains("virtio_mmio.device");
    let kernel = Position::file("/proc/version");
    let own = Position::file("/proc/self/environ");
    let mounts = Vec::from_iter(table.lines().zip(1..).filter_map(|(text, line)| {
        Some(Position { line, ..Position::file(MOUNTS) }.known(mount(text)?))
    }));
    let root = mounts.iter().rev().find_map(|it| {
        Some(it.at.known(
            it.value.as_ref().ok().filter(|it| it.target == "/")?.storage == Storage::ReadOnly,
        ))
    });
    let no_new_privileges = field("NoNewPrivs").map(|it| it == "1");
    let limit = |files| {
        if is_gvisor {
            kernel.unknown("gVisor does not show the host's limits")
        } else {
            limit(files)
        }
    };
    let environment = std::env::vars_os().map(|(name, value)| Setting {
        name: name.to_string_lossy().into(),
        value: Some(value.to_string_lossy().into()),
        at: own.clone(),
    });
    let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    Ok(Description {
        name: "this sandbox".into(),
        at: Position::file(STATUS),
        environment: environment.collect(),
        runtime: match (is_gvisor, is_microvm) {
            (true, _) => kernel.known("gVisor".into()),
            (_, true) => kernel.unknown("this is a microVM, which others may share"),
            _ => kernel.known(String::new()),
        },
        user: field("Uid").map(Into::into),
        // A setuid program can take any of the bounding set.
        capabilities: field(if no_new_privileges.value == Ok(false) { "CapBnd" } else { "CapPrm" })
            .map(|it| Vec::from_iter(is_not_zero(it).then(|| format!("the set {it}")))),
        no_new_privileges,
        seccomp: field("Seccomp").map(|it| {
            if it == "0" { Profile::Unconfined } else { Profile::Named("in force".into()) }
        }),
        access_control: Position::file("/proc/self/attr/current").known(
            match read("/proc/self/attr/current").trim_matches(['\0', '\n']) {
                label if label.ends_with("(enforce)") || label.contains(":container_t:") => {
                    Profile::Named(label.into())
                }
                _ => Profile::Unset,
            },
        ),
        read_only_root: root.unwrap_or_default(),
        mounts: sockets(&mounts)
            .into_iter()
            .chain(mounts)
            .filter(|it| !it.value.as_ref().is_ok_and(|it| it.target == "/"))
            .collect(),
        shared: if is_gvisor { Vec::new() } else { shared(is_microvm) },
        memory_limit: limit(["memory.max", "memory/memory.limit_in_bytes"]),
        cpu_limit: limit(["cpu.max", "cpu/cpu.cfs_quota_us"]),
        process_limit: limit(["pids.max", "pids/pids.max"]),
        egress: vec![egress()],
        secrets: Vec::from_iter(
            Path::new(token)
                .exists()
                .then(|| Position::file(token).known("a service account token".into())),
        ),
        ..Description::default()
    })
}

fn is_not_zero(text: &str) -> bool {
    text.bytes().any(|it| it != b'0')
}

fn read(path: &str) -> String {
    // The kernel's files have no encoding: a mount's name may hold any byte.
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn shared(is_microvm: bool) -> Vec<Fact<String>> {
    let namespaces = FIRST_NAMESPACES.iter().filter_map(|(name, first)| {
        let path = format!("/proc/self/ns/{name}");
        (fs::metadata(&path).ok()?.ino() == *first)
            .then(|| (Position::file(&path), format!("the first {name} namespace")))
    });
    let devices = fs::read_dir("/dev").into_iter().flatten().flatten().filter(|it| {
        it.file_type().is_ok_and(|it| it.is_block_device())
            || ["mem", "kvm", "kmsg"].iter().any(|name| it.file_name() == *name)
    });
    let devices = devices
        .take(3)
        .map(|it| (Position::file("/dev"), format!("the device {}", it.path().display())));
    let evaluate = |(at, what): (Position, String)| match is_microvm {
        true => {
            at.unknown(format!("it has {what}, which is harmless only if this microVM is its own"))
        }
        false => at.known(what),
    };
    namespaces.chain(devices).map(evaluate).collect()
}

/// `files` are those of cgroup v2 and v1. A limit may be on a parent that is out of sight.
fn limit(files: [&str; 2]) -> Fact<bool> {
    let own = read("/proc/self/cgroup");
    let group = own.lines().find_map(|it| it.strip_prefix("0::")).unwrap_or("");
    let paths =
        [format!("{group}/{}", files[0]), format!("/{}", files[0]), format!("/{}", files[1])]
            .map(|it| format!("/sys/fs/cgroup{it}"));
    // Version 1 writes "no limit" as a number of 19 digits.
    let set = paths.iter().find(|path| {
        read(path).split_whitespace().next().is_some_and(|it| is_amount(it) && it.len() < 19)
    });
    set.map_or_else(
        || Position::file("/proc/self/cgroup").unknown(format!("no {} is in sight", files[0])),
        |it| Position::file(it).known(true),
    )
}
