//! Finds the programs that tests run, and gives them a clean environment.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const PORTCULLIS: &str = env!("CARGO_BIN_EXE_portcullis");

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folder that `tests/run` installs into.
pub fn installed() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|cache| !cache.is_empty());
    let cache = cache.map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    cache.join("portcullis-tests")
}

/// A command that inherits no proxy, Vault or Portcullis settings, keeps no state in the real
/// home, and that the kernel kills when the calling thread ends, however it ends.
#[track_caller]
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(find(Path::new("setpriv")));
    command.args(["--pdeathsig", "KILL"]).arg(find(program.as_ref()));
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY")
            || upper.starts_with("VAULT_")
            || upper.starts_with("PORTCULLIS_")
        {
            command.env_remove(name);
        }
    }
    command.env("XDG_STATE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("state-home"));
    command
}

#[track_caller]
pub fn find(program: &Path) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain([installed().join("bin")]);
    match folders.map(|folder| folder.join(program)).find(|file| file.is_file()) {
        Some(file) => file,
        None => panic!("this test needs {}, which is missing: run tests/run", program.display()),
    }
}

/// The QEMU that `tests/install` has unpacked.
#[cfg(target_arch = "x86_64")]
pub fn qemu() -> Command {
    let debian = installed().join("debian");
    let libraries = debian.join("usr/lib/x86_64-linux-gnu");
    let mut qemu = command(debian.join("usr/bin/qemu-system-x86_64"));
    let path = [&libraries, &debian.join("lib/x86_64-linux-gnu")];
    qemu.env("LD_LIBRARY_PATH", env::join_paths(path).unwrap());
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
    qemu.arg("-L").arg(debian.join("usr/share/qemu"));
    qemu.arg("-L").arg(debian.join("usr/share/seabios"));
    qemu
}
