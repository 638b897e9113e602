//! Either service may be killed at any moment.

use super::*;

fn start_mediator(setup: &Setup) -> Process {
    let mediator = setup.portcullis(&["mediator"]).start();
    mediator.said("mediator ready");
    mediator
}

fn pair(setup: Setup) -> (Process, Gate) {
    (start_mediator(&setup), setup.proxy())
}

#[test]
fn sessions_and_quarantines_survive_the_death_of_both_services() {
    let world = World::new();
    let (mut mediator, mut proxy) = pair(world.setup(""));
    let session = proxy.session(research());
    let caught = proxy.session(research());
    proxy.admin("POST", &caught.route("/quarantine"), Value::Null).is(200);
    let gone = proxy.session(json!({"address": "127.0.0.7"}));
    proxy.admin("DELETE", &gone.route(""), Value::Null);

    let proxy_remembers = |proxy: &Gate| {
        session.gets(&world.private.url("/"), 200);
        caught.gets(&world.private.url("/"), 403);
        get_from(proxy, 7, &world.public, 403);
    };
    mediator.kill();
    proxy_remembers(&proxy);
    session.gets("http://portcullis.internal/v1/grants", 503);
    proxy.restart();
    proxy_remembers(&proxy);

    let _mediator = start_mediator(&proxy);
    session.ask_for_billing().is(200);
    caught.ask_for_billing().is(403);
    proxy.session(research()).gets(&world.private.url("/"), 200);
    proxy_remembers(&proxy);
}

#[test]
fn with_the_mediator_away_a_session_lasts_until_it_expires_and_no_longer() {
    let world = World::new();
    let (mut mediator, proxy) = pair(world.setup(""));
    let session = proxy.session(json!({"ttl": 4, "address": "127.0.0.7"}));
    mediator.kill();
    assert_eq!(session.tunnel(&world.raw.authority()).rest(), "");
    session.gets(&world.public.url("/"), 403);
    get_from(&proxy, 7, &world.public, 403);
    get_from(&proxy, 8, &world.public, 200);
    let _mediator = start_mediator(&proxy);
    proxy.event(json!({"type": "session.ended"}));
}

#[test]
fn a_change_that_the_proxy_has_not_confirmed_is_503_and_still_comes_into_force() {
    let world = World::new();
    let (_mediator, mut proxy) = pair(world.setup(""));
    let frozen = proxy.session(research());
    let dead = proxy.session(research());
    proxy.process.signal(Signal::STOP);
    proxy.admin("POST", &frozen.route("/quarantine"), Value::Null).is(503);
    frozen.ask_for_billing().is(403);
    proxy.process.kill();
    proxy.admin("POST", &dead.route("/quarantine"), Value::Null).is(503);
    proxy.restart();
    frozen.gets(&world.private.url("/"), 403);
    dead.gets(&world.private.url("/"), 403);
}

#[test]
fn a_quarantine_that_begins_with_the_mediator_away_holds_and_is_handed_over() {
    let world = World::new();
    let (mut mediator, mut proxy) = pair(world.setup("[quarantine]\nafter_denials = 1\n"));
    let session = proxy.session(research());
    mediator.kill();
    session.gets("http://a.test/", 403);
    proxy.event(json!({"type": "session.quarantined", "severity": "critical"}));
    let stored = proxy.path(&format!("state/proxy/quarantines/{}.json", session.field("id")));
    wait_until("it is stored", || {
        std::fs::read_to_string(&stored).is_ok_and(|it| it.contains("true"))
    });
    proxy.restart();
    session.gets(&world.private.url("/"), 403);

    let _mediator = start_mediator(&proxy);
    wait_until("the hand-over", || !stored.exists());
    session.ask_for_billing().is(403);
    session.gets(&world.private.url("/"), 403);
    assert_eq!(proxy.events(json!({"severity": "critical"})).len(), 1);
}
