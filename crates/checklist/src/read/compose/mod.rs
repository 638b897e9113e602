//! Compose services.

mod mounts;
mod networks;
mod project;
mod variables;

use std::path::Path;

use super::{NO_CONFIG, alerts_in_file, engine, optional_file, relative_to};
use crate::description::{Description, Fact, Profile, Role};
use crate::node::Node;
use mounts::mounts;
use networks::egress;

pub(super) fn describe(files: Vec<Node>) -> anyhow::Result<Vec<Description>> {
    let project = project::merge_files(files)?;
    let services = project.entries("services");
    let mut all = Vec::from_iter(services.iter().map(|(name, it)| service(name, it, &project)));
    let gates =
        Vec::from_iter(all.iter().filter(|it| it.role() == Role::Gate).map(|it| it.name.clone()));
    let alerts = all.iter().filter(|it| it.role() == Role::Gate).find_map(alerts);
    for (it, (_, node)) in all.iter_mut().zip(&services) {
        it.egress = egress(node, &project, &gates);
        it.alerts = alerts.clone().unwrap_or_else(|| it.at.unknown(NO_CONFIG));
    }
    Ok(all)
}

fn service(name: &str, node: &Node, project: &Node) -> Description {
    let grants = [
        "privileged",
        "devices",
        "device_cgroup_rules",
        "gpus",
        "deploy.resources.reservations.devices",
    ];
    let mut sandbox = Description {
        name: name.into(),
        workload: name.into(),
        at: node.at.clone(),
        image: node.text("image").into(),
        command: node.words(["entrypoint", "command"]),
        labels: node.settings("labels"),
        environment: node.settings("environment"),
        runtime: node.fact(&["runtime"]),
        user: node.fact(&["user"]),
        capabilities: engine::capabilities(&node.at, node.list("cap_add"), node.list("cap_drop")),
        read_only_root: node.flag("read_only"),
        mounts: mounts(node, project),
        shared: engine::shared(
            node,
            &["network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup"],
            &grants,
        ),
        memory_limit: node.limit(&["mem_limit", "deploy.resources.limits.memory"]),
        cpu_limit: node.limit(&["cpus", "cpu_quota", "deploy.resources.limits.cpus"]),
        process_limit: node.limit(&["pids_limit", "deploy.resources.limits.pids"]),
        restarts: node
            .fact(&["restart", "deploy.restart_policy.condition"])
            .map(|it| !["", "no", "none", "false"].contains(&&*it)),
        ..Description::default()
    };
    sandbox.deadline = engine::deadline(&sandbox);
    engine::security_options(node.list("security_opt"), &mut sandbox);
    read_seccomp_profile(&mut sandbox.seccomp);
    engine::apply_privileged(&node.flag("privileged"), &mut sandbox);
    for hook in node.list("post_start").iter().chain(node.list("pre_stop")) {
        sandbox.shared.extend(engine::shared(hook, &[], &["privileged"]));
    }
    for secret in node.list("secrets") {
        sandbox.secrets.push(
            secret
                .at
                .known(format!("the secret {}", secret.get("source").unwrap_or(secret).own_text())),
        );
    }
    for file in node.list("env_file") {
        match variables::env_file(&file.at, file.get("path").unwrap_or(file).own_text()) {
            Ok(settings) => sandbox.environment.extend(settings),
            Err(error) => sandbox.secrets.push(file.at.unknown(error.to_string())),
        }
    }
    sandbox
}

/// A named profile that allows by default confines nothing.
fn read_seccomp_profile(seccomp: &mut Fact<Profile>) {
    let Ok(Profile::Named(path)) = &seccomp.value else { return };
    match optional_file(&relative_to(&seccomp.at, path)) {
        Ok(Some(rules)) if matches!(engine::profile(&rules), Profile::Unconfined) => {
            seccomp.value = Ok(Profile::Unconfined);
        }
        Ok(_) => {}
        Err(error) => seccomp.value = Err(error.to_string()),
    }
}

/// Follows the gate's config path through its mounts to the host.
fn alerts(gate: &Description) -> Option<Fact<bool>> {
    let named = gate
        .command
        .iter()
        .chain(gate.environment.iter().filter(|it| it.name == "PORTCULLIS_CONFIG"));
    let config = named
        .filter_map(|it| it.value.as_deref()?.rsplit('=').next())
        .find(|it| it.ends_with(".toml"))?;
    gate.mounts.iter().filter_map(|it| it.value.as_ref().ok()).find_map(|mount| {
        let path = Path::new(mount.host_path.as_ref()?)
            .join(Path::new(config).strip_prefix(&mount.target).ok()?);
        let here = std::env::current_dir().ok()?;
        alerts_in_file(&std::path::PathBuf::from_iter(path.strip_prefix(here).unwrap_or(&path)))
            .ok()
    })
}
