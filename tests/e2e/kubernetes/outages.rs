//! The mediator or the API goes away.

use super::node::Node;
use crate::harness::*;

pub fn restart_keeps_sessions_and_ends_those_of_pods_that_went(cluster: &Cluster) {
    let mut node = Node::start(cluster, "restart");
    let stays = node.admit("stays", 2);
    let goes = node.admit("goes", 3);
    let by_hand = node.gate.session(json!({"policy": "research"}));
    node.gate.process.kill();
    node.pods.delete("goes", 0);
    node.pods.run("comes", Some("research"), 4);
    node.gate.restart();
    node.ended(&goes, "was deleted");
    node.gets(4, 200);
    node.gets(3, 403);
    assert_eq!(node.session_at(2).field("id"), stays.field("id"));
    node.gate.admin("GET", &by_hand.route(""), Value::Null).is(200);
}

/// It stops etcd, so it runs alone.
pub fn sessions_are_renewed_only_while_the_api_knows(cluster: &Cluster) {
    let node = Node::with(cluster, "outage", |setup| {
        setup.write("token", "stale-token");
        setup.config("kubernetes.ttl = '6s'")
    });
    let readiness = || node.gate.fetch("mediator", "/readyz");
    wait_until("the refusal to show", || readiness().body.contains("401"));
    let token = cluster.token_of("portcullis", "portcullis");
    node.gate.write("token", &token);
    let first = node.admit("a", 2);
    wait_until("a renewal", || {
        let shown = node.gate.admin("GET", &first.route(""), Value::Null).is(200).json();
        shown["expires_at"] != first.0["expires_at"]
    });

    // The API server still accepts a watch, and has nothing to say on it.
    cluster.etcd.signal(Signal::STOP);
    node.ended(&first, "expired");
    node.gets(2, 403);
    assert_contains(&readiness().is(503).body, &["cannot follow the node's pods"]);

    cluster.etcd.signal(Signal::CONT);
    assert_ne!(node.session_at(2).field("id"), first.field("id"));
    wait_until("readiness", || readiness().status == 200);
    let written = format!("{:?}{}", node.gate.events(json!({})), node.gate.process.stderr());
    assert!(!written.contains(&token) && !written.contains("stale-token"));
}
