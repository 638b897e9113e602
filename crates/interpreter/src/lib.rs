//! A code interpreter in a sandbox, for the SDKs and for MCP clients.
//!
//! ```text
//! Python, TypeScript ─► sdk ─┐                            the sandbox
//!                            ├─► Interpreter ─► link ─► │ server ─► kernel, commands
//!          MCP client ─► mcp ┘        └─► the gate's admin socket
//! ```
//!
//! The sandbox's side is the Python package in `guest/`, which the code that it runs can take over. All that
//! comes from there is parsed in [`wire`] and bounded in [`intake`], so that no client has to.

#[cfg(any(test, fuzzing))]
mod fuzz;
mod gate;
mod intake;
mod interpreter;
mod link;
mod mcp;
#[cfg(test)]
mod replay;
mod sdk;
mod wire;

use portcullis_files::Size;
use portcullis_sandbox::{Guest, Profile, RunOptions};

#[cfg(any(test, fuzzing))]
pub use fuzz::FUZZ_TARGETS;
pub use mcp::serve_mcp;
pub use sdk::serve_sdk;

/// Installed packages lie in memory.
const MEMORY_WITH_REGISTRIES: Size = Size(2 << 30);

macro_rules! guest_files {
    ($($name:literal),*) => {
        &[$((
            concat!("portcullis_guest/", $name, ".py"),
            include_str!(concat!("../guest/portcullis_guest/", $name, ".py")),
        )),*]
    };
}

#[rustfmt::skip]
const GUEST_FILES: &[(&str, &str)] = guest_files![
    "__init__", "environment", "files", "formats", "jobs", "keeper", "kernel", "magics", "plots", "server", "wire"
];

/// Makes a run's command the interpreter, under this Python.
pub fn prepare(options: &mut RunOptions, python: String) {
    let start = format!(
        "import sys\n\
         sys.version_info >= (3, 10) or sys.exit('the interpreter needs Python 3.10 or later')\n\
         sys.path.insert(0, '{}')\n\
         from portcullis_guest.server import main\n\
         main()",
        Guest::FOLDER
    );
    options.guest = Some(Guest { command: vec![python, "-Ic".into(), start], files: GUEST_FILES });
    if options.registries && options.profile == Profile::Default && options.agent.is_none() {
        options.memory.get_or_insert(MEMORY_WITH_REGISTRIES);
    }
}

/// One thread, since a supervisor ends with the thread that started it.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(work);
    // A read of the standard input cannot be cancelled.
    runtime.shutdown_background();
    served
}

/// For a message that may reach a terminal or a log.
fn printable(text: &str) -> String {
    text.replace('\r', "").replace(|it| it != '\n' && portcullis_files::is_unprintable(it), "?")
}
