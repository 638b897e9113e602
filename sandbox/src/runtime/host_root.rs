//! A root made of the host's programs, without its homes, its settings or its secrets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::environment::write;
use crate::plan::{Content, HOME, OURS, PROGRAM, Plan, UID, Volume, make_folder};
use crate::say;

const PROGRAMS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// What programs need from /etc to start. A name with a `*` is a prefix.
const SETTINGS: [&str; 14] = [
    "alternatives",
    "ld.so.*",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/ca-trust",
    "crypto-policies",
    "localtime",
    "os-release",
    "services",
    "protocols",
    "mime.types",
    "java*",
    "python3*",
];

pub(super) struct HostRoot {
    /// Each link, and what it leads to.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
}

impl HostRoot {
    /// If the command's program lies outside the system's folders, its installation is added, and
    /// put on the `PATH`. The command then names it as the sandbox will find it.
    pub(super) fn show(
        plan: &mut Plan,
        secrets: &[PathBuf],
        command: &mut [String],
        environment: &mut BTreeMap<String, String>,
    ) -> anyhow::Result<Self> {
        let mut shown: Vec<PathBuf> = Vec::new();
        let mut links = Vec::new();
        for folder in PROGRAMS.map(PathBuf::from) {
            match fs::read_link(&folder) {
                Ok(real) => links.push((folder, real)),
                Err(_) => shown.push(folder),
            }
        }
        let etc: Vec<_> = fs::read_dir("/etc")?.flatten().map(|entry| entry.path()).collect();
        for name in SETTINGS {
            match name.strip_suffix('*').map(|prefix| format!("/etc/{prefix}")) {
                Some(prefix) => shown.extend(
                    etc.iter().filter(|it| it.to_string_lossy().starts_with(&prefix)).cloned(),
                ),
                None => shown.push(Path::new("/etc").join(name)),
            }
        }
        if let Some(program) = command.first().and_then(|name| find_program(name, plan)) {
            let is_system = PROGRAMS.iter().any(|folder| program.starts_with(folder));
            let mut prefixes = if is_system { Vec::new() } else { installations(&program) };
            prefixes.retain(|prefix| {
                prefix
                    .canonicalize()
                    .is_ok_and(|real| !secrets.iter().any(|it| it.starts_with(&real)))
            });
            if has_detour(command[0].as_ref()) && (is_system || !prefixes.is_empty()) {
                command[0] = super::text(&program)?.to_owned();
            }
            for (position, prefix) in prefixes.into_iter().enumerate() {
                if let Some(path) = environment.get_mut("PATH").filter(|_| position == 0) {
                    path.insert_str(0, &format!("{}/bin:", prefix.display()));
                }
                if !plan.shows(&prefix) {
                    say(format_args!("showing {} read-only, for {}", prefix.display(), command[0]));
                    shown.push(prefix);
                }
            }
        }
        if let Some(secret) =
            secrets.iter().find(|secret| shown.iter().any(|folder| secret.starts_with(folder)))
        {
            anyhow::bail!(
                "{} lies among the host's programs, where the sandbox would see it; move it",
                secret.display()
            );
        }

        let volume = |source: PathBuf, target| Volume {
            target,
            content: Content::ReadOnly(source),
            executable: true,
        };
        plan.volumes
            .extend(shown.into_iter().filter(|it| it.exists()).map(|it| volume(it.clone(), it)));
        let own = plan.ours.join("etc");
        make_folder(&own, 0o755)?;
        for (name, content) in [
            (
                "passwd",
                format!(
                    "agent:x:{UID}:{UID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
                ),
            ),
            ("group", format!("agent:x:{UID}:\nnogroup:x:65534:\n")),
            ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".to_owned()),
        ] {
            write(&own.join(name), content)?;
            links.push((Path::new("/etc").join(name), Path::new(OURS).join("etc").join(name)));
        }
        plan.show_program(PROGRAM)?;
        Ok(Self { links })
    }
}

/// Where the user's own shell would find the program.
fn find_program(name: &str, plan: &Plan) -> Option<PathBuf> {
    let found = match name.contains('/') {
        true => Some(PathBuf::from(name)).filter(|it| it.is_absolute()),
        false => super::search::as_the_shell_would(name),
    };
    let mut found = found?;
    // pyenv's shims need a home of their own, so ask it for the real one.
    if let Some(pyenv) =
        found.parent().filter(|it| it.ends_with("shims")).map(|it| it.with_file_name("bin/pyenv"))
        && !plan.may_change(&pyenv)
    {
        let real = std::process::Command::new(pyenv)
            .args(["which", name])
            .stderr(std::process::Stdio::null())
            .output()
            .ok()?;
        found = String::from_utf8(real.stdout).ok()?.trim().into();
    }
    // The sandbox will lack the folders that a `..` leads through.
    if has_detour(&found) {
        found = found.parent()?.canonicalize().ok()?.join(found.file_name()?);
    }
    Some(found)
}

fn has_detour(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

/// The folders with `bin` and `lib` that hold a program and what it links to: a virtual environment
/// and its interpreter, say. Never a home, or a folder in one that holds settings beside programs.
fn installations(program: &Path) -> Vec<PathBuf> {
    let places = [Some(program.to_owned()), program.canonicalize().ok()];
    let prefixes = places
        .iter()
        .flatten()
        .filter_map(|it| it.parent().filter(|bin| bin.ends_with("bin"))?.parent());
    let is_installation = |prefix: &&Path| {
        let marks = ["pyvenv.cfg", "conda-meta", "include"];
        marks.iter().any(|mark| prefix.join(mark).exists())
            && prefix.components().count() > 2
            && !prefix.ends_with(".local")
            && !PROGRAMS.iter().any(|folder| prefix.starts_with(folder))
    };
    let mut prefixes: Vec<_> = prefixes.filter(is_installation).map(Path::to_owned).collect();
    prefixes.dedup();
    prefixes
}
