//! Programs that know of no proxy, and what is local to the sandbox or to the host.

use super::project::Project;
use super::*;

const NO_PROXY: &str = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY";

pub(super) fn a_client_that_ignores_the_proxy_meets_the_same_decision(runtime: Runtime) {
    let origin = Origin::http(HOST);
    let database = Postgres::start();
    let gate = Setup::new().policy(&(origin.rule() + &database.rule("db.test"))).serve();
    let script = format!(
        "{NO_PROXY}; curl -sSfo /dev/null {}; curl -sS http://other.test/; getent ahosts data-in-a-name.test
        PGPASSWORD={} $(ls /usr/lib/postgresql/*/bin/psql | tail -n 1) -h db.test -p {} -U postgres -Atc 'select 6 * 7'",
        origin.url("/"),
        Postgres::PASSWORD,
        database.port()
    );
    let said = runtime.run(&gate).args(["--id", "mine"]).shell(&script).run().exits(0);
    assert_contains(
        &said,
        &["portcullis session allow mine other.test", "STREAM data-in-a-name.test", "\n42\n"],
    );
    assert_eq!(origin.requests().len(), 1);
    gate.event(json!({"reason": "host_not_allowed", "host": "other.test", "session": "mine"}));
    assert!(
        gate.dns.asked().iter().all(|name| name == HOST || name == "db.test"),
        "{:?}",
        gate.dns.asked()
    );
}

pub(super) fn what_is_local_stays_local_and_localhost_can_be_the_hosts(runtime: Runtime) {
    let origin = Origin::http("localhost");
    let gate = Setup::new().serve();
    let script = format!(
        "/usr/bin/python3 -m http.server 3000 2>/dev/null & until curl -s localhost:3000 >/dev/null; do sleep 0.1; done
        for host in localhost 127.0.0.2 0.0.0.0 sandbox app.localhost; do
            for way in '' --noproxy' '.invalid '-p --noproxy .invalid'; do curl -sSfo /dev/null $way $host:3000 || exit; done
        done; curl -sSfo /dev/null {}",
        origin.url("/")
    );
    let mut run = runtime.run(&gate);
    run.args(["--allow", &format!("localhost:{}", origin.port())]).shell(&script).run().exits(0);
    assert_eq!(origin.requests().len(), 1);
    assert_eq!(gate.events(json!({"type": "egress.denied"})), [] as [Value; 0]);
}

#[test]
fn a_proposal_keeps_a_service_of_this_host() {
    let origin = Origin::http("localhost");
    let project = Project::new(Runtime::Bwrap);
    let script = format!("curl -sSfo /dev/null {}", origin.url("/"));
    let allow = format!("--allow=localhost:{}", origin.port());
    project.portcullis(&["run", &allow, "--learn=learned.toml"]).shell(&script).run().exits(0);
    project.portcullis(&["run", "--policy=learned.toml"]).shell(&script).run().exits(0);
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn an_ordinary_users_connection_to_any_port_or_address_is_an_event() {
    let project = Project::new(Runtime::Bwrap);
    let script = format!(
        "{NO_PROXY}; curl -s other.test:4444; curl -s 127.0.0.1:887; echo x | socat - UDP:other.test:53"
    );
    let said = project.portcullis(&["run"]).shell(&script).run().exits(1);
    assert_contains(
        &said,
        &["refused other.test:4444 (host_not_allowed", "Network is unreachable"],
    );
    let by_address = format!("{NO_PROXY}; curl -s 198.19.0.7:25");
    assert_contains(
        &project.portcullis(&["run"]).shell(&by_address).run().exits(0),
        &["refused 198.19.0.7:25"],
    );
}

#[test]
fn ssh_reaches_a_host_by_its_name() {
    let sshd = Sshd::start("SetEnv GREETING=hello");
    let gate = Setup::new().policy(&sshd.rule(HOST)).serve();
    fs::copy(sshd.key(), gate.path("key")).unwrap();
    command("chmod").arg("644").arg(gate.path("key")).run().exits(0);
    let script = format!(
        "ssh -o StrictHostKeyChecking=no -i /key -p {} root@{HOST} 'echo $GREETING'",
        sshd.port()
    );
    let mut run = Runtime::Bwrap.run(&gate);
    assert_contains(
        &run.args(["--mount", "key:/key", "--show", "key"]).shell(&script).run().exits(0),
        &["hello\n"],
    );
}

#[test]
fn what_a_direct_client_sent_before_it_gave_up_is_not_sent_on_approval() {
    let origin = Origin::http(HOST);
    let gate = Setup::new().config("proxy.internal = { '*.test' = ['127.0.0.0/8'] }").serve();
    let script = format!(
        "{NO_PROXY}; curl -s -m 1 -d refund {}; echo gave up >&2; sleep 100",
        origin.url("/")
    );
    let sandbox = Runtime::Bwrap.run(&gate).arg("--ask").shell(&script).start();
    sandbox.said("gave up");
    let asked = gate.event(json!({"type": "approval.requested"}));
    gate.portcullis(&["approve", asked["request_id"].as_str().unwrap()]).run().exits(0);
    gate.event(json!({"type": "egress.allowed", "host": HOST, "bytes_sent": 0}));
    assert!(origin.requests().is_empty());
}

#[test]
fn common_clients_trust_the_gates_ca_with_no_set_up() {
    let ca = Ca::new();
    let origin = Origin::https(HOST, &ca);
    let policy = origin.rule() + "methods = ['GET']\n";
    let gate = Setup::new()
        .policy(&policy)
        .config(&format!("proxy.upstream_ca = {:?}", ca.file()))
        .serve();
    let script = r#"set -e; url=$0
        echo 'class G { public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream().read(); } }' > G.java
        java G.java $url/java
        wget -qO /dev/null $url/wget
        python3 -c "import sys, urllib.request as r; r.urlopen(sys.argv[1])" $url/python
        env -i curl -sSfo /dev/null $url/bare
        chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom $url/chromium >/dev/null 2>&1"#;
    let mut run = Runtime::Bwrap.run(&gate);
    run.arg("--profile=build").shell(script).arg(origin.url("")).run().exits(0);
    let paths =
        Vec::from_iter(origin.requests().iter().map(|it| it.uri().path().to_owned()).take(5));
    assert_eq!(paths, ["/java", "/wget", "/python", "/bare", "/chromium"]);
}
