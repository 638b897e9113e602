//! The summary, `--report` and `--learn`.

use std::os::unix::fs::{FileTypeExt, symlink};

use super::*;

fn report(setup: &Setup) -> Value {
    serde_json::from_str(&setup.read("report.json")).unwrap()
}

#[test]
fn the_summary_has_every_refusal_up_to_its_bound_and_what_was_reached() {
    let origin = Origin::http(HOST);
    let gate = Setup::new().policy(&origin.rule()).serve();
    let script = format!(
        "for way in -s -p; do curl -s $way -d 0123456789 {}; done; curl -s 'http://n[1-1005].test/'",
        origin.url("/")
    );
    let finished = Runtime::Bwrap.run(&gate).arg("--report=report.json").shell(&script).run();
    let logged = || {
        let events = gate.events(json!({"host": HOST}));
        Vec::from_iter(events.iter().filter_map(|event| event["bytes_sent"].as_u64()))
    };
    wait_until("the tunnel and both requests in the log", || logged().len() == 3);
    let sent: u64 = logged().iter().sum();
    let reached = format!("reached {HOST}:{} (2×, sent {sent} B", origin.port());
    assert_contains(&finished.stderr, &[&reached, "n1.test", "and 960 more", "5 further refusals"]);
    let report = report(&gate);
    assert_fields(
        &report,
        json!({"more_refused": 5, "bytes_sent": sent, "complete": true, "mode": "enforce"}),
    );
    assert_eq!(report["refused_hosts"].as_array().unwrap().len(), 1000);
    assert_fields(&report["allowed_hosts"][0], json!({"host": HOST, "count": 2, "unlisted": null}));
    assert_eq!(report["id"], report["session"]);
}

#[test]
fn a_quarantine_in_the_last_moment_is_told_and_alerted() {
    let soc = Soc::start();
    let setup = Setup::new().alerts_to(&soc).policy("quarantine.after_denials = 1");
    let said = Runtime::Bwrap.run(&setup).shell("exec curl -s http://last.test/").run().exits(0);
    assert_contains(&said, &["refused last.test", "was in quarantine"]);
    soc.alert(json!({"type": "session.quarantined"}));
}

#[test]
fn report_mode_is_said_everywhere_and_its_hosts_are_proposed() {
    let origin = Origin::http(HOST);
    let setup = Setup::new().config(&format!("proxy.internal.{HOST:?} = ['127.0.0.0/8']"));
    let gate = setup.policy("mode = 'report'").serve();
    gate.process.said("the default policy has mode = \"report\"");
    assert_contains(&gate.portcullis(&["prompt"]).run().stdout, &["report mode"]);
    let mut run = Runtime::Bwrap.run(&gate);
    run.args(["--report=report.json", "--learn=learned.toml"]);
    let said = run.shell(&format!("echo began >&2; curl -fs {}", origin.url("/"))).run().stderr;
    let (before, after) = said.split_once("began").unwrap();
    assert_contains(before, &["mode = \"report\""]);
    assert_contains(after, &[HOST, "only report mode"]);
    assert_eq!(report(&gate)["mode"], "report");
    assert_eq!(report(&gate)["allowed_hosts"][0]["unlisted"], "host_not_allowed");
    assert_contains(&gate.read("learned.toml"), &["# host = \"allowed.test\""]);
    gate.portcullis(&["explain", "--policy=learned.toml", &origin.url("/")]).run().exits(1);
}

#[test]
fn only_an_earlier_report_is_ever_replaced() {
    let setup = Setup::new();
    let run = |flag: &str| {
        Runtime::Bwrap
            .run(&setup)
            .args(["--network=none", "--work=work", flag])
            .shell("echo ran")
            .run()
    };
    setup.write("precious", "kept");
    fs::create_dir_all(setup.path("work")).unwrap();
    fs::create_dir(setup.path("elsewhere")).unwrap();
    symlink("precious", setup.path("link")).unwrap();
    symlink("absent", setup.path("dangling")).unwrap();
    symlink("../elsewhere", setup.path("work/out")).unwrap();
    for name in ["precious", "link", "dangling", "work/out/new", "work"] {
        for flag in ["--learn", "--report"] {
            let refused = run(&format!("{flag}={name}"));
            assert_contains(&refused.exits(2), &["cannot write", name]);
            assert_eq!(refused.stdout, "");
        }
    }
    assert_eq!(setup.read("link"), "kept");
    assert!(!setup.path("absent").exists() && !setup.path("elsewhere/new").exists());

    let ids = [(); 2].map(|()| {
        run("--report=report.json").exits(0);
        report(&setup)["id"].take()
    });
    assert_ne!(ids[0], ids[1]);
    run("--learn=report.json").exits(2);
}

#[test]
fn a_stream_gets_the_last_report_and_stays_what_it_is() {
    let setup = Setup::new();
    let run = |flag: &str| {
        Runtime::Bwrap.run(&setup).args(["--network=none", flag]).shell("exit 3").run()
    };
    symlink("/proc/self/fd/1", setup.path("stdout")).unwrap();
    assert_eq!(run("--report=stdout").json()["exit_status"], 3);
    assert!(setup.path("stdout").is_symlink());

    command("mknod").arg(setup.path("null")).args(["c", "1", "3"]).run().exits(0);
    run("--report=null").exits(3);
    assert!(setup.path("null").metadata().unwrap().file_type().is_char_device());

    command("mkfifo").arg(setup.path("fifo")).run().exits(0);
    assert_contains(&run("--report=fifo").exits(2), &["nothing reads"]);
    let mut reader = command("cat").arg(setup.path("fifo")).start();
    run("--report=fifo").exits(3);
    assert_eq!(reader.wait().json()["exit_status"], 3);
}
