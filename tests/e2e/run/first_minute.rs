//! `run` with no services running, and for the most part with no config.

use std::os::unix::fs::PermissionsExt;

use super::*;

const KEY: &str = "real-key-4Tq8Zm1xVb72";

/// With no config, and with no way out of the machine.
fn bare(namespace: &Namespace, setup: &Setup) -> Command {
    let mut run = namespace.command(PORTCULLIS);
    run.current_dir(setup.path(""))
        .env("HOME", setup.path("home"))
        .env_remove("XDG_STATE_HOME")
        .arg("run");
    run
}

#[test]
fn a_presets_key_is_injected_and_never_passed_in() {
    let ca = Ca::new();
    let origin = Origin::https("api.openai.com", &ca);
    let parent = Detour::to(origin.port());
    let setup =
        Setup::new().config(&format!("proxy.upstream_ca = {:?}\n{}", ca.file(), parent.config()));
    let script = r#"curl -fsS -H "Authorization: Bearer $OPENAI_API_KEY" https://api.openai.com/v1/models
        cat /proc/*/environ /proc/*/cmdline /run/portcullis/ca.pem; ls -l /proc/self/fd/"#;
    let said = Runtime::Bwrap
        .run(&setup)
        .env("OPENAI_API_KEY", KEY)
        .args(["--preset", "openai"])
        .shell(script)
        .run()
        .exits(0);
    assert_eq!(origin.requests()[0].headers()["authorization"], format!("Bearer {KEY}"));
    assert_contains(&said, &["OPENAI_API_KEY=portcullis-placeholder"]);
    assert!(!said.contains(KEY) && !said.contains("memfd"), "{said}");
}

#[test]
fn what_was_refused_comes_with_its_rule_and_can_be_learned() {
    let namespace = Namespace::new();
    let setup = Setup::new();
    let script = "curl -s https://docs.example:8443/; curl -s https://api.openai.com/; portcullis token demo; exit 0";
    let finished = bare(&namespace, &setup).args(["--preset=anthropic"]).shell(script).run();
    finished.exits(0);
    assert_eq!(finished.stdout, "");
    assert_contains(
        &finished.stderr,
        &[
            "ANTHROPIC_API_KEY is not set",
            "refused api.openai.com:443",
            "refused the credential demo",
            "host = \"docs.example\"\nports = [8443]",
        ],
    );

    bare(&namespace, &setup)
        .args(["--preset=anthropic", "--allow=a.example", "--learn=learned.toml"])
        .shell(script)
        .run()
        .exits(0);
    let explain = |host: &str| {
        setup.portcullis(&["explain", "--policy=learned.toml", &format!("https://{host}/")]).run()
    };
    explain("docs.example:8443").exits(1);
    let reviewed = setup.read("learned.toml").replace("\n# ", "\n").replace("\nThe ", "\n# ");
    setup.write("learned.toml", reviewed);
    for (url, status) in
        [("docs.example:8443", 0), ("api.anthropic.com", 0), ("a.example", 0), ("docs.example", 1)]
    {
        explain(url).exits(status);
    }
}

#[test]
fn a_variable_that_looks_like_a_secret_is_refused() {
    let setup = Setup::new();
    let with = |variable: &str| {
        let mut run = Runtime::Bwrap.run(&setup);
        run.env("OPENAI_API_KEY", KEY)
            .args(["--network=none", "--env", variable])
            .shell("echo $MODE")
            .run()
    };
    let by_its_form = format!("NOTE=ghp_{}", "Ab3d".repeat(9));
    for variable in ["OPENAI_API_KEY", "URL=postgres://app:hunter22@db.test/", &by_its_form] {
        let said = with(variable).exits(2);
        assert_contains(&said, &["looks like a secret", "inject"]);
        assert!(!said.contains(KEY) && !said.contains("hunter22") && !said.contains("Ab3d"));
    }
    assert_eq!(with("MODE=fast").exits(0), "fast\n");
}

#[test]
fn a_flag_that_cannot_be_obeyed_is_named() {
    let setup = Setup::new();
    for (flag, value) in [
        ("--timeout", "0"),
        ("--timeout", "18446744073709551615"),
        ("--forward", "5432:db.test:5432"),
        ("--env", "=value"),
    ] {
        let mut run = Runtime::Bwrap.run(&setup);
        let said = run.args(["--network=none", flag, value]).shell("true").run().exits(2);
        assert_contains(&said, &[&format!("error: {flag} ")]);
    }
}

#[test]
fn without_root_it_is_sealed_too_and_says_which_limits_are_missing() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let program = folder.path().join("portcullis");
    command("cp").arg(PORTCULLIS).arg(&program).run().exits(0);
    let run = |flag: &str| {
        let mut nobody = command("setpriv");
        nobody
            .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .arg(&program)
            .current_dir(&folder);
        let script = "id -u; curl -s http://attacker.example/; cp /usr/bin/true /tmp; cp /usr/bin/true .; /tmp/true || ./true";
        nobody.env("HOME", "/nonexistent").args(["run", "--work=work", flag]).shell(script).run()
    };
    let said = run("--pids=50").exits(126);
    assert_contains(
        &said,
        &["1001\n", "host_not_allowed", "cannot enforce the limits on cpu, memory, pids"],
    );
    assert!(folder.path().join("work/true").exists());
    let refused = run("--strict");
    assert_contains(&refused.exits(2), &["cannot enforce the limits"]);
    assert_eq!(refused.stdout, "");
}
