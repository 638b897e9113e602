//! Against the real Alertmanager, rsyslog and OCSF schema.

use std::env::consts::ARCH;
use std::fs;
use std::net::TcpStream;

use super::*;

#[test]
fn every_class_of_ocsf_event_fits_the_schema() {
    let soc = Soc::start();
    let origin = Origin::http("allowed.test");
    let gate = sink("ocsf", &soc.url("/"), "min_severity = 'info'").policy(&origin.rule()).serve();
    misbehave(&gate);
    gate.get(&origin.url("/")).is(200);
    gate.curl("http://odd.example/").args(["-X", "PURGE"]).send().is(403);
    connect(&mut gate.dial(), "a..b!:443");

    let denied = soc.alert(json!({"type_uid": 400203, "status_detail": "host_not_allowed"}));
    assert_fields(&denied, json!({"action_id": 2, "disposition_id": 2, "severity_id": 4}));
    assert_eq!(denied["dst_endpoint"]["hostname"], "attacker.example");
    assert_eq!(denied["attacks"][0]["sub_technique"]["uid"], "T1071.001");
    assert_eq!(denied["metadata"]["tags"], json!([{"name": "team/name", "value": "red"}]));
    for type_uid in [400201, 400299, 200401, 99] {
        soc.alert(json!({"type_uid": type_uid}));
    }
    soc.alert(json!({"status_detail": "invalid_host"}));
    soc.alert(json!({"type_uid": 400203, "action_id": 1}));

    let problems =
        |events: Value| python("validate_ocsf.py").env("EVENTS", events.to_string()).run().json();
    assert_eq!(problems(json!(soc.alerts())), json!([]));
    let mut broken = denied;
    broken["severity_id"] = json!(42);
    assert_ne!(problems(json!([broken])), json!([]));
}

#[test]
fn alertmanager_fires_with_the_sessions_labels() {
    let port = Port::reserve();
    let url = format!("http://{}", port.address());
    let setup = sink("alertmanager", &url, "");
    setup.write("am.yml", "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n");
    // Debian's build reads its templates from /usr/share, so it gets the unpacked one as that.
    let script =
        r#"mount --bind "$0/share" /usr/share; exec "$0/bin/prometheus-alertmanager" "$@""#;
    let _server = command("unshare")
        .args(["--map-root-user", "--mount", "sh", "-ec", script])
        .arg(installed().join("debian/usr"))
        .current_dir(setup.path(""))
        .args(["--config.file=am.yml", "--storage.path=am", "--cluster.listen-address="])
        .arg(format!("--web.listen-address={}", port.address()))
        .start();
    let list = || Curl::new(&format!("{url}/api/v2/alerts")).send();
    wait_until("Alertmanager", || list().status == 200);
    let gate = setup.serve();
    misbehave(&gate);
    gate.portcullis(&["alert-test"]).run().exits(0);

    let firing = |labels: Value| {
        wait_for("a firing alert", || {
            list().json().as_array()?.iter().find(|it| has_fields(&it["labels"], &labels)).cloned()
        })
    };
    let alert = firing(json!({"mitre_attack": "T1071.001", "label_team_name": "red"}));
    assert_eq!(alert["annotations"]["host"], "attacker[.]example");
    assert_eq!(alert["status"]["state"], "active");
    assert!(!firing(json!({"type": "token.denied", "session": "job7"})).to_string().contains('<'));
}

#[test]
fn rsyslog_parses_each_alert_as_one_message_over_tcp_and_tls() {
    for (scheme, driver) in [("tcp", "ptcp"), ("tls", "ossl")] {
        let port = Port::reserve();
        let ca = Ca::new();
        let is_tls = scheme == "tls";
        let trust = if is_tls { format!("ca_file = {:?}", ca.file()) } else { String::new() };
        let setup = sink("syslog", &format!("{scheme}://{}", port.address()), &trust);
        let (certificate, key) = ca.pem_for("127.0.0.1");
        setup.write("cert.pem", certificate);
        setup.write("key.pem", key);
        setup.write("received", "");
        let [certificate, key, received] =
            ["cert.pem", "key.pem", "received"].map(|it| setup.path(it));
        let ca_file = ca.file();
        let mode = u8::from(is_tls);
        let number = port.number();
        let auth = if is_tls { r#"streamDriver.authMode="anon""# } else { "" };
        let config = format!(
            r#"global(defaultNetstreamDriverCAFile={ca_file:?}
                 defaultNetstreamDriverCertFile={certificate:?} defaultNetstreamDriverKeyFile={key:?})
               module(load="imtcp" streamDriver.name="{driver}" streamDriver.mode="{mode}" {auth})
               template(name="parts" type="string"
                 string="%protocol-version% %pri-text% %app-name% %msgid%|%msg%\n")
               ruleset(name="r") {{ action(type="omfile" file={received:?} template="parts") }}
               input(type="imtcp" address="127.0.0.1" port="{number}" ruleset="r")"#
        );
        setup.write("rsyslog.conf", config);
        // Started first, so that the alerts must outlast an outage.
        let gate = setup.serve();
        misbehave(&gate);
        gate.portcullis(&["alert-test"]).run().exits(1);
        let libraries = installed().join(format!("debian/usr/lib/{ARCH}-linux-gnu"));
        let _server = unpacked("usr/sbin/rsyslogd")
            .env("LD_LIBRARY_PATH", &libraries)
            .env("RSYSLOG_MODDIR", libraries.join("rsyslog/"))
            .args(["-n", "-iNONE", "-f"])
            .arg(gate.path("rsyslog.conf"))
            .start();
        wait_until("rsyslog", || TcpStream::connect(port.address()).is_ok());
        gate.portcullis(&["alert-test"]).run().exits(0);

        for kind in ["egress.denied", "token.denied"] {
            let logged = gate.event(json!({"type": kind}));
            let level = if logged["severity"] == "high" { "err" } else { "warning" };
            let head = format!("1 local0.{level} portcullis {kind}|");
            let event = wait_for(&head, || {
                let lines = fs::read_to_string(&received).unwrap();
                lines.lines().find_map(|line| serde_json::from_str(line.strip_prefix(&head)?).ok())
            });
            assert_fields(&event, logged);
        }
    }
}

#[test]
fn a_change_that_needs_a_restart_is_an_alert_that_fits_the_ocsf_schema() {
    let soc = Soc::start();
    let gate = sink("ocsf", &soc.url("/"), "").proxy();
    let moved = gate.read("portcullis.toml").replace("[\"127.0.0.1:0\"]", "[\"127.0.0.2:0\"]");
    gate.write("portcullis.toml", moved);

    let alert = soc.alert(json!({"type_uid": 200401, "severity_id": 3}));
    assert_contains(alert["message"].as_str().unwrap(), &["policy.loaded", "proxy.listen"]);
    assert_eq!(alert["unmapped"]["restart_required"], json!(["proxy.listen"]));
    assert_fields(&alert["unmapped"]["policies"][0], json!({"name": "default", "state": "loaded"}));
    let problems = python("validate_ocsf.py").env("EVENTS", json!([alert]).to_string()).run();
    assert_eq!(problems.json(), json!([]));
}
