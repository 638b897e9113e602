//! `portcullis run`.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use portcullis_api::SessionId;
use portcullis_files::{Period, Size};
use portcullis_sandbox::{
    Forward, HomeName, Inject, Mount, Profile, Publish, RunOptions, RuntimeName,
};

use crate::{Cli, Command, ConfigFlag, Exit, session};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The command and its arguments, or with --agent, the agent's arguments
    #[arg(required_unless_present = "agent", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    flags: RunFlags,
}

// Those that `mcp` takes too.
#[derive(clap::Args)]
pub(crate) struct RunFlags {
    /// The isolation runtime. Use gvisor for model-written code [default: bwrap]
    #[arg(long, value_parser = runtimes())]
    pub(crate) runtime: Option<RuntimeName>,
    /// An image to run in place of the host's programs; podman and docker need one
    #[arg(long)]
    image: Option<String>,
    /// Work in a folder on disk that is deleted at the end
    #[arg(long, conflicts_with = "work")]
    scratch: bool,
    /// Mount a file or folder, read-only unless it ends in :rw; repeat it for more
    #[arg(long, value_name = "SOURCE[:TARGET][:rw]", value_hint = clap::ValueHint::AnyPath)]
    mount: Vec<Mount>,
    /// Do not mask this file, even if it holds a secret; repeat it for more
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// Also mask this file or folder; repeat it for more
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Set an environment variable, or pass one through; repeat it for more
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Pass a variable through although it holds a secret; repeat it for more
    #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    secret_env: Vec<String>,
    /// Reach a server inside from this host's loopback, like 3000 or 8080:3000; repeat it for more
    #[arg(long, value_name = "[LOCAL:]PORT")]
    publish: Vec<Publish>,
    /// Forward a local port through the gate, like 5432:db.yourcompany.com:5432
    #[arg(long, value_name = "PORT:HOST:PORT")]
    forward: Vec<Forward>,
    /// The session's id [default: a random one]
    #[arg(long)]
    id: Option<SessionId>,
    /// A label for the session's events and tokens; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = session::label)]
    label: Vec<(String, String)>,
    /// Refuse to run where a limit cannot be enforced
    #[arg(long)]
    strict: bool,
    /// At the end, write the policy that was in force, with the refused hosts commented out
    #[arg(long, value_name = "FILE")]
    learn: Option<PathBuf>,
    /// Write the exit status, the limits that were hit and what was refused, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

// The flags that a model has to be told of, which `prompt` takes too. As a doc comment, this would
// become the help of both.
#[derive(clap::Args)]
#[command(next_help_heading = "What the sandbox may do")]
pub(crate) struct SandboxFlags {
    /// Run a coding agent with all that it needs: claude, codex, gemini, opencode, aider, or a profile of your own
    #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    agent: Option<String>,
    /// A service to allow, like openai. Its key is injected from this environment, or as NAME:CREDENTIAL from the config
    #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    preset: Vec<String>,
    /// A host to allow, like api.example.com, example.com:8443 or localhost:5432; repeat it for more
    #[arg(long, value_name = "HOST", value_hint = clap::ValueHint::Other)]
    allow: Vec<String>,
    /// Allow a host, and have the gate add this variable's value as a bearer token, or in the header that you name
    #[arg(long, value_name = "HOST=VARIABLE[:HEADER]", value_hint = clap::ValueHint::Other)]
    inject: Vec<String>,
    /// Allow downloads from the package indexes that this host's pip, npm, cargo and apt use
    #[arg(long)]
    registries: bool,
    /// Have a host that is not listed wait for your answer in `portcullis top`
    #[arg(long)]
    ask: bool,
    /// The tokens that it may spend on models in all, like 500k or 2M
    #[arg(long, value_name = "TOKENS", value_parser = session::tokens, value_hint = clap::ValueHint::Other)]
    budget: Option<NonZeroU64>,
    /// A repository on GitHub that it may change; repeat it for more [default: in a clone, that clone's remotes]
    #[arg(long, value_name = "OWNER/NAME", value_hint = clap::ValueHint::Other)]
    repo: Vec<String>,
    /// The branches that it may push to GitHub, like 'agent/*', or whole refs; repeat it for more [default: any]
    #[arg(long, value_name = "PATTERN", value_hint = clap::ValueHint::Other)]
    push: Vec<String>,
    /// A policy file, or a name under [policies] in the config
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use none to give the sandbox no network at all
    #[arg(long, value_parser = ["gate", "none"], default_value = "gate")]
    network: String,
    /// A host folder to work in; changes to it are kept
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// A home that lasts, by its name [default: none; with --agent, one for that agent and project]
    #[arg(long, value_name = "NAME", value_hint = clap::ValueHint::Other)]
    home: Option<HomeName>,
    /// default, or build: writable folders may hold executables, and limits fit a compiler
    #[arg(long, default_value = "default")]
    profile: Profile,
    /// The CPU limit, in cores [default: 1]
    #[arg(long)]
    cpus: Option<f64>,
    /// The memory limit, which includes files in tmpfs [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The limit on processes and threads [default: 100]
    #[arg(long)]
    pids: Option<u32>,
    /// The time limit, like 600 or 10m [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = session::seconds)]
    timeout: Option<u64>,
}

// What `run` starts its supervisor with.
#[derive(clap::Args)]
pub(crate) struct SupervisorArgs {
    /// The launcher's pid
    launcher: i32,
    /// The run's id, if the launcher has chosen it
    #[arg(long)]
    id: Option<SessionId>,
    /// The launcher's own arguments, unchanged
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl RunFlags {
    pub(crate) fn options(self, config: &ConfigFlag) -> anyhow::Result<RunOptions> {
        Ok(RunOptions {
            runtime: self.runtime.unwrap_or_default(),
            image: self.image,
            scratch: self.scratch,
            mounts: self.mount,
            env: self.env,
            secret_env: self.secret_env,
            forwards: self.forward,
            published: self.publish,
            id: self.id,
            strict: self.strict,
            learn: self.learn,
            report: self.report,
            shown: self.show,
            hidden: self.hide,
            labels: self.label.into_iter().collect(),
            ..self.sandbox.options(config)?
        })
    }
}

impl SandboxFlags {
    pub(crate) fn options(self, config: &ConfigFlag) -> anyhow::Result<RunOptions> {
        Ok(RunOptions {
            agent: self.agent,
            home: self.home,
            injections: self.inject.iter().map(|it| Inject::parse(it)).collect::<Result<_, _>>()?,
            registries: self.registries,
            ask: self.ask,
            budget: self.budget,
            repos: self.repo,
            push: self.push,
            config: config.path.clone(),
            policy: self.policy,
            allow: self.allow,
            presets: self.preset,
            offline: self.network == "none",
            work: self.work,
            profile: self.profile,
            cpus: self.cpus,
            memory: self.memory,
            pids: self.pids,
            timeout: self.timeout.map(Period::seconds),
            ..RunOptions::default()
        })
    }
}

/// Named here so that the help and the completions offer them.
fn runtimes() -> impl TypedValueParser<Value = RuntimeName> {
    PossibleValuesParser::new(["bwrap", "gvisor", "podman", "docker"]).try_map(|name| name.parse())
}

pub(crate) fn supervise(supervisor: SupervisorArgs) -> anyhow::Result<Exit> {
    let program = OsString::from("portcullis");
    let cli = Cli::parse_from(std::iter::once(program).chain(supervisor.arguments));
    let mut options = match cli.command {
        Command::Run(args) => {
            RunOptions { command: args.command, ..args.flags.options(&cli.config)? }
        }
        Command::Mcp(args) => args.resolve(&cli.config)?.options,
        Command::SandboxInterpreter(args) => args.resolve(&cli.config)?.options,
        _ => anyhow::bail!("this command starts no supervisor"),
    };
    options.id = supervisor.id.or(options.id);
    portcullis_sandbox::supervise(options, supervisor.launcher).map(Exit::Status)
}
