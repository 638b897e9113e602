//! Stored state through a full disk, damaged files and crashes.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::harness::*;

fn with_upload_limit(origin: &Origin) -> Setup {
    Setup::new()
        .policy(&(origin.rule() + "upload_limit = '3 KiB'\n"))
        .config("proxy.internal = { '*.test' = ['127.0.0.0/8'] }")
}

/// Fits the limit once.
fn upload(origin: &Origin) -> String {
    origin.url(&format!("/{}", "x".repeat(2000)))
}

#[track_caller]
fn get_from(gate: &Gate, caller: u8, origin: &Origin, status: u16) -> String {
    dial_from(gate, caller).say(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/"))).answer(status)
}

/// Puts `state/mediator` and `state/proxy` on one small tmpfs, which outlasts the gate. Gives the
/// process that holds the mount, and the path to it.
fn small_disk(setup: &Setup) -> (Process, PathBuf) {
    let mut unshare = command("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    let script = r#"mkdir -p "$0/disk" "$0/state/mediator" "$0/state/proxy"; cd "$0"
        mount -t tmpfs -o size=2m,mode=700 small disk
        for it in mediator proxy; do mkdir -m 700 disk/$it; mount --bind disk/$it state/$it; done
        echo mounted >&2; exec sleep 600"#;
    let holder = unshare.args(["--mount", "sh", "-ec", script]).arg(setup.path("")).start();
    holder.said("mounted");
    let pid = holder.pid().as_raw_nonzero();
    let disk = format!("/proc/{pid}/root{}", setup.path("disk").display());
    (holder, disk.into())
}

fn serve_beside(holder: &Process, setup: &Setup) -> Process {
    let mut nsenter = command("nsenter");
    if !rustix::process::geteuid().is_root() {
        nsenter.args(["--user", "--preserve-credentials"]);
    }
    nsenter.args(["--mount", "--target", &holder.pid().as_raw_nonzero().to_string(), PORTCULLIS]);
    nsenter.arg("--config").arg(setup.path("portcullis.toml")).arg("serve").start()
}

#[test]
fn a_restart_on_a_full_disk_lifts_no_quarantine_and_renews_no_count() {
    let origin = Origin::http("up.test");
    let setup = with_upload_limit(&origin);
    let (holder, disk) = small_disk(&setup);
    let process = serve_beside(&holder, &setup);
    let mut gate = Gate::adopt(setup, process, "serve");
    let [caught, ended, uploader, honest] = [(); 4].map(|()| gate.session(json!({})));
    // Takes each block that comes free, too.
    let mut fillers = 0;
    let mut fill = || {
        fillers += 1;
        let filled = fs::write(disk.join(format!("filler{fillers}")), vec![1; 4 << 20]);
        assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    };

    fill();
    gate.admin("POST", &caught.route("/quarantine"), Value::Null).is(200);
    uploader.gets(&upload(&origin), 200);
    let counts = disk.join(format!("proxy/uploads/{}.json", uploader.field("id")));
    wait_until("the count to be stored", || counts.exists());
    gate.admin("DELETE", &ended.route(""), Value::Null).is(200);
    fill();
    let quarantine = |caller| {
        gate.admin("POST", &format!("/v1/callers/127.0.0.{caller}/quarantine"), Value::Null).status
    };
    // More than there are spares for.
    let statuses: Vec<_> = (10..20).map(quarantine).collect();
    assert_eq!([statuses[0], statuses[9]], [200, 503]);

    gate.process.kill();
    gate.process = serve_beside(&holder, &gate);
    gate.process.said("proxy ready");
    assert_contains(&caught.gets(&origin.url("/"), 403), &["quarantined"]);
    gate.admin("GET", &ended.route(""), Value::Null).is(404);
    assert_contains(&uploader.gets(&upload(&origin), 403), &["upload_limit"]);
    for caller in 10..20 {
        assert_contains(&get_from(&gate, caller, &origin, 403), &["quarantined"]);
    }
    honest.gets(&origin.url("/"), 200);
}

#[test]
fn a_damaged_file_costs_what_it_held_and_fails_closed() {
    let origin = Origin::http("up.test");
    let mut gate = with_upload_limit(&origin).serve();
    gate.session(json!({"id": "lost", "address": "127.0.0.7"}));
    let [uploader, held, copied] =
        ["uploader", "held", "copied"].map(|id| gate.session(json!({"id": id})));
    gate.stop();
    let damage = [
        ("mediator/sessions/lost.json", ""),
        ("mediator/callers/127.0.0.8.json", r#"{"version":1,"rec"#),
        ("proxy/uploads/uploader.json", "\0\0\0"),
        ("proxy/quarantines/held.json", ""),
        ("proxy/sessions/copied.json", ""),
        ("proxy/ca/ca.json", ""),
    ];
    for (file, text) in damage {
        fs::write(gate.path("state").join(file), text).unwrap();
    }
    gate.restart();
    for (file, _) in damage {
        gate.process.said(&format!("{file} is damaged: "));
    }

    gate.event(json!({"type": "session.ended", "session": "lost"}));
    gate.admin("POST", "/v1/sessions", json!({"id": "lost"})).is(409);
    wait_until("the mediator's word", || {
        gate.admin("POST", &copied.route("/extend"), json!({"ttl": 300})).status == 200
    });
    copied.gets(&origin.url("/"), 200);
    get_from(&gate, 7, &origin, 403);
    assert_contains(&get_from(&gate, 8, &origin, 403), &["quarantined"]);
    gate.admin("POST", "/v1/callers/127.0.0.8/release", Value::Null).is(200);
    get_from(&gate, 8, &origin, 200);
    assert_contains(&uploader.gets(&origin.url("/"), 503), &["damaged"]);
    assert_contains(&held.gets(&origin.url("/"), 403), &["quarantined"]);

    assert_eq!(gate.fetch("proxy", "/readyz").status, 503);
    fs::remove_file(gate.path("state/proxy/ca/ca.json")).unwrap();
    gate.fetch("proxy", "/readyz").is(200);
}

#[test]
fn an_end_that_a_crash_kept_from_the_log_is_logged_at_the_next_start() {
    let mut gate = Setup::new().serve();
    let session = gate.session(json!({"id": "a"}));
    gate.stop();
    let state = gate.path("state/mediator");
    fs::rename(state.join("sessions/a.json"), state.join("ending/a.json")).unwrap();
    gate.restart();
    gate.event(json!({"type": "session.ended", "session": "a"}));
    gate.admin("GET", &session.route(""), Value::Null).is(404);
    gate.admin("POST", "/v1/sessions", json!({"id": "a"})).is(409);
}
