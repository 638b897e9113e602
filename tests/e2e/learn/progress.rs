//! The progress bar of the commands that read a whole log.

use super::*;

#[test]
fn a_terminal_gets_a_progress_bar_and_a_pipe_does_not() {
    let mut gate = Setup::new().proxy();
    gate.get("http://attacker.example/").is(403);
    gate.stop();
    for args in [&["learn"][..], &["log", "verify"]] {
        assert!(!gate.portcullis(args).run().exits(0).contains(" left"));
        let mut terminal = command("python3");
        terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", PORTCULLIS, "--config"]);
        terminal.arg(gate.path("portcullis.toml")).args(args).env("TERM", "xterm");
        assert_contains(&terminal.run().exits(0), &["B of ", " left"]);
    }
}
