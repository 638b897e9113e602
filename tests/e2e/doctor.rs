//! `portcullis doctor`.

use crate::agents::Laptop;
use crate::harness::*;

fn check<'r>(report: &'r Value, name: &str) -> &'r Value {
    report["checks"].as_array().unwrap().iter().find(|it| it["name"] == name).expect(name)
}

#[test]
fn with_every_runtime_and_cgroups_nothing_is_lacking() {
    let state = tempfile::tempdir().unwrap();
    let mut doctor = command(PORTCULLIS);
    doctor.env("PATH", path_with_tools()).env("XDG_STATE_HOME", state.path());
    let report = doctor.args(["doctor", "--json"]).run().json();
    for check in report["checks"].as_array().unwrap() {
        assert_eq!(check["verdict"], "ok", "{check}");
    }
    assert_eq!(check(&report, "limits")["fix"], Value::Null);
    assert!(!state.path().join("portcullis/runs").exists());
}

#[test]
fn an_ordinary_user_is_told_what_run_would_say_and_how_to_get_the_rest() {
    let laptop = Laptop::new();
    let said = laptop.portcullis(&["doctor"]).run().exits(0);
    assert_contains(&said, &["no runsc on the PATH", "fix: install gVisor", "can run sandboxes"]);
    let report = laptop.portcullis(&["doctor", "--json"]).run().json();
    let strict = laptop.portcullis(&["run", "--strict", "--", "true"]).run();
    let limits = check(&report, "limits");
    assert_eq!(limits["verdict"] == "ok", strict.code == Some(0), "{limits} {strict:?}");
    assert_eq!(limits["verdict"] == "ok", limits["fix"].is_null());
}

#[test]
fn with_no_bubblewrap_it_fails_and_names_the_package() {
    let said = command(PORTCULLIS).arg("doctor").env("PATH", "/none").run().exits(1);
    assert_contains(&said, &["there is no bwrap", "install the package bubblewrap", "cannot run"]);
}

#[test]
fn with_no_user_namespaces_it_fails_and_names_the_switch() {
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces; exec "$0" doctor"#;
    let mut unshare = command("unshare");
    unshare.args(["--map-current-user", "--map-user=5", "--keep-caps", "sh", "-ec", script]);
    let said = unshare.arg(PORTCULLIS).env("PATH", "/usr/bin:/bin").run().exits(1);
    assert_contains(&said, &["broken", "user.max_user_namespaces is 0"]);
}
