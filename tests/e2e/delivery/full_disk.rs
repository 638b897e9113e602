//! A state folder on a small tmpfs, in a mount namespace of its own.

use std::fs;
use std::io::ErrorKind;

use super::{UNLIMITED, deny};
use crate::harness::*;

#[test]
fn denials_still_deny_no_token_goes_unrecorded_and_the_gap_is_reported() {
    let soc = Soc::start();
    let setup = Setup::new().policy(BILLING).config(UNLIMITED).alerts_to(&soc);
    fs::create_dir(setup.path("state")).unwrap();
    let mut unshare = command("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    // The shell stays, because the services let nobody look at their files through /proc.
    let script = r#"mount -t tmpfs -o size=1m,mode=700 full "$1"; "$0" --config "$2" serve; exit"#;
    unshare.args(["--mount", "sh", "-ec", script, PORTCULLIS]);
    let process = unshare.arg(setup.path("state")).arg(setup.path("portcullis.toml")).start();
    let root = format!("/proc/{}/root", process.pid().as_raw_nonzero());
    let state = std::path::PathBuf::from(format!("{root}{}", setup.path("state").display()));
    let gate = Gate::adopt(setup, process, "serve");
    let logged =
        |kind: &str| read_audit_log(&state).into_iter().filter(|e| e["type"] == kind).count();
    let readiness = || ["proxy", "mediator"].map(|service| gate.fetch(service, "/readyz").status);
    wait_until("readiness", || readiness() == [200, 200]);

    let filler = state.join("filler");
    assert_eq!(fs::write(&filler, vec![1; 2 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
    // Each log still has the rest of its last page.
    deny(&gate, vec!["attacker.example".to_owned(); 300]);
    let answers: Vec<_> = (0..40).map(|_| gate.ask_for_billing().status).collect();
    assert_eq!(answers.last(), Some(&503));
    assert_eq!(answers.iter().filter(|&&status| status == 200).count(), logged("token.issued"));
    wait_until("readiness to fail", || {
        deny(&gate, ["attacker.example".to_owned()]);
        gate.ask_for_billing();
        readiness() == [503, 503]
    });

    fs::remove_file(filler).unwrap();
    wait_until("readiness", || readiness() == [200, 200]);
    soc.alert(json!({"type": "audit.lost", "severity": "critical"}));
    let raised = gate.metric("proxy", &["portcullis_events_total", "egress.denied"]) as u64;
    let told = || {
        let events = read_audit_log(&state).into_iter();
        let lost = events.filter(|event| event["type"] == "audit.lost");
        lost.map(|event| event["count"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let unwritten = |service| gate.metric(service, &["portcullis_audit_unwritten_total"]) as u64;
    assert_eq!(unwritten("proxy"), raised - logged("egress.denied") as u64);
    let gap = unwritten("proxy") + unwritten("mediator");
    wait_until("the whole gap to be told", || told().iter().sum::<u64>() == gap);
    gate.token();
    gate.portcullis(&["log", "verify"]).arg(&state).run().exits(0);
}
