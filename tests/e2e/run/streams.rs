//! The sandbox gets streams, and neither the files nor the terminal behind them.

use std::io::{Read, Write};
use std::process::Stdio;

use super::*;

fn offline(runtime: Runtime, setup: &Setup, script: &str) -> Command {
    let mut run = runtime.run(setup);
    run.arg("--network=none").shell(script);
    run
}

pub(super) fn the_files_behind_the_streams_cannot_be_opened_again(runtime: Runtime) {
    let setup = Setup::new();
    setup.write("input", "given\n");
    setup.write("log", "earlier\n");
    command("chmod").args(["666", "input", "log"]).current_dir(setup.path("")).run().exits(0);
    let script = "chmod 666 /proc/self/fd/0; echo evil > /dev/stdin; timeout 1 cat /proc/$$/fd/1 >&2; echo new > /dev/stdout";
    let mut run = offline(runtime, &setup, script);
    run.stdin(fs::File::open(setup.path("input")).unwrap());
    run.stdout(fs::File::options().append(true).open(setup.path("log")).unwrap());
    let output = run.stderr(Stdio::piped()).output().unwrap();
    assert!(!String::from_utf8_lossy(&output.stderr).contains("earlier"));
    assert_eq!([setup.read("input"), setup.read("log")], ["given\n", "earlier\nnew\n"]);
}

pub(super) fn what_it_leaves_unread_is_there_for_the_next_command(runtime: Runtime) {
    let setup = Setup::new();
    setup.write("jobs", "one\ntwo\n");
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"one\ntwo\n").unwrap();
    drop(writer);
    for mut input in
        [fs::File::open(setup.path("jobs")).unwrap(), std::os::fd::OwnedFd::from(pipe).into()]
    {
        let mut run = offline(runtime, &setup, "read -r job; echo $job");
        assert_eq!(run.stdin(input.try_clone().unwrap()).output().unwrap().stdout, b"one\n");
        let mut rest = String::new();
        input.read_to_string(&mut rest).unwrap();
        assert_eq!(rest, "two\n");
    }
}

pub(super) fn an_archive_on_standard_output_is_whole(runtime: Runtime) {
    let setup = Setup::new();
    let zip = "import os, sys, zipfile\nwith zipfile.ZipFile(sys.stdout.buffer, 'w') as z: z.writestr('a', os.urandom(3_000_000)); z.writestr('b', 'b')";
    let mut run = runtime.run(&setup);
    run.args(["--network=none", "--", "/usr/bin/python3", "-uc", zip]);
    assert!(
        run.stdout(fs::File::create(setup.path("out.zip")).unwrap()).status().unwrap().success()
    );
    let tested = command("python3").args(["-m", "zipfile", "-t"]).arg(setup.path("out.zip")).run();
    assert_eq!(tested.exits(0), "Done testing\n");
}

pub(super) fn the_terminal_keeps_its_clipboard_and_the_shell_gets_no_answer(runtime: Runtime) {
    let setup = Setup::new();
    let said = driven_by("answers.py", runtime.run(&setup).arg("--network=none")).run().exits(0);
    assert_eq!(said, "shown True clipboard False left b''\n".repeat(2));
}

#[test]
fn a_long_input_passes_whole_and_output_that_is_lost_is_an_error() {
    let setup = Setup::new();
    let mut source = command("head")
        .args(["-c", "20000000", "/dev/zero"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let counted = offline(Runtime::Bwrap, &setup, "wc -c")
        .stdin(source.stdout.take().unwrap())
        .output()
        .unwrap();
    assert!(source.wait().unwrap().success());
    assert_eq!(counted.stdout, b"20000000\n");

    let full = fs::File::create("/dev/full").unwrap();
    let lost = offline(Runtime::Bwrap, &setup, "echo result")
        .stdout(full)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!(lost.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&lost.stderr), &["cannot write the sandbox's output"]);
}
