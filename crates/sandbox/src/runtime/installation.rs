//! The installations outside the system's folders that a command needs: pyenv, conda, a virtual environment.

use std::path::{Component, Path, PathBuf};

use super::Invocation;
use super::host_root::PROGRAMS;
use crate::folders::paths_in;
use crate::plan::Plan;
use crate::work::Work;
use crate::{print_note, search};

/// Mounts the installation of the command's program, and puts it on the `PATH`. The command then names the program as
/// the sandbox will find it. Also adds the interpreter of the work folder's virtual environment.
pub(super) fn show(
    plan: &mut Plan,
    work: &Work,
    Invocation { command, environment }: &mut Invocation,
) -> anyhow::Result<()> {
    if let Some(program) = command.first().and_then(|name| find_program(name, plan)) {
        let is_system = PROGRAMS.iter().any(|folder| program.starts_with(folder));
        let mut prefixes = if is_system { Vec::new() } else { installations(&program) };
        prefixes.retain(|prefix| show_one(plan, work, prefix, &command[0]));
        if has_parent_component(command[0].as_ref()) && (is_system || !prefixes.is_empty()) {
            command[0] = super::text(&program)?.to_owned();
        }
        if let Some((path, prefix)) = environment.get_mut("PATH").zip(prefixes.first()) {
            path.insert_str(0, &format!("{}/bin:", prefix.display()));
        }
    }
    for name in [".venv", "venv", "env"] {
        let Some(folder) = work.writable.first() else { break };
        let Ok(python) = folder.join(name).join("bin/python").canonicalize() else { continue };
        for prefix in installations(&python) {
            // A sandbox may have made the link, so it counts only if it leads to a Python's own library.
            if paths_in(&prefix.join("lib")).any(|it| it.join("os.py").is_file()) {
                show_one(plan, work, &prefix, name);
            }
        }
    }
    Ok(())
}

/// Returns whether the sandbox has it now.
fn show_one(plan: &mut Plan, work: &Work, prefix: &Path, user: &str) -> bool {
    if search::is_sandbox_writable(&plan.writable, prefix) || plan.shows(prefix) {
        return true;
    }
    let Some(volumes) = work.installation(prefix) else { return false };
    print_note(format_args!("showing {} read-only, for {user}", prefix.display()));
    plan.volumes.extend(volumes);
    true
}

/// Where the user's own shell would find the program.
fn find_program(name: &str, plan: &Plan) -> Option<PathBuf> {
    let found = if name.contains('/') {
        Some(PathBuf::from(name)).filter(|it| it.is_absolute())
    } else {
        search::which(name)
    };
    let mut found = found?;
    // pyenv's shims need a home of their own, so ask it for the real one.
    if let Some(pyenv) =
        found.parent().filter(|it| it.ends_with("shims")).map(|it| it.with_file_name("bin/pyenv"))
        && !search::is_sandbox_writable(&plan.writable, &pyenv)
    {
        let real = std::process::Command::new(pyenv)
            .args(["which", name])
            .env("PATH", search::path(&plan.writable).ok()?)
            .stderr(std::process::Stdio::null())
            .output()
            .ok()?;
        found = String::from_utf8(real.stdout).ok()?.trim().into();
    }
    // The sandbox will lack the folders that a `..` leads through.
    if has_parent_component(&found) {
        found = found.parent()?.canonicalize().ok()?.join(found.file_name()?);
    }
    Some(found)
}

fn has_parent_component(path: &Path) -> bool {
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
