//! Opening a file that the operator names, in a process that may have given up the right to.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::OnceLock;

type OpenFn = fn(&Path) -> io::Result<File>;

static OPEN_FN: OnceLock<OpenFn> = OnceLock::new();

thread_local! {
    static REFUSES_PIPES: Cell<bool> = const { Cell::new(false) };
}

/// Opens a config, a policy or a secret for reading.
pub fn open_file(path: &Path) -> io::Result<File> {
    let is_pipe = || path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    if REFUSES_PIPES.get() && is_pipe() {
        return Err(io::Error::other("it is a pipe, which is read only at a start"));
    }
    OPEN_FN.get().map_or_else(|| File::open(path), |open| open(path))
}

/// Makes [`open_file`] go through `open` for the rest of this process's life.
pub fn open_files_with(open: OpenFn) -> io::Result<()> {
    OPEN_FN.set(open).map_err(|_| ErrorKind::AlreadyExists.into())
}

/// While `work` runs, [`open_file`] refuses a pipe. It might never open, or be empty the second time.
pub fn refusing_pipes<T>(work: impl FnOnce() -> T) -> T {
    let before = REFUSES_PIPES.replace(true);
    let result = work();
    REFUSES_PIPES.set(before);
    result
}
