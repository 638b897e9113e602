//! `portcullis doctor`: what this machine can enforce. Where it can be tried, it is tried.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context as _;
use serde::Serialize;
use tokio::process::Command;

use crate::cgroup::{Cgroups, Controller};
use crate::limits::ResourceLimits;
use crate::runtime::choice::strongest_runtime;
use crate::runtime::{namespace, network};
use crate::{RunOptions, folders, init, search};

const TRIAL_TIMEOUT: Duration = Duration::from_secs(60);
const DELEGATE: &str = "sudo mkdir -p /etc/systemd/system/user@.service.d\n\
    printf '[Service]\\nDelegate=cpu memory pids\\n' | sudo tee /etc/systemd/system/user@.service.d/delegate.conf\n\
    sudo systemctl daemon-reload";

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    /// How to get what is lacking.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Sandboxes run, with a weaker guard or a feature less.
    Lacking,
    /// No sandbox can start with the default options.
    Broken,
}

pub fn examine() -> anyhow::Result<Vec<Check>> {
    // So that the trials leave no record among the user's runs.
    let state = tempfile::tempdir().context("cannot make a temporary folder")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut checks, python) = runtime.block_on(async {
        let checks = vec![bubblewrap(state.path()).await, gvisor(state.path()).await];
        let can_start = checks[0].verdict == Verdict::Ok;
        (checks, if can_start { Some(python(state.path()).await) } else { None })
    });
    checks.extend(kernel_features()?);
    checks.extend([landlock(), state_folder()]);
    checks.extend(python);
    checks.extend([git(), engines()]);
    Ok(checks)
}

/// The child of [`kernel_features`]. It says whether it could redirect connections, and lives until its input ends.
pub fn probe() -> anyhow::Result<()> {
    let redirects = namespace::may_enter()
        && namespace::enter().is_ok()
        && network::enter().is_ok_and(|own| own.redirects);
    println!("{redirects}");
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}

async fn bubblewrap(state: &Path) -> Check {
    let check = Check::of("sandbox");
    if search::which("bwrap").is_none() {
        return check.broken("there is no bwrap on the PATH").fix(install("bubblewrap"));
    }
    match trial(state, &["--", "portcullis", "--version"]).await {
        Ok(()) => {
            check.ok("bubblewrap starts one behind the gate, with seccomp and no other network")
        }
        Err(why) => check.broken(why),
    }
}

async fn gvisor(state: &Path) -> Check {
    let check = Check::of("own kernel");
    let shared = "so a sandbox shares this host's kernel";
    if let Err(fallback) = strongest_runtime(false) {
        let fix = match search::which("runsc") {
            Some(_) => "run as root".to_owned(),
            None => {
                "install gVisor's runsc: https://gvisor.dev/docs/user_guide/install/".to_owned()
            }
        };
        return check.lacking(format!("{}, {shared}", fallback.obstacle)).fix(fix);
    }
    match trial(state, &["--runtime=gvisor", "--", "portcullis", "--version"]).await {
        Ok(()) => check.ok("gVisor starts a sandbox; --runtime gvisor chooses it"),
        Err(why) => check.lacking(format!("gVisor does not start, {shared}: {why}")),
    }
}

async fn python(state: &Path) -> Check {
    let check = Check::of("interpreter");
    let code =
        "import ctypes, sys; sys.version_info >= (3, 10) or sys.exit('python3 is older than 3.10')";
    match trial(state, &["--network=none", "--", "python3", "-c", code]).await {
        Ok(()) => check.ok("python3 runs in a sandbox, for `mcp` and the TypeScript package"),
        Err(why) => check.lacking(why).fix(format!(
            "for `mcp` and the TypeScript package, {}, or name Python 3.10 or later with --python",
            install("python3")
        )),
    }
}

/// One `portcullis run` with no config. The error is what it said.
async fn trial(state: &Path, arguments: &[&str]) -> Result<(), String> {
    let mut run = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    run.arg("run").args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    run.env_remove("PORTCULLIS_CONFIG").env("XDG_STATE_HOME", state).current_dir("/");
    let output = tokio::time::timeout(TRIAL_TIMEOUT, run.output()).await;
    let output = output.map_err(|_| "it did not start in time")?.map_err(|it| it.to_string())?;
    let said = String::from_utf8_lossy(&output.stderr);
    let causes = said.lines().filter(|line| !line.contains("cannot enforce"));
    if output.status.success() { Ok(()) } else { Err(Vec::from_iter(causes).join("\n")) }
}

/// The cgroups that a sandbox would get, and the redirection in its network.
fn kernel_features() -> anyhow::Result<Vec<Check>> {
    let mut helper = std::process::Command::new(std::env::current_exe()?);
    helper.arg("sandbox-probe").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut helper = helper.spawn()?;
    let mut answer = String::new();
    BufReader::new(helper.stdout.take().context("there is no pipe")?).read_line(&mut answer)?;

    let limits = ResourceLimits::of(&RunOptions::default())?;
    let folder = folders::temporary_folder("/tmp")?;
    let mut cgroups = Cgroups::create(&folders::name_of(folder.path())?, limits, helper.id());
    for file in cgroups.files_to_join() {
        let _ = std::fs::write(file, helper.id().to_string());
    }
    cgroups.verify(helper.id(), limits);
    let mut checks = vec![limits_check(&cgroups)];
    helper.wait()?;

    let check = Check::of("direct connections");
    checks.push(match answer.trim() {
        "true" => check.ok("a program that ignores HTTP_PROXY is led to the gate, on every port"),
        _ => check
            .lacking("a program that ignores HTTP_PROXY reaches the gate on few ports or none; nothing gets past it")
            .fix("it takes a kernel with nftables, a writable /proc/sys, and user namespaces that portcullis itself may make"),
    });
    Ok(checks)
}

fn limits_check(cgroups: &Cgroups) -> Check {
    let check = Check::of("limits");
    let missing = Vec::from_iter(Controller::ALL.into_iter().filter(|it| !cgroups.has(*it)));
    if missing.is_empty() {
        return check.ok("the kernel enforces those on CPU, memory and processes");
    }
    let effects = Vec::from_iter(missing.iter().map(|it| it.fallback())).join("; ");
    let fix = if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        "under cgroup v1 only root gets a cgroup; boot with systemd.unified_cgroup_hierarchy=1"
            .to_owned()
    } else if !Path::new("/run/systemd/system").exists() {
        "start portcullis in a cgroup that is delegated to this user".to_owned()
    } else if cgroups.is_empty() {
        "use a login session, or run `loginctl enable-linger`; in a service, set Delegate=yes"
            .to_owned()
    } else {
        format!("run these, then log out everywhere:\n{DELEGATE}")
    };
    check.lacking(format!("{effects}: {}", cgroups.unavailable_reason())).fix(fix)
}

fn landlock() -> Check {
    let check = Check::of("Landlock");
    if init::can_scope_sockets() {
        check.ok("it confines the proxy's files, and hides the host's sockets in a work folder")
    } else if init::has_landlock() {
        check.ok("it confines the proxy's files; a socket that the host binds in a work folder stops the sandbox")
    } else {
        check
            .lacking("it is missing or too old, so the proxy may be confined by seccomp alone")
            .fix("use Linux 5.19 or later, with landlock in its lsm= boot parameter")
    }
}

fn state_folder() -> Check {
    let check = Check::of("state");
    let folder = match portcullis_files::user_state_dir() {
        Ok(folder) => folder,
        Err(error) => return check.broken(format!("{error:#}")),
    };
    let nearest = folder.ancestors().find(|it| it.exists()).unwrap_or(&folder);
    match tempfile::tempfile_in(nearest) {
        Ok(_) => check.ok(format!("records and logs go to {}", folder.display())),
        Err(error) => check
            .broken(format!("cannot write in {}: {error}", nearest.display()))
            .fix("set XDG_STATE_HOME to a folder of your own"),
    }
}

fn git() -> Check {
    let check = Check::of("git");
    match search::which("git") {
        Some(_) => check.ok("it is on the PATH, for --work in a repository"),
        None => check.lacking("--work in a repository needs it").fix(install("git")),
    }
}

fn engines() -> Check {
    let check = Check::of("images");
    match ["podman", "docker"].into_iter().find(|it| search::which(it).is_some()) {
        Some(engine) => check.ok(format!("{engine} is on the PATH, for --image; it was not tried")),
        None => check.lacking("--image needs podman or Docker").fix(install("podman")),
    }
}

/// Each of these packages has the same name everywhere.
fn install(package: &str) -> String {
    let managers = ["apt install", "dnf install", "pacman -S", "zypper install"];
    let is_here = |it: &&str| it.split(' ').next().and_then(search::which).is_some();
    match managers.into_iter().find(is_here) {
        Some(manager) => format!("sudo {manager} {package}"),
        None => format!("install the package {package}"),
    }
}

impl Check {
    fn of(name: &'static str) -> Self {
        Self { name, verdict: Verdict::Ok, detail: String::new(), fix: None }
    }

    fn ok(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    fn lacking(self, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Lacking, ..self.ok(detail) }
    }

    fn broken(self, detail: impl Into<String>) -> Self {
        Self { verdict: Verdict::Broken, ..self.ok(detail) }
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}
