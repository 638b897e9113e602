//! A run whose private services do not come up.

use super::*;

#[test]
fn a_service_that_cannot_start_is_named_with_its_cause_and_no_more() {
    let setup = Setup::new().config("proxy.upstream_ca = 'nope.pem'");
    let said = Runtime::Bwrap.run(&setup).shell("true").run().exits(2);
    assert_contains(&said, &["error: the proxy did not start: cannot read", "nope.pem"]);
    assert!(!said.contains("INFO"), "{said}");
}

#[test]
fn a_mediator_that_dies_before_the_proxy_has_linked_ends_the_run() {
    // The proxy waits on the pipe, and so never links.
    let setup = Setup::new().config("proxy.upstream_ca = 'pipe'\nproxy.confine = false");
    command("mkfifo").arg(setup.path("pipe")).run().exits(0);
    let mut run = Runtime::Bwrap.run(&setup).env("PORTCULLIS_LOG", "debug").shell("true").start();
    run.said("mediator ready");
    let services = |name| format!("{name} --config {}.* supervised", setup.path("").display());
    command("pkill").args(["-KILL", "-f", &services("mediator")]).run().exits(0);
    let said = run.wait().exits(2);
    // It is killed just before or just after it has reported that it is ready.
    assert!(said.contains("error: the mediator"), "{said}");
    wait_for("the proxy to end", || {
        (command("pgrep").args(["-f", &services("proxy")]).run().code == Some(1)).then_some(())
    });
}
