//! `portcullis completions`.

use clap::{Arg, CommandFactory, ValueHint};
use clap_complete::Shell;

use crate::{Cli, Exit, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    // The generator offers hidden subcommands too, so it gets a copy without them.
    let all = Cli::command();
    let mut offered = clap::Command::new("portcullis")
        .bin_name("portcullis")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    // A subcommand has its arguments only once it is built.
    offered.build();
    let mut offered = with_value_hints(offered);
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut offered, "portcullis", &mut script);
    output::line(String::from_utf8(script)?.trim_end())?;
    Ok(Exit::Yes)
}

fn with_value_hints(command: clap::Command) -> clap::Command {
    command.mut_args(with_value_hint).mut_subcommands(with_value_hints)
}

/// A shell offers file names for a value that it knows nothing of. clap marks a `PathBuf` as a path,
/// so any other flag takes none. Positional arguments may be a command line, and are left alone.
fn with_value_hint(arg: Arg) -> Arg {
    let is_flag_with_value = !arg.is_positional() && arg.get_action().takes_values();
    let is_unknown =
        arg.get_value_hint() == ValueHint::Unknown && arg.get_possible_values().is_empty();
    if is_flag_with_value && is_unknown { arg.value_hint(ValueHint::Other) } else { arg }
}
