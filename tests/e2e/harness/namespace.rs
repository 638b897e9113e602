//! A network with only loopback: fixed ports are free in it, and nothing can leave.

use std::path::Path;
use std::process::Command;

use super::tools::find;
use super::{Process, Run, command};

pub struct Namespace(Process);

impl Namespace {
    pub fn new() -> Self {
        let mut unshare = command("unshare");
        if !is_root() {
            unshare.arg("--map-root-user");
        }
        let hold = r#""$0" link set lo up; echo "network ready" >&2; exec sleep infinity"#;
        let holder = unshare.args(["--net", "sh", "-ec", hold]).arg(find("ip".as_ref())).start();
        holder.said("network ready");
        Self(holder)
    }

    /// A command that runs inside.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut nsenter = command("nsenter");
        if !is_root() {
            nsenter.args(["--user", "--preserve-credentials"]);
        }
        nsenter.args(["--net", "--target", &self.0.pid().as_raw_nonzero().to_string()]);
        nsenter.arg(find(program.as_ref()));
        nsenter
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
