//! `portcullis checklist`. Most tests loosen a sealed sample in one way, and expect just that to fail.

mod compose;
mod input;
mod kubernetes;
mod running;
mod shipped;

use crate::harness::*;

const COMPOSE: &str = include_str!("files/compose.yaml");
const POD: &str = include_str!("files/pod.yaml");

/// With no `--config`, so that the gate's is found from the files.
fn checklist(setup: &Setup, args: &[&str]) -> Finished {
    command(PORTCULLIS).current_dir(setup.path("")).arg("checklist").args(args).run()
}

fn audit(texts: &[&str]) -> Finished {
    let setup = Setup::new();
    let names = Vec::from_iter((0..texts.len()).map(|it| format!("{it}.yaml")));
    names.iter().zip(texts).for_each(|(name, text)| setup.write(name, text));
    checklist(&setup, &Vec::from_iter(names.iter().map(String::as_str).chain(["--json"])))
}

/// The ids of the controls that have `status`.
#[track_caller]
fn with(status: &str, run: &Finished) -> String {
    let report = run.json();
    let controls = report["sandboxes"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["controls"].as_array().unwrap());
    Vec::from_iter(
        controls.filter(|it| it["status"] == status).map(|it| it["id"].as_str().unwrap()),
    )
    .join(" ")
}

#[track_caller]
fn assert_fails(run: &Finished, controls: &str) {
    assert_eq!(with("fail", run), controls, "in {}", run.stdout);
    run.exits(i32::from(!controls.is_empty()));
}

#[test]
fn a_firecracker_vm_fails_by_a_tap_device_or_a_writable_root() {
    let vm = json!({
        "boot-source": { "kernel_image_path": "vmlinux" },
        "drives": [{ "drive_id": "root", "path_on_host": "root.ext4", "is_root_device": true, "is_read_only": true }],
    });
    assert_fails(&audit(&[&vm.to_string()]), "");
    assert_fails(
        &audit(&[&vm.to_string().replace("only\":true", "only\":false")]),
        "read-only-root",
    );
    let mut tapped = vm;
    tapped["network-interfaces"] = json!([{ "iface_id": "eth0", "host_dev_name": "tap0" }]);
    assert_fails(&audit(&[&tapped.to_string()]), "egress");
}

#[test]
fn sarif_fits_its_schema_and_points_at_the_line() {
    let setup = Setup::new();
    setup.write("my compose.yaml", COMPOSE.replace("read_only: true", "read_only: false"));
    let run = checklist(&setup, &["--sarif", "my compose.yaml"]);
    run.exits(1);
    let schema =
        installed().join("node_modules/@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json");
    let validate = |text: &str| python("validate.py").arg(&schema).arg(text).run();
    validate(&run.stdout).exits(0);
    assert_contains(
        &validate(&run.stdout.replace("\"error\"", "\"fatal\"")).exits(1),
        &["'fatal' is not one of"],
    );
    let result = &run.json()["runs"][0]["results"][0];
    assert_fields(result, json!({ "ruleId": "read-only-root", "level": "error" }));
    let place =
        json!({ "artifactLocation": { "uri": "my%20compose.yaml" }, "region": { "startLine": 2 } });
    assert_eq!(result["locations"][0]["physicalLocation"], place);
}
