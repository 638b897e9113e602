//! What the keeper tells `init`, as lines of JSON. The sandbox ends when this socket closes.
//!
//! `init` connects before it starts the command, and the keeper takes no second connection. One byte
//! comes back, an [`Ending`], and it decides nothing but what the user is told.

use std::collections::BTreeMap;
use std::path::PathBuf;

use portcullis_service::Filter;
use serde::{Deserialize, Serialize};

use crate::Forward;
use crate::plan::Limit;

pub(crate) const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Start(Start),
    Signal(i32),
    /// Asks every process to end, and waits for them all.
    Terminate,
    Resize(Window),
}

/// The environment comes this way so that it stands in no argument list.
#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) command: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) filter: Filter,
    /// The image's own `PATH` then comes first.
    pub(crate) has_image: bool,
    pub(crate) refuse_programs_in_work: bool,
    /// `None` with no network.
    pub(crate) forwards: Option<Vec<Forward>>,
    /// Set if the command gets a terminal.
    pub(crate) window: Option<Window>,
    pub(crate) stderr_is_terminal: bool,
    pub(crate) input_position: Option<u64>,
    pub(crate) watch: Watch,
}

/// The limits that no cgroup enforces, and that `init` has to.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub(crate) max_tasks: Option<u64>,
    pub(crate) max_memory: Option<u64>,
    /// The folders whose files are in memory.
    pub(crate) tmpfs: Vec<PathBuf>,
    pub(crate) has_own_kernel: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
}

impl Order {
    pub(crate) fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}

/// The command has ended. `init` waits for the socket to close, so that its cgroups can still be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ending {
    pub(crate) used_the_gate: bool,
    pub(crate) ran_out_of_processes: bool,
    pub(crate) ran_out_of_memory: bool,
}

impl Ending {
    pub(crate) fn byte(self) -> u8 {
        u8::from(self.used_the_gate)
            | u8::from(self.ran_out_of_processes) << 1
            | u8::from(self.ran_out_of_memory) << 2
    }

    pub(crate) fn from_byte(byte: u8) -> Self {
        Self {
            used_the_gate: byte & 1 != 0,
            ran_out_of_processes: byte & 2 != 0,
            ran_out_of_memory: byte & 4 != 0,
        }
    }

    pub(crate) fn limits_hit(self) -> impl Iterator<Item = Limit> {
        let memory = self.ran_out_of_memory.then_some(Limit::Memory);
        memory.into_iter().chain(self.ran_out_of_processes.then_some(Limit::Pids))
    }
}
