//! Spare files that hold room on the disk, so that a record can be written once the disk is full.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

const SPARES: usize = 8;
const SPARE_SIZE: usize = 4096;

pub(crate) struct Reserve {
    folder: PathBuf,
    is_complete: bool,
}

impl Reserve {
    pub(crate) fn new(folder: PathBuf) -> Self {
        let mut reserve = Self { folder, is_complete: false };
        reserve.refill();
        reserve
    }

    /// Makes the spares that are missing, as far as there is room.
    pub(crate) fn refill(&mut self) {
        if !self.is_complete {
            let is_whole = self.spares().all(|it| holds_room(&it) || make_spare(&it).is_ok());
            self.is_complete = is_whole;
        }
    }

    /// Replaces `path` in one step, with no new block. `json` may be padded with spaces.
    ///
    /// The replaced file becomes the spare, so only a new record uses one up.
    pub(crate) fn write(&mut self, path: &Path, json: &[u8]) -> io::Result<()> {
        let spare = self.spares().find(|it| holds_room(it)).ok_or(ErrorKind::StorageFull)?;
        self.is_complete = false;
        let mut file = OpenOptions::new().write(true).open(&spare)?;
        let mut padded = json.to_vec();
        padded.resize(json.len().max(file.metadata()?.len() as usize), b' ');
        file.write_all(&padded)?;
        file.sync_all()?;
        if renameat_with(CWD, &spare, CWD, path, RenameFlags::EXCHANGE).is_err() {
            fs::rename(&spare, path)?;
        }
        File::open(&self.folder)?.sync_all()
    }

    fn spares(&self) -> impl Iterator<Item = PathBuf> {
        (0..SPARES).map(|number| self.folder.join(format!(".spare-{number}")))
    }
}

fn holds_room(spare: &Path) -> bool {
    fs::metadata(spare).is_ok_and(|it| it.len() > 0)
}

fn make_spare(path: &Path) -> io::Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(&[b' '; SPARE_SIZE])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_record_uses_up_a_spare() {
        let folder = tempfile::tempdir().unwrap();
        let path = |number: usize| folder.path().join(format!("{number}.json"));
        let mut reserve = Reserve::new(folder.path().into());
        for count in (0..3 * SPARES).rev() {
            reserve.write(&path(0), count.to_string().as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(path(0)).unwrap().trim(), count.to_string());
        }
        for number in 1..SPARES {
            reserve.write(&path(number), b"1").unwrap();
        }
        assert_eq!(reserve.write(&path(SPARES), b"1").unwrap_err().kind(), ErrorKind::StorageFull);
        reserve.refill();
        reserve.write(&path(SPARES), b"1").unwrap();
    }
}
