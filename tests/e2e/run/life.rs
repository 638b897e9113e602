//! From a sandbox's start to its end.

use std::io::{Read, Write};
use std::process::Stdio;

use super::*;

pub(super) fn status_stdio_and_signals_pass_through(runtime: Runtime) {
    let setup = Setup::new();
    let offline = || {
        let mut run = runtime.run(&setup);
        run.arg("--network=none");
        run
    };
    let mut cat = offline();
    cat.shell("cat; echo aside >&2; exit 42")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut cat = cat.spawn().unwrap();
    cat.stdin.take().unwrap().write_all(b"\0\xff\r\n").unwrap();
    let output = cat.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(42), &b"\0\xff\r\n"[..]),
        "{output:?}"
    );
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["aside\n"]);

    let (mut shared, writer) = std::io::pipe().unwrap();
    let mut python = offline();
    python.args([
        "--",
        "/usr/bin/python3",
        "-c",
        "import os; print(os.get_blocking(1), os.get_blocking(2))",
    ]);
    python
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .status()
        .unwrap();
    drop(python);
    assert_contains(&std::io::read_to_string(&mut shared).unwrap(), &["True True"]);

    assert_contains(
        &offline().args(["--", "no-such-program"]).run().exits(127),
        &["no-such-program"],
    );
    // One that is caught, and one that is ignored until patience runs out.
    for (signal, status) in [(Signal::TERM, 5), (Signal::INT, 130)] {
        let mut sandbox = offline()
            .shell("trap 'exit 5' TERM; trap '' INT; echo ready >&2; sleep 90 & wait")
            .start();
        sandbox.said("ready");
        sandbox.signal(signal);
        sandbox.wait().exits(status);
    }
}

pub(super) fn files_are_read_and_written_from_where_the_shell_left_off(runtime: Runtime) {
    let setup = Setup::new();
    setup.write("input", "skipped\nread\n");
    let mut input = fs::File::open(setup.path("input")).unwrap();
    input.read_exact(&mut [0; "skipped\n".len()]).unwrap();
    let mut log = fs::File::create(setup.path("log")).unwrap();
    writeln!(log, "before").unwrap();
    let mut run = runtime.run(&setup);
    run.arg("--network=none").shell("cat; echo aside >&2; echo more").stdin(input);
    run.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    assert!(run.status().unwrap().success());
    writeln!(log, "after").unwrap();

    let written = setup.read("log");
    assert!(written.starts_with("before\n") && written.ends_with("\nafter\n"), "{written}");
    assert_contains(&written, &["\nread\n", "\naside\n", "\nmore\n"]);
    assert!(!written.contains("skipped"), "{written}");
    let appends = rustix::fs::fcntl_getfl(&log).unwrap().contains(rustix::fs::OFlags::APPEND);
    assert!(!appends);
}

#[test]
fn a_run_that_ends_does_not_make_another_overwrite_the_file_that_they_share() {
    let setup = Setup::new();
    let mut log = fs::File::create(setup.path("log")).unwrap();
    writeln!(log, "before").unwrap();
    let runs = [(Runtime::Bwrap, "one"), (Runtime::Gvisor, "two"), (Runtime::Gvisor, "three")].map(
        |(runtime, name)| {
            let mut run = runtime.run(&setup);
            run.arg("--network=none").shell(&format!("echo {name} began; cat; echo {name} ended"));
            let run = run.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).spawn().unwrap();
            wait_until("the run to begin", || setup.read("log").contains(name));
            run
        },
    );
    for mut run in runs {
        assert!(run.wait().unwrap().success());
        writeln!(log, "shell").unwrap();
    }
    let began = "before\none began\ntwo began\nthree began\n";
    let ended = "one ended\nshell\ntwo ended\nshell\nthree ended\nshell\n";
    assert_eq!(setup.read("log"), [began, ended].concat());
}

pub(super) fn a_terminal_passes_through(runtime: Runtime) {
    let setup = Setup::new();
    let said = driven_by("terminal.py", runtime.run(&setup).arg("--network=none")).run().exits(0);
    assert_contains(&said, &["status 9 echo True"]);
}

pub(super) fn nothing_outlives_a_launcher_that_is_killed(runtime: Runtime) {
    let gate = Setup::new().serve();
    let script = "setsid sleep 90 & echo ready >&2; sleep 90";
    let sandbox = runtime.run(&gate).args(["--id", "orphan"]).shell(script).start();
    sandbox.said("ready");
    let session = gate.admin("GET", "/v1/sessions/orphan", Value::Null).is(200).json();
    // The runtime's arguments have the name of the keeper's folder, and every process is in a cgroup of that name or the engine's.
    let keeper = sandbox.children()[0].as_raw_nonzero();
    let runtime_pid = fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).unwrap();
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", runtime_pid.trim())).unwrap();
    let found = ["/dev/shm/portcullis-", "/tmp/portcullis-"]
        .iter()
        .find_map(|start| Some(&arguments[arguments.find(start)?..][..start.len() + 10]));
    let folder = found.unwrap();
    assert!(!processes_that_see(folder).is_empty());

    sandbox.signal(Signal::KILL);
    gate.event(json!({"type": "session.ended", "session": "orphan"}));
    wait_until("the files to go", || !fs::exists(folder).unwrap());
    assert!(!fs::exists(session["proxy_socket"].as_str().unwrap()).unwrap());
    wait_until("every process to end", || processes_that_see(folder).is_empty());
}

/// Those that have the folder among their mounts, or its name among their cgroups.
fn processes_that_see(folder: &str) -> Vec<std::path::PathBuf> {
    let name = folder.rsplit('/').next().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let mentions =
        |file: std::path::PathBuf| fs::read_to_string(file).is_ok_and(|text| text.contains(name));
    processes.filter(|it| mentions(it.join("mountinfo")) || mentions(it.join("cgroup"))).collect()
}
