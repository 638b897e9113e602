//! Nothing under deploy/ fails the checklist.

use super::*;

/// `script` runs in deploy/, where `$0` is portcullis.
#[track_caller]
fn assert_sealed(script: &str) {
    let mut shell = command("bash");
    shell.args(["-eo", "pipefail", "-c", script, PORTCULLIS]).env("PATH", path_with_tools());
    let run = shell.current_dir(checkout().join("deploy")).run();
    assert_fails(&run, "");
    assert_contains(&with("pass", &run), &["egress"]);
}

#[test]
fn the_firecracker_config_is_sealed() {
    assert_sealed("$0 checklist --json firecracker/vm-config.json");
}

#[test]
fn the_example_pods_are_sealed_by_the_rendered_chart() {
    for cilium in [false, true] {
        assert_sealed(&format!(
            "cd kubernetes; helm template portcullis chart -n portcullis -f examples/values.yaml --set cilium={cilium} |
             $0 checklist --json - $(grep -l '^kind:' examples/*.yaml)"
        ));
    }
}

#[test]
fn the_compose_file_is_sealed_alone_and_with_each_override() {
    assert_sealed("$0 checklist --json compose/compose.yaml");
    assert_sealed(
        "cd compose; $0 checklist --json compose.yaml $(ls *.yaml | grep -vx compose.yaml)",
    );
}
