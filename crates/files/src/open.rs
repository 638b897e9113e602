//! Opening a file that the operator names, in a process that may have given up the right to.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::OnceLock;

type OpenFn = fn(&Path) -> io::Result<File>;

static OPEN_FN: OnceLock<OpenFn> = OnceLock::new();

/// Opens a config, a policy or a secret for reading.
pub fn open_file(path: &Path) -> io::Result<File> {
    OPEN_FN.get().map_or_else(|| File::open(path), |open| open(path))
}

/// Makes [`open_file`] go through `open` for the rest of this process's life.
pub fn open_files_with(open: OpenFn) -> io::Result<()> {
    OPEN_FN.set(open).map_err(|_| ErrorKind::AlreadyExists.into())
}
