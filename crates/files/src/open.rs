//! Opening a file that the operator names, in a process that may have given up the right to.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::OnceLock;

type Opener = fn(&Path) -> io::Result<File>;

static OPENER: OnceLock<Opener> = OnceLock::new();

/// Opens a config, a policy or a secret for reading.
pub fn open_file(path: &Path) -> io::Result<File> {
    OPENER.get().map_or_else(|| File::open(path), |open| open(path))
}

/// Makes [`open_file`] go through `opener` for the rest of this process's life.
pub fn open_files_with(opener: Opener) -> io::Result<()> {
    OPENER.set(opener).map_err(|_| ErrorKind::AlreadyExists.into())
}
