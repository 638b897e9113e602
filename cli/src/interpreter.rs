//! `portcullis mcp`, and the hidden command behind the SDKs' sandboxes.

use portcullis_sandbox::{Fallback, Language, NO_TIME_LIMIT, RunOptions, strongest_runtime};

use crate::run::RunFlags;
use crate::{ConfigFlag, Exit, output};

#[derive(clap::Args)]
pub(crate) struct McpArgs {
    /// The language of the rules that the model is told: en or fr
    #[arg(long, default_value = "en")]
    lang: Language,
    #[command(flatten)]
    interpreter: Args,
}

#[derive(clap::Args)]
#[command(
    mut_arg("runtime", |it| it.help("The isolation runtime [default: gvisor where it can be used]")),
    mut_arg("memory", |it| it.help("The memory limit, which includes files and packages [default: 512MiB, or 2GiB with --registries]")),
    mut_arg("timeout", |it| it.help("The time limit, like 600 or 10m [default: none]")),
    mut_arg("agent", |it| it.help("Give the sandbox a coding agent's program and all that it needs")),
)]
#[group(id = "Interpreter")]
pub(crate) struct Args {
    /// The Python that runs the code, 3.10 or later. Its packages are there to import
    #[arg(long, default_value = "python3", value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName)]
    python: String,
    /// An SDK's empty list of hosts
    #[arg(long, hide = true)]
    no_hosts: bool,
    #[command(flatten)]
    flags: RunFlags,
}

pub(crate) struct Resolved {
    pub(crate) options: RunOptions,
    fallback: Option<Fallback>,
}

pub(crate) fn mcp(config: &ConfigFlag, args: McpArgs) -> anyhow::Result<Exit> {
    let language = args.lang;
    let options = args.resolve(config)?.announce();
    let id = options.id.clone();
    let rules = portcullis_sandbox::prompt(options, None, language)?;
    portcullis_interpreter::serve_mcp(id, rules).map(|()| Exit::Yes)
}

pub(crate) fn sdk(config: &ConfigFlag, args: Args) -> anyhow::Result<Exit> {
    let options = args.resolve(config)?.announce();
    portcullis_interpreter::serve_sdk(options.id, options.runtime).map(|()| Exit::Yes)
}

impl McpArgs {
    /// A server lasts as long as its client.
    pub(crate) fn resolve(self, config: &ConfigFlag) -> anyhow::Result<Resolved> {
        let mut resolved = self.interpreter.resolve(config)?;
        resolved.options.timeout.get_or_insert(NO_TIME_LIMIT);
        Ok(resolved)
    }
}

impl Args {
    pub(crate) fn resolve(self, config: &ConfigFlag) -> anyhow::Result<Resolved> {
        let named = self.flags.runtime;
        let mut options = self.flags.options(config)?;
        let chosen = named.map_or_else(|| strongest_runtime(options.image.is_some()), Ok);
        options.runtime = chosen.as_ref().map_or_else(|fallback| fallback.runtime, |it| *it);
        if self.no_hosts {
            options.without_default_policy = true;
            options.offline |= !needs_gate(&options);
        }
        portcullis_interpreter::prepare(&mut options, self.python);
        Ok(Resolved { options, fallback: chosen.err() })
    }
}

impl Resolved {
    fn announce(self) -> RunOptions {
        if let Some(Fallback { runtime, obstacle }) = self.fallback {
            output::note(format_args!(
                "portcullis: gVisor cannot be used ({obstacle}), so {runtime} shares the host's kernel with the code; name that runtime to accept it"
            ));
            portcullis_events::stderr::flush();
        }
        self.options
    }
}

fn needs_gate(options: &RunOptions) -> bool {
    options.policy.is_some()
        || options.agent.is_some()
        || options.registries
        || options.ask
        || !options.presets.is_empty()
        || !options.injections.is_empty()
}
