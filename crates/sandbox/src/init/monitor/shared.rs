//! Memory that belongs to no one process: files in a tmpfs, System V objects, memfds and shared mappings.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::process::Process;
use super::{bytes, read};
use crate::folders::paths_in;

/// About what the kernel spends on a file, however empty.
const INODE_SIZE: u64 = 1024;

/// Bytes by inode.
type Sizes = BTreeMap<u64, u64>;

/// Shared mappings that are anonymous, or whose memfd has been closed.
pub(super) struct Mappings {
    /// What they would hold if every page were written.
    pub(super) size: u64,
    /// What processes have in their page tables.
    pub(super) resident: u64,
}

struct Mapping {
    inode: u64,
    /// The offset at which it ends in its object.
    end: u64,
}

pub(super) fn in_tmpfs(folders: &[PathBuf]) -> u64 {
    let mut by_device = BTreeMap::new();
    for folder in folders {
        let Ok(system) = rustix::fs::statfs(folder) else { continue };
        // A host's folder may have been mounted over it.
        let is_tmpfs = system.f_type == nix::sys::statfs::TMPFS_MAGIC.0;
        if is_tmpfs && let Ok(metadata) = folder.metadata() {
            let data = system.f_blocks.saturating_sub(system.f_bfree) * system.f_bsize as u64;
            let inodes = system.f_files.saturating_sub(system.f_ffree) * INODE_SIZE;
            by_device.insert(metadata.dev(), data + inodes);
        }
    }
    by_device.values().sum()
}

pub(super) fn system_v() -> u64 {
    sum_columns("/proc/sysvipc/shm", &["rss", "swap"])
        + sum_columns("/proc/sysvipc/msg", &["cbytes"])
}

fn sum_columns(file: &str, names: &[&str]) -> u64 {
    let table = read(file);
    let mut rows = table.lines();
    let header = rows.next().unwrap_or_default();
    let cells = rows.flat_map(|row| header.split_whitespace().zip(row.split_whitespace()));
    let cells = cells.filter(|(name, _)| names.contains(name));
    cells.filter_map(|(_, value)| value.parse::<u64>().ok()).sum()
}

pub(super) fn memfds(processes: &[Process]) -> Sizes {
    let is_memfd = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|it| it.as_os_str().as_bytes().starts_with(b"/memfd:"))
    };
    let open = processes.iter().flat_map(|it| paths_in(&it.folder.join("fd")));
    let files = open.filter(is_memfd).filter_map(|link| link.metadata().ok());
    files.map(|file| (file.ino(), file.blocks() * 512)).collect()
}

impl Mappings {
    /// Leaves out the memfds that are `counted` already.
    pub(super) fn of(processes: &[Process], counted: &Sizes) -> Self {
        let parse = |line: &str| Mapping::parse(line).filter(|it| !counted.contains_key(&it.inode));
        let mut sizes = Sizes::new();
        let mut resident = 0;
        for process in processes {
            let maps = read(process.folder.join("maps"));
            if maps.is_empty() && process.folder.exists() {
                // It has made its `/proc` files unreadable.
                resident += process.shared;
            }
            if !maps.lines().any(|line| parse(line).is_some()) {
                continue;
            }
            let mut is_wanted = false;
            for line in read(process.folder.join("smaps")).lines() {
                if let Some(mapping) = parse(line) {
                    let size = sizes.entry(mapping.inode).or_default();
                    *size = mapping.end.max(*size);
                    is_wanted = true;
                } else if let Some(share) = bytes(line, "Pss") {
                    resident += if is_wanted { share } else { 0 };
                    is_wanted = false;
                }
            }
        }
        Self { size: sizes.into_values().fold(0, u64::saturating_add), resident }
    }
}

impl Mapping {
    /// From a line such as `7f00-7f80 rw-s 00000000 00:01 1027 /dev/zero (deleted)`.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let is_shared = fields.next()?.ends_with('s');
        let offset = fields.next()?;
        let inode = fields.nth(1)?.parse().ok()?;
        let name = fields.next()?;
        let is_unnamed =
            ["/dev/zero", "/memfd:", "[anon_shmem:"].iter().any(|it| name.starts_with(it));
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let length = hex(end)?.checked_sub(hex(start)?)?;
        let end = hex(offset)?.saturating_add(length);
        (is_shared && is_unnamed).then_some(Self { inode, end })
    }
}
