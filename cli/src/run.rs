//! `portcullis run`.

use std::path::PathBuf;

use portcullis_api::SessionId;
use portcullis_policies::{Period, Size};
use portcullis_sandbox::{Forward, Mount, Options, Profile, RuntimeName};

use crate::{Answer, ConfigFlag, session};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten, next_help_heading = "What it may reach")]
    reach: Reach,
    /// Lead a local port through the gate, like 5432:db.yourcompany.com:5432
    #[arg(long, value_name = "PORT:HOST:PORT")]
    forward: Vec<Forward>,
    /// With none, there is no way out at all
    #[arg(long, value_parser = ["gate", "none"], default_value = "gate")]
    network: String,
    /// At the end, write a policy that also allows what was refused
    #[arg(long, value_name = "FILE")]
    learn: Option<PathBuf>,
    /// The session's id [default: a random one]
    #[arg(long)]
    id: Option<SessionId>,
    /// A label for the session's events and tokens; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = session::label)]
    label: Vec<(String, String)>,

    /// bwrap, podman, docker or gvisor. Code that a model wrote wants gvisor
    #[arg(long, default_value = "bwrap", help_heading = "The sandbox")]
    runtime: RuntimeName,
    /// The image, for podman and docker
    #[arg(long, help_heading = "The sandbox")]
    image: Option<String>,
    /// default, or build: folders that allow programs, and limits that fit a compiler
    #[arg(long, default_value = "default", help_heading = "The sandbox")]
    profile: Profile,
    /// A folder to work in, which outlasts the sandbox
    #[arg(long, value_name = "DIR", help_heading = "The sandbox")]
    work: Option<PathBuf>,
    /// Work in a folder on disk that is deleted at the end
    #[arg(long, conflicts_with = "work", help_heading = "The sandbox")]
    scratch: bool,
    /// Show a file or folder, read-only; repeat it for more
    #[arg(long, value_name = "SOURCE[:TARGET]", help_heading = "The sandbox")]
    mount: Vec<Mount>,
    /// Set a variable, or pass one in; repeat it for more
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "The sandbox")]
    env: Vec<String>,

    /// [default: 1]
    #[arg(long, help_heading = "Limits")]
    cpus: Option<f64>,
    /// [default: 512MiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    memory: Option<Size>,
    /// Processes and threads [default: 100]
    #[arg(long, help_heading = "Limits")]
    pids: Option<u32>,
    /// Like 600 or 10m [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = session::seconds, help_heading = "Limits")]
    timeout: Option<u64>,
    /// Refuse to run where a limit cannot be enforced
    #[arg(long, help_heading = "Limits")]
    strict: bool,
    /// At the end, write the exit status, the limits that were hit and what was refused, as JSON
    #[arg(long, value_name = "FILE", help_heading = "Limits")]
    report: Option<PathBuf>,
}

/// The flags that make up a sandbox's policy.
#[derive(clap::Args)]
pub(crate) struct Reach {
    /// A policy file, or a name under [policies] in the config
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// A host to allow, like api.example.com or example.com:8443; repeat it for more
    #[arg(long, value_name = "HOST")]
    pub(crate) allow: Vec<String>,
    /// A service to allow, like openai. Its key is taken from this environment, and injected
    #[arg(long, value_name = "NAME")]
    pub(crate) preset: Vec<String>,
}

pub(crate) fn run(config: &ConfigFlag, args: Args) -> anyhow::Result<Answer> {
    let options = Options {
        command: args.command,
        config: config.path.clone(),
        policy: args.reach.policy,
        allow: args.reach.allow,
        presets: args.reach.preset,
        id: args.id,
        labels: args.label.into_iter().collect(),
        offline: args.network == "none",
        forwards: args.forward,
        runtime: args.runtime,
        image: args.image,
        profile: args.profile,
        work: args.work,
        scratch: args.scratch,
        mounts: args.mount,
        env: args.env,
        cpus: args.cpus,
        memory: args.memory,
        pids: args.pids,
        timeout: args.timeout.map(Period::seconds),
        strict: args.strict,
        learn: args.learn,
        report: args.report,
    };
    portcullis_sandbox::run(&options).map(Answer::Status)
}
