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
    let mut all = Cli::command();
    // A subcommand has its arguments only once it is built.
    all.build();
    let offered = without_hidden(&all).bin_name("portcullis").version(env!("CARGO_PKG_VERSION"));
    let mut offered = with_value_hints(offered);
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut offered, "portcullis", &mut script);
    output::line(String::from_utf8(script)?.trim_end())?;
    Ok(Exit::Yes)
}

/// The generator offers hidden subcommands too, so it gets a copy without them.
fn without_hidden(command: &clap::Command) -> clap::Command {
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    clap::Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .visible_aliases(command.get_visible_aliases().map(str::to_owned))
        .allow_missing_positional(command.is_allow_missing_positional_set())
        // The built command has its own, and each global flag already.
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .disable_version_flag(true)
        .args(command.get_arguments().map(|it| it.clone().global(false)))
        .subcommands(shown.map(without_hidden))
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
