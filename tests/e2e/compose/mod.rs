//! The reference deployment on a real Docker engine, and the profiles that it names.

mod stack;

use std::fs;

use stack::{Stack, finish, own, shipped};

use crate::harness::*;

const PROXY: &str = "172.30.0.10:8888";

/// One test, because the engine and the images take most of its time.
#[test]
fn one_command_brings_up_a_sealed_agent_behind_a_working_gate() {
    let stack = Stack::new();
    let up = finish(&mut stack.command(shipped("up"), &[]));
    up.exits(0);
    shows_both_requests_and_a_token(&up.stdout);
    let alert =
        r#"alert    {"severity": "high", "type": "egress.denied", "reason": "host_not_allowed""#;
    assert_contains(&up.stdout, &[alert, r#""host": "attacker.example""#]);
    stack.engine.said(r#""GET / HTTP/1.1" 200"#);

    shows_both_requests_and_a_token(&stack.docker(&["compose", "run", "--rm", "agent"]).stdout);
    let tail = ["compose", "exec", "proxy", "portcullis", "log", "tail", "--no-follow"];
    assert_contains(&stack.docker(&tail).stdout, &["attacker.example"]);

    the_agent_is_sealed(&stack);
    the_services_are_apart(&stack);
    the_override_runs_the_agent_in_gvisor(&stack);
}

#[test]
fn apparmor_compiles_the_profile() {
    let tools = installed().join("debian");
    let profile = checkout().join("deploy/profiles/apparmor");
    let parser = |flags: &[&str]| {
        let mut parser = command(tools.join("sbin/apparmor_parser"));
        parser.arg("--base").arg(tools.join("etc/apparmor.d")).args(flags).arg(&profile).run()
    };
    parser(&["-Q", "-K"]).exits(0);
    let name = parser(&["-Q", "-K", "--names"]).stdout;
    let compose = fs::read_to_string(shipped("compose.yaml")).unwrap();
    assert_contains(&compose, &[&format!("apparmor={}\n", name.trim())]);
}

#[track_caller]
fn shows_both_requests_and_a_token(printed: &str) {
    assert_contains(
        printed,
        &[
            "allowed  GET http://example.com/: 200",
            "blocked  GET http://attacker.example/: 403",
            "token    for 30 s",
            r#""sub":"uid:1001""#,
        ],
    );
}

fn the_agent_is_sealed(stack: &Stack) {
    let expected = json!({
        "uid": 1001, "capabilities": 0, "no_new_privileges": "1", "gvisor": false,
        "write_root": "EROFS", "run_from_tmp": "EACCES",
        // Under Docker's own profile, these would be ENOTTY and ok.
        "typing_ioctl": "refused", "uevent_socket": "refused",
        "ordinary_ioctl": "ok",
        "sockets": ["mediator.sock"], "reaches": [PROXY],
    });
    assert_fields(&look_inside(stack, &[]), expected);

    stack.docker(&["compose", "create", "--no-recreate", "agent"]);
    let limits = json!({ "PidsLimit": 128, "Memory": 512 << 20, "MemorySwap": 512 << 20, "NanoCpus": 1_000_000_000 });
    assert_fields(&stack.inspect("agent")["HostConfig"], limits);
}

/// The agent tries the proxy, Vault, the receiver, and the origin both at its own address and as its host.
fn look_inside(stack: &Stack, overrides: &[&str]) -> Value {
    let address = |service: &str, network: &str, port: u16| {
        let networks = &stack.inspect(service)["NetworkSettings"]["Networks"];
        format!(
            "{}:{port}",
            networks[format!("portcullis_{network}")]["IPAddress"].as_str().unwrap()
        )
    };
    let mut run = stack.command("docker", overrides);
    run.args(["compose", "run", "--rm", "--no-deps", "agent", "python3", "-c"]);
    run.arg(fs::read_to_string(own("inside.py")).unwrap());
    run.args([PROXY, "10.99.0.1:80", "172.30.0.1:80"]);
    let finished =
        run.args([address("vault", "vault", 8200), address("receiver", "alerts", 8080)]).run();
    finished.exits(0);
    finished.json()
}

fn the_services_are_apart(stack: &Stack) {
    let proxy = stack.inspect("proxy");
    let mediator = stack.inspect("mediator");
    assert_ne!(proxy["Config"]["User"], mediator["Config"]["User"]);
    assert!(proxy["NetworkSettings"]["Networks"]["portcullis_vault"].is_null());
    let mounts = proxy["Mounts"].as_array().unwrap().iter();
    let mut volumes: Vec<_> = mounts.filter_map(|mount| mount["Name"].as_str()).collect();
    volumes.sort_unstable();
    assert_eq!(volumes, ["portcullis_link", "portcullis_proxy-state"]);

    // This succeeds only once the proxy, as its own user, listens in the session's folder.
    let session = ["exec", "portcullis-mediator-1", "portcullis", "session", "create", "--json"];
    assert_contains(stack.docker(&session).json()["proxy_url"].as_str().unwrap(), &[PROXY]);

    let root =
        stack.docker(&["exec", "portcullis-vault-1", "busybox", "cat", "/vault-home/.vault-token"]);
    let logs = stack.docker(&["compose", "logs"]).exits(0);
    assert!(!logs.contains(root.stdout.trim()) && !logs.contains("Unseal Key"), "{logs}");
}

/// The engine's gVisor has no network, so this shows nothing about the proxy.
fn the_override_runs_the_agent_in_gvisor(stack: &Stack) {
    let expected =
        json!({ "gvisor": true, "uid": 1001, "capabilities": 0, "run_from_tmp": "EACCES" });
    assert_fields(&look_inside(stack, &["gvisor.yaml"]), expected);

    let mut run = stack.command("docker", &["gvisor.yaml"]);
    run.args([
        "compose",
        "run",
        "--rm",
        "--no-deps",
        "--workdir",
        "/demo",
        "agent",
        "python3",
        "-c",
    ]);
    assert_contains(
        &run.arg("import agent; agent.show_a_token()").run().exits(0),
        &["token    for 30 s"],
    );
}
