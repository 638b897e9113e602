//! An honest session beside a hostile one, under the default limits.

use std::thread;
use std::time::Duration;

use super::hostile::Hostile;
use super::load::trusting;
use super::stall::{Peer, Stall};
use super::usage::Usage;
use crate::harness::*;

/// Slow enough for `tokens_per_minute`.
const PACE: Duration = Duration::from_millis(125);

#[test]
fn a_hostile_session_hurts_no_neighbour_and_ends_with_its_quarantine() {
    let soc = Soc::start();
    let ca = Ca::new();
    let web = Origin::http("web.test");
    let plain = Stall::start(None);
    let intercepted = Stall::start(Some(ca.acceptor("stall.test").config().clone()));
    let rules = [
        web.rule(),
        allow("stall.test", plain.port()),
        allow("stall.test", intercepted.port()) + "methods = ['POST']\n",
        allow("*.silent.test", plain.port()),
        BILLING.to_owned(),
    ];
    let setup = Setup::new().alerts_to(&soc).policy(&rules.concat()).config(&format!(
        "proxy.upstream_ca = '{}'
         dns.hosts = {{ 'web.test' = ['127.0.0.1'], 'stall.test' = ['127.0.0.1'] }}
         mediator = {{ admin_socket = 'state/admin.sock', sessions_dir = 'state/sessions' }}",
        ca.file().display()
    ));
    setup.dns.stall(true);
    let tls = trusting(&setup.portcullis(&["ca"]).run().exits(0));
    let gate = setup.mediator();
    let proxy = gate.portcullis(&["proxy"]).start();
    proxy.said("proxy ready");

    let neighbour = gate.session(json!({}));
    let work = || {
        neighbour.gets(&web.url("/"), 200);
        neighbour.tunnel(&format!("web.test:{}", web.port()));
        neighbour.ask_for_billing().is(200);
        gate.fetch("mediator", "/.well-known/jwks.json").is(200);
    };
    work();
    let services = [("proxy", &proxy), ("mediator", &gate.process)];
    let before = services.map(|(_, process)| Usage::of(process));

    let session = gate.session(json!({}));
    let mut hostile =
        Hostile { session: &session, plain: &plain, intercepted: &intercepted, tls, held: vec![] };
    thread::scope(|threads| {
        let misbehaving = threads.spawn(|| hostile.misbehave());
        while !misbehaving.is_finished() {
            work();
            thread::sleep(PACE);
        }
    });
    wait_until("a silent name", || gate.dns.asked().concat().contains("silent.test"));
    work();
    neighbour.gets("http://neighbour.refused.example/", 403);
    soc.alert(json!({"type": "egress.denied", "host": "neighbour.refused.example"}));

    gate.admin("POST", &session.route("/quarantine"), json!({})).is(200);
    let peers = [plain.mark(), intercepted.mark()];
    let late = peers.map(|peers| peers.into_iter().map(Peer::late_bytes).sum::<usize>());
    assert_eq!(late, [0, 0], "bytes after the quarantine, plain and intercepted");
    assert_eq!(plain.connections() + intercepted.connections(), 0, "dialled after the quarantine");
    work();

    // The hostile session keeps its ends open, so the services have to let go by themselves.
    gate.admin("DELETE", &session.route(""), Value::Null).is(200);
    for ((service, process), before) in services.into_iter().zip(before) {
        wait_until(&format!("the {service}'s descriptors to be closed"), || {
            Usage::of(process).descriptors_are_back_to(before)
        });
    }
    work();
}
