//! A state folder on a small tmpfs, in a mount namespace of its own.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::process::{Signal, kill_process};

use super::{UNLIMITED, count_by_host, deny};
use crate::harness::*;

/// A gate that starts again whenever it stops, and the way to its state folder.
fn serve_on_a_small_disk(setup: Setup) -> (Gate, PathBuf) {
    fs::create_dir(setup.path("state")).unwrap();
    let mut unshare = command("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    // The shell stays, because the services let nobody look at their files through /proc.
    let script = r#"mount -t tmpfs -o size=4m,mode=700 full "$1"
        while :; do "$0" --config "$2" serve; done"#;
    unshare.args(["--mount", "sh", "-ec", script, PORTCULLIS]);
    let process = unshare.arg(setup.path("state")).arg(setup.path("portcullis.toml")).start();
    let root = format!("/proc/{}/root", process.pid().as_raw_nonzero());
    let state = PathBuf::from(format!("{root}{}", setup.path("state").display()));
    (Gate::adopt(setup, process, "serve"), state)
}

#[test]
fn the_soc_is_still_alerted_and_nothing_is_let_out_unrecorded() {
    let soc = Soc::start();
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().policy(&(origin.rule() + BILLING)).config(UNLIMITED).alerts_to(&soc);
    let (gate, state) = serve_on_a_small_disk(setup);
    let logged =
        |kind: &str| read_audit_log(&state).into_iter().filter(|e| e["type"] == kind).count();
    let readiness = || ["proxy", "mediator"].map(|service| gate.fetch(service, "/readyz").status);
    wait_until("readiness", || readiness() == [200, 200]);
    let filler = state.join("filler");
    assert_eq!(fs::write(&filler, vec![1; 8 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);

    // Each service goes on until half of its reserve is used.
    let mut client = gate.dial();
    let request = format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/"));
    (0..100).for_each(|_| _ = client.say(&request).answer(200));
    let tokens = (0..2000).take_while(|_| gate.ask_for_billing().status == 200).count();
    gate.ask_for_billing().is(503);
    assert_eq!(logged("token.issued"), tokens);

    // More than the reserve holds.
    deny(&gate, vec!["attacker.example".to_owned(); 2000]);
    deny(&gate, ["last.example".to_owned()]);
    assert_contains(&gate.get(&origin.url("/")).is(503).body, &["audit log"]);
    assert_eq!(readiness(), [503, 503]);
    soc.alert(json!({"type": "audit.blocked", "severity": "critical"}));
    wait_until("every alert", || count_by_host(soc.alerts()).values().sum::<u64>() == 2001);
    assert!(logged("egress.denied") < 2001);
    wait_until("the traffic", || logged("egress.allowed") == 100);
    assert_eq!(origin.requests().len(), 100);

    fs::remove_file(filler).unwrap();
    wait_until("readiness", || readiness() == [200, 200]);
    assert_eq!([logged("egress.denied"), logged("audit.lost")], [2001, 0]);
    gate.token();
    gate.get(&origin.url("/")).is(200);
    gate.portcullis(&["log", "verify"]).arg(&state).run().exits(0);
}

#[test]
fn the_gate_starts_on_a_full_disk_and_alerts() {
    let soc = Soc::start();
    let port = Port::reserve();
    let listen = format!("proxy.listen = ['127.0.0.1:{}']", port.number());
    let (gate, state) = serve_on_a_small_disk(Setup::new().config(&listen).alerts_to(&soc));
    fs::write(state.join("filler"), vec![1; 8 << 20]).unwrap_err();
    deny(&gate, vec!["before.example".to_owned(); 500]);
    soc.alert(json!({"type": "audit.blocked"}));

    let serve = gate.process.children();
    kill_process(serve[0], Signal::TERM).unwrap();
    Process::wait_for_the_end_of(&serve);
    wait_until("a start", || std::net::TcpStream::connect(gate.proxy_address()).is_ok());
    deny(&gate, ["after.example".to_owned()]);
    soc.alert(json!({"host": "after.example"}));
}
