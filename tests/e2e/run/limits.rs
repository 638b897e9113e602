//! Greedy programs. Each is bounded, should its limit fail.

use super::*;

fn greedy(runtime: Runtime, flags: &[&str], python: &str) -> (Finished, Value) {
    let setup = Setup::new();
    let mut run = runtime.run(&setup);
    run.args(["--network=none", "--strict", "--report=report.json"]).args(flags);
    let finished = run.args(["--", "/usr/bin/python3", "-uc", python]).run();
    let report = serde_json::from_str::<Value>(&setup.read("report.json")).unwrap();
    (finished, report["limits_hit"].clone())
}

pub(super) fn a_process_storm_is_stopped(runtime: Runtime) {
    let storm = "
import os
started = 0
try:
    while started < 300:
        os.posix_spawn('/usr/bin/sleep', ['sleep', '50'], {})
        started += 1
finally:
    print(started)";
    let (finished, hit) = greedy(runtime, &["--pids=30"], storm);
    assert_contains(&finished.exits(1), &["the limit of 30 processes was hit; --pids"]);
    assert!((25..35).contains(&finished.json().as_u64().unwrap()), "{finished:?}");
    assert_eq!(hit, json!(["pids"]));
}

pub(super) fn a_memory_hog_is_stopped(runtime: Runtime) {
    let hog = "held = [b'x' * 2**24 for _ in range(64)]; print('got it all')";
    let (finished, hit) = greedy(runtime, &["--memory=200MiB"], hog);
    assert_contains(&finished.exits(137), &["the memory limit of 200 MiB was hit; --memory"]);
    assert_eq!((finished.stdout.as_str(), hit), ("", json!(["memory"])));
}

pub(super) fn an_endless_loop_is_stopped(runtime: Runtime) {
    let deaf = "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nsignal.alarm(90)\nwhile True: pass";
    let (finished, hit) = greedy(runtime, &["--timeout=3", "--cpus=0.5"], deaf);
    assert_contains(&finished.exits(124), &["the time limit of 3s was hit; --timeout"]);
    assert_eq!(hit, json!(["timeout"]));
}
