//! `deploy/profiles`, loaded into a kernel that enforces them.

use super::*;

#[test]
fn the_agents_profile_allows_ordinary_work_and_refuses_the_rest() {
    let machine = Machine::take();
    machine.as_root("apparmor_parser --replace --skip-cache /opt/deploy/profiles/apparmor");
    let confined =
        |script: &str| format!("aa-exec --profile=portcullis-agent -- sh -ec '{script}'");

    let work = r#"cat /proc/self/attr/current
        cd $(mktemp -d); mkdir folder; echo text > file; mv file folder; ln folder/file link
        flock folder/file true; flock --shared 3 3</etc/passwd
        sleep 600 & kill $!
        python3 -Sc "import socket; socket.if_nameindex()"
        bash -c "head -n 1 < /dev/tcp/127.0.0.1/22""#;
    assert_contains(&machine.as_root(&confined(work)), &["portcullis-agent (enforce)", "SSH-2.0"]);

    // Root may do each of these, so only the profile can be what refuses it.
    for forbidden in [
        "echo text > /var/tmp/written",
        "cp /usr/bin/true /tmp/program; /tmp/program",
        "chown alice $(mktemp)",
        "unshare --mount true",
        "head -c 1 /proc/kallsyms",
        "python3 -Sc \"import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)\"",
        "kill -0 1",
    ] {
        machine.as_root(&format!("sh -ec '{forbidden}'"));
        let refused = machine.login("root", &confined(forbidden));
        let is_refusal =
            ["Permission denied", "not permitted"].iter().any(|it| refused.stderr.contains(it));
        assert!(is_refusal && refused.code != Some(0), "{forbidden}: {refused:?}");
    }
}

/// What a sandbox has to be like, however it was built.
const SEALED: &str = "id -u; echo made > file; mkdir folder; mv file folder
    cp /usr/bin/true .; cp /usr/bin/true /tmp; ./true || /tmp/true || touch /usr/file || unshare -U true || echo sealed";

/// Runs `program run` as alice under a restriction like Ubuntu's.
fn restricted(machine: &Machine, program: &str) -> Finished {
    machine.as_root(
        "apparmor_parser --replace --skip-cache /opt/tests/e2e/machine/restricted.apparmor",
    );
    let run = format!("{program} run --network=none --strict --work=. -- sh -c '{SEALED}'");
    machine.login(
        "alice",
        &format!("cd $(mktemp -d); aa-exec --profile=restricted -- env {run}; cat folder/file"),
    )
}

#[test]
fn where_only_bubblewrap_may_make_a_user_namespace_the_sandbox_is_sealed_too() {
    let machine = Machine::take();
    let profile = "abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }";
    machine.as_root(&format!("echo '{profile}' | apparmor_parser --replace"));
    let finished = restricted(&machine, "portcullis");
    machine.as_root(&format!("echo '{profile}' | apparmor_parser --remove"));
    assert_eq!(finished.stdout, "1001\nsealed\nmade\n", "{finished:?}");
}

#[test]
fn where_nothing_may_the_errors_own_commands_install_our_profile() {
    let machine = Machine::take();
    let shipped = std::fs::read_to_string(checkout().join("deploy/profiles/apparmor-run")).unwrap();
    let said = restricted(&machine, "portcullis").exits(2);
    assert_contains(&said, &["AppArmor restricts", "deploy/profiles/apparmor-run", &shipped]);

    // The profile has to follow the program, wherever that is.
    let said = restricted(&machine, "/opt/portcullis").exits(2);
    let commands = &said[said.find("sudo ").unwrap()..];
    machine.as_root(&format!("sudo() {{ \"$@\"; }}\n{commands}"));
    let finished = restricted(&machine, "/opt/portcullis");
    machine.as_root("apparmor_parser --remove /etc/apparmor.d/portcullis");
    assert_eq!(finished.stdout, "1001\nsealed\nmade\n", "{finished:?}");
}
