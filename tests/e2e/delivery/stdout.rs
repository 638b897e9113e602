//! The log on standard output.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};

use super::{UNLIMITED, deny};
use crate::harness::*;

#[test]
fn both_services_print_every_record_by_the_time_they_stop() {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().policy(&(origin.rule() + BILLING));
    let mut gate = setup.config("audit.stdout = true").serve();
    gate.get("https://attacker.example/").is(403);
    gate.token();
    gate.get(&origin.url("/")).is(200);
    gate.process.signal(Signal::TERM);

    let printed = gate.process.wait().stdout;
    let printed = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ids = |events: Vec<Value>| events.iter().map(|e| e["id"].to_string()).collect();
    let logged: BTreeSet<String> = ids(gate.events(json!({})));
    assert!(logged.len() >= 5);
    assert_eq!(logged, ids(printed));
}

#[test]
fn a_stalled_reader_holds_up_no_request_and_misses_nothing() {
    let setup = Setup::new().config(UNLIMITED).config("audit.stdout = true");
    let fifo = setup.path("stdout");
    command("mkfifo").arg(&fifo).run().exits(0);
    let reader = File::options().read(true).write(true).open(&fifo).unwrap();
    let mut shell = command("sh");
    shell.args(["-c", r#"exec "$0" --config "$1" proxy > "$2""#, PORTCULLIS]);
    let process = shell.arg(setup.path("portcullis.toml")).arg(&fifo).start();
    let mut gate = Gate::adopt(setup, process, "proxy");

    // Ten times what a pipe holds.
    let hosts = || (0..2000).map(|n| format!("h{n}.example"));
    deny(&gate, hosts());
    let lines = BufReader::new(&reader).lines().map(Result::unwrap);
    let events = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
    let printed = events.filter_map(|event| event["host"].as_str().map(str::to_owned));
    assert!(printed.take(2000).eq(hosts()));

    deny(&gate, hosts());
    gate.stop();
}

#[test]
fn a_reload_turns_it_on_and_off() {
    let mut gate = Setup::new().config("audit.stdout = false").proxy();
    let set_stdout = |from: &str, to: &str| {
        let loads = || gate.events(json!({"type": "policy.loaded"})).len();
        let before = loads();
        gate.write("portcullis.toml", gate.read("portcullis.toml").replace(from, to));
        wait_until("the reload", || loads() > before);
    };
    gate.get("http://before.test/").is(403);
    set_stdout("stdout = false", "stdout = true");
    gate.get("http://during.test/").is(403);
    wait_until("the line", || gate.process.stdout().contains("during.test"));
    set_stdout("stdout = true", "stdout = false");
    gate.get("http://after.test/").is(403);
    gate.process.signal(Signal::TERM);

    let printed = gate.process.wait().stdout;
    assert!(!printed.contains("before.test") && !printed.contains("after.test"), "{printed}");
}
