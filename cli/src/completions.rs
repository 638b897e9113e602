//! `portcullis completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Answer, Cli, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Answer> {
    // The generator offers hidden subcommands too, so it gets a copy without them.
    let all = Cli::command();
    let mut offered = clap::Command::new("portcullis")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    // It also panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut offered, "portcullis", &mut script);
    output::line(String::from_utf8(script)?.trim_end())?;
    Ok(Answer::Yes)
}
