//! Disk space that is allocated past the end of a segment, where nothing else can take it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// About 600 records.
pub(super) const MAX_RESERVE: u64 = 256 << 10;

/// Allocates `bytes` after the first `length`. The file's size stays, so readers see no change.
///
/// It fails only for want of space. A file system that cannot allocate ahead goes without a reserve.
pub(super) fn allocate(file: &File, length: u64, bytes: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::KEEP_SIZE, length, bytes) {
        Err(cause @ (Errno::NOSPC | Errno::DQUOT)) => Err(cause.into()),
        _ => Ok(()),
    }
}

/// The bytes that a file has on the disk, with the reserve that an earlier run left.
pub(super) fn allocated(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.blocks() * 512)
}

/// Gives back all that is allocated after the first `length` bytes.
pub(super) fn release(file: &File, length: u64) {
    // If this fails, the space comes back when the segment is pruned.
    let _ = file.set_len(length);
}
