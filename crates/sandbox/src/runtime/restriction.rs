//! Why a system refuses bubblewrap a user namespace, and how to allow it.

use std::fs;
use std::path::Path;

use tokio::process::Command;

/// The same as `deploy/profiles/apparmor-run`, which a user of `cargo install` does not have.
const PROFILE: &str = r#"# Lets `portcullis run` make user namespaces where AppArmor restricts them. It confines nothing.
abi <abi/4.0>,

profile portcullis "/usr/local/bin/portcullis" flags=(unconfined) {
  userns,
}
"#;
const USUAL_PATH: &str = "/usr/local/bin/portcullis";
const PROFILE_FILE: &str = "/etc/apparmor.d/portcullis";
const SYSCTLS: [&str; 2] = ["kernel.unprivileged_userns_clone", "user.max_user_namespaces"];
const CONTAINER_PROFILES: [&str; 3] = ["docker-default", "containers-default", "cri-containerd"];

/// For a sandbox that did not start. `None` if bubblewrap can make its namespaces after all.
pub(super) async fn explain(bwrap: &Path) -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let mut trial = Command::new(bwrap);
    trial.args(["--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--"]);
    trial.arg(bwrap).arg("--version").env_clear().current_dir("/");
    if trial.stdin(std::process::Stdio::null()).output().await.ok()?.status.success() {
        return None;
    }
    if let Some(switch) = SYSCTLS.into_iter().find(|it| sysctl(it).as_deref() == Some("0")) {
        return Some(format!("user namespaces are turned off, since the sysctl {switch} is 0"));
    }
    if apparmor_restricts() {
        return Some(install_profile(&program));
    }
    Some("bubblewrap may not make its namespaces here. A container, or a unit with RestrictNamespaces=, forbids them".into())
}

/// Ubuntu has a switch for programs with no profile. Elsewhere it takes a profile.
fn apparmor_restricts() -> bool {
    let label = fs::read_to_string("/proc/self/attr/apparmor/current").unwrap_or_default();
    if CONTAINER_PROFILES.iter().any(|it| label.starts_with(it)) {
        return false;
    }
    label.contains("(enforce)")
        || sysctl("kernel.apparmor_restrict_unprivileged_userns").as_deref() == Some("1")
}

fn install_profile(program: &Path) -> String {
    let cause = "AppArmor restricts user namespaces here";
    // Any other character could mean something to AppArmor, or end the shell's quotation.
    let is_plain = |it: char| it.is_alphanumeric() || "/._-+ ".contains(it);
    let Some(path) = program.to_str().filter(|path| path.chars().all(is_plain)) else {
        return format!("{cause}, and no profile can name {program:?}; move it to {USUAL_PATH}");
    };
    let profile = PROFILE.replace(USUAL_PATH, path);
    format!(
        "{cause}. These commands install the profile deploy/profiles/apparmor-run, which allows them to this program:\n\n\
         sudo tee {PROFILE_FILE} >/dev/null <<'END'\n{profile}END\n\
         sudo apparmor_parser --replace {PROFILE_FILE}"
    )
}

pub(super) fn sysctl(name: &str) -> Option<String> {
    let value = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok()?;
    Some(value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_add_to_the_profile_or_to_the_commands() {
        for path in ["/home/a/**", "/tmp/x\nEND\nreboot", "/tmp/\" {} profile x \"/bin/sh"] {
            assert!(!install_profile(path.as_ref()).contains("sudo"), "{path}");
        }
        assert!(
            install_profile("/home/zoë/my tools/pc".as_ref()).contains("\"/home/zoë/my tools/pc\"")
        );
    }
}
