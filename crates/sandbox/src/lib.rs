//! Starts a command in a sandbox whose only way out is the gate. Existing runtimes do the isolating.
//!
//! ```text
//! launcher ─► supervisor ─► runtime ─► init ─► command
//!                 └─── control socket ──┘
//! ```
//!
//! The launcher only passes signals on. The supervisor does the work and outlives a launcher that is killed,
//! so there is one way to clean up. `init` is this same program as the sandbox's first process: it is
//! what makes every runtime behave alike. Start at [`launch`] and [`supervise`].

mod additions;
mod agent;
mod cgroup;
mod channel;
mod control;
mod doctor;
mod environment;
mod exec;
pub mod firecracker;
mod folders;
mod gate;
mod home;
mod init;
mod job;
mod known_hosts;
mod launcher;
mod limits;
mod options;
mod plan;
mod prompt;
mod publish;
mod record;
mod registries;
mod remote;
mod repos;
mod runtime;
mod search;
mod signals;
mod streams;
mod summary;
mod supervisor;
mod trust;
mod work;

pub use additions::is_of_this_host;
pub use agent::{agent_names, agent_text};
pub use doctor::{Check, Verdict, examine, probe};
pub use exec::exec;
pub use init::{exec_on_terminal, init};
pub use launcher::{SupervisorProcess, launch};
pub use limits::NO_TIME_LIMIT;
pub use options::{
    Forward, Guest, HomeName, Inject, Mount, Profile, Publish, RunOptions, RuntimeName,
};
pub use prompt::{Language, prompt};
pub use record::{GateRecord, RunRecord, RunState, find_run, new_run_id, runs};
pub use registries::print_registries;
pub use remote::{extend, publish};
pub use runtime::choice::{Fallback, strongest_runtime};
pub use runtime::namespace::hold_namespace;
pub use runtime::stage::stage;
pub use signals::exit_code;
pub use supervisor::{TIMED_OUT, supervise};
pub use work::{accept, diff, is_same_file, redo, shell_quote, undo};
pub use work::{is_dependency, is_secret, is_secret_folder, overlaps_login};

/// Our own messages go to standard error, since standard output is the command's.
fn print_note(text: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("portcullis: {text}\n").as_bytes(),
    );
}
