//! Protocols other than the web's, under `tunnel = "tcp"`.

use super::*;

#[test]
fn ssh_runs_a_command_through_proxy_command() {
    let sshd = Sshd::start("SetEnv GREETING=hello");
    let gate = Setup::new().policy(&sshd.rule(ALLOWED)).proxy();
    let proxy = format!("-oProxyCommand=nc -X connect -x {} %h %p", gate.proxy_address());
    let ssh = |host: &str| sshd.ssh(&sshd.key()).args([&proxy, host, "echo $GREETING"]).run();

    assert_contains(&ssh(ALLOWED).exits(0), &["hello\n"]);
    assert_contains(&ssh(DENIED).exits(255), &["403"]);
    assert_audited(&gate, sshd.port());
}

#[test]
fn psql_queries_through_a_forwarder() {
    let postgres = Postgres::start();
    let gate = Setup::new().policy(&postgres.rule(ALLOWED)).proxy();
    let query = |host: &str| {
        let (port, _socat) = gate.forwarder(&format!("{host}:{}", postgres.port()));
        postgres
            .psql("select generate_series(1, 50000)")
            .env("PGPORT", port.number().to_string())
            .run()
    };

    let rows = query(ALLOWED).exits(0);
    assert!(rows.lines().map(|row| row.parse::<u32>().unwrap()).eq(1..=50_000));
    query(DENIED).exits(2);
    assert_audited(&gate, postgres.port());
}
