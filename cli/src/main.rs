//! The one binary. Each subcommand has a file; this one parses the arguments and sets the exit status.

mod agent;
mod alert_secret;
mod alert_test;
mod approve;
mod ca;
mod changes;
mod check;
mod checklist;
mod completions;
mod deliver_alerts;
mod doctor;
mod exec;
mod explain;
mod firecracker;
mod gate;
mod gates;
mod import;
mod interpreter;
mod learn;
mod log;
mod logging;
mod man;
mod mediator;
mod output;
mod own_folders;
mod prompt;
mod proxy;
mod role;
mod run;
mod schema;
mod serve;
mod session;
mod token;
mod top;
mod vault_setup;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use portcullis_config::Config;
use portcullis_files::Invalid;

/// The gate of an AI agent's sandbox: an allowlist proxy, SOC alerts and 30-second credentials.
#[derive(Parser)]
#[command(
    name = "portcullis",
    version,
    after_help = "Exit status: 0 yes, 1 no (denied, or a finding), 2 could not run."
)]
struct Cli {
    #[command(flatten)]
    config: ConfigFlag,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct ConfigFlag {
    /// The config file [default: a built-in config, for trying things out]
    #[arg(
        long = "config",
        short = 'c',
        value_name = "FILE",
        env = "PORTCULLIS_CONFIG",
        global = true
    )]
    path: Option<PathBuf>,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command in a sandbox whose only way out is the gate
    Run(Box<run::Args>),
    /// Run one more command in a live sandbox
    Exec(exec::Args),
    /// Serve a sandbox with a Python interpreter to an MCP client, on the standard streams
    Mcp(Box<interpreter::McpArgs>),
    /// Say what this machine can enforce, and how to get what it lacks
    Doctor(doctor::Args),
    /// Watch live sessions, and answer the requests that wait for you
    Top(top::Args),
    /// Let a waiting request pass
    Approve(approve::Args),
    /// Refuse a waiting request
    Reject(approve::Args),
    /// List the profiles that `run --agent` takes, or print one
    Agent(agent::Args),
    /// Show what a run changed in its work folder, and what was held back
    Diff(changes::Diff),
    /// Revert what a run changed in its work folder, without overwriting later edits
    Undo(changes::Undo),
    /// Put back the files that undo reverted, such as your own edits during the run
    Redo(changes::Redo),
    /// Apply a change that was held back when a run ended
    Accept(changes::Accept),
    /// Run the proxy and the mediator, as two processes that stop together. SIGUSR2 replaces them
    Serve(serve::Args),
    /// Run the proxy alone
    Proxy(proxy::Args),
    /// Run the mediator alone
    Mediator(mediator::Args),
    /// Ask the mediator for a token, from inside a sandbox
    Token(token::Args),
    /// Create, inspect, extend, quarantine or end a sandbox's session
    Session(session::Args),
    /// Put a Firecracker microVM behind a session, and run a command in it
    Firecracker(firecracker::Args),
    /// Follow, verify or summarize the audit log
    Log(log::Args),
    /// Print or apply the least-privilege Vault set-up that the config needs
    VaultSetup(vault_setup::Args),
    /// Find errors and overly broad rules in a config or a policy, and run its tests
    Check(check::Args),
    /// Audit a sandbox, from its files or from inside, against 15 controls
    Checklist(checklist::Args),
    /// Say whether a URL is allowed, and by which rule
    Explain(explain::Args),
    /// Send a test alert to every sink, and show each response
    AlertTest(alert_test::Args),
    /// Print the secret that signs alerts to sinks with no secret_file
    AlertSecret(alert_secret::Args),
    /// Propose a policy from an audit log, or from this host's package managers
    Learn(learn::Args),
    /// Print the CA certificate that sandboxes must trust for TLS interception
    Ca(ca::Args),
    /// Turn a tinyproxy.conf and its filter into a config and a policy
    Import(import::Args),
    /// Write the part of a system prompt that tells a model what its sandbox allows
    Prompt(Box<prompt::Args>),
    /// Print the JSON Schema of a config or a policy
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write a man page for each command into a folder
    Man(man::Args),
    #[command(hide = true)]
    SandboxSupervisor(run::SupervisorArgs),
    #[command(hide = true)]
    SandboxStage { fifo: PathBuf },
    #[command(hide = true)]
    SandboxInit {
        #[arg(long)]
        leave_root: bool,
    },
    #[command(hide = true)]
    SandboxInterpreter(Box<interpreter::Args>),
    #[command(hide = true)]
    SandboxProbe,
    #[command(hide = true)]
    SandboxNamespace,
    #[command(hide = true)]
    SandboxExec { command: Vec<String> },
    #[command(hide = true)]
    SandboxRegistries,
    #[command(hide = true)]
    DeliverAlerts,
    #[command(hide = true)]
    OwnFolders { top: PathBuf },
}

/// The exit status of a command that could run.
#[derive(Clone, Copy)]
enum Exit {
    Yes,
    No,
    /// That of a command that we ran.
    Status(u8),
}

fn main() -> ExitCode {
    let Cli { config, command } = Cli::parse();
    let status = match logging::start().and_then(|()| dispatch(config, command)) {
        Ok(Exit::Yes) => 0,
        Ok(Exit::No) => 1,
        Ok(Exit::Status(status)) => status,
        Err(error) => {
            output::error(&error);
            2
        }
    };
    portcullis_events::stderr::flush();
    ExitCode::from(status)
}

fn dispatch(config: ConfigFlag, command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Run(_) => portcullis_sandbox::launch().map(Exit::Status),
        Command::SandboxSupervisor(args) => run::supervise(args),
        Command::SandboxStage { fifo } => {
            portcullis_sandbox::stage(&fifo).map(|never| match never {})
        }
        Command::SandboxInit { leave_root } => {
            portcullis_sandbox::init(leave_root).map(Exit::Status)
        }
        Command::OwnFolders { top } => own_folders::run(&top),
        Command::DeliverAlerts => deliver_alerts::run(&config),
        Command::SandboxNamespace => portcullis_sandbox::hold_namespace().map(|()| Exit::Yes),
        Command::SandboxExec { command } => {
            portcullis_sandbox::exec_on_terminal(&command).map(Exit::Status)
        }
        Command::SandboxRegistries => {
            portcullis_sandbox::print_registries(&config.load()?).map(|()| Exit::Yes)
        }
        Command::SandboxProbe => portcullis_sandbox::probe().map(|()| Exit::Yes),
        Command::SandboxInterpreter(args) => interpreter::sdk(&config, *args),
        Command::Mcp(args) => interpreter::mcp(&config, *args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Exec(args) => exec::run(args),
        Command::Top(args) => top::run(&config, args),
        Command::Approve(args) => approve::run(&config, args, true),
        Command::Reject(args) => approve::run(&config, args, false),
        Command::Agent(args) => agent::run(&args),
        Command::Diff(args) => changes::diff(&args),
        Command::Undo(args) => changes::undo(&args),
        Command::Redo(args) => changes::redo(&args),
        Command::Accept(args) => changes::accept(&args),
        Command::Prompt(args) => prompt::run(&config, *args),
        Command::Serve(args) => serve::run(&config, &args),
        Command::Proxy(args) => proxy::run(&config, args),
        Command::Mediator(args) => mediator::run(&config, args),
        Command::Token(args) => token::run(&config, args),
        Command::Session(args) => session::run(&config, args),
        Command::Firecracker(args) => firecracker::run(&config, args),
        Command::Log(args) => log::run(&config, &args),
        Command::VaultSetup(args) => vault_setup::run(&config, &args),
        Command::AlertSecret(args) => alert_secret::run(&config, &args),
        Command::AlertTest(args) => alert_test::run(&config, &args),
        Command::Ca(args) => ca::run(&config, &args),
        Command::Check(args) => check::run(&config, &args),
        Command::Checklist(args) => checklist::run(&config, &args),
        Command::Import(args) => import::run(&args),
        Command::Learn(args) => learn::run(&config, args),
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => completions::run(&args),
        Command::Man(args) => man::run(&args),
        Command::Explain(args) => explain::run(&config, &args),
    }
}

impl ConfigFlag {
    fn load(&self) -> Result<Config, Invalid> {
        Config::load(self.path.as_deref())
    }
}

impl From<bool> for Exit {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}
