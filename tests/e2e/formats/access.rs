//! Secrets by file, private CAs, and `alert-test`.

use super::*;

#[test]
fn alert_test_says_what_each_sink_answered_and_no_secret() {
    let ca = Ca::new();
    let private = Origin::https("127.0.0.1", &ca);
    let locked = Soc::start();
    locked.answer(401);
    let setup = Setup::new().config(&format!(
        "[[alerts]]
         url_file = 'hook'
         ca_file = {:?}
         token_file = 'token'
         headers.X-Team = 'red'
         header_files.X-Key = 'token'
         [[alerts]]
         name = 'stranger'
         url_file = 'hook'
         [[alerts]]
         name = 'locked'
         url = '{}'",
        ca.file(),
        locked.url("/s3cret"),
    ));
    setup.write("hook", private.url("/s3cret\n"));
    setup.write("token", "s3cret\n");

    let run = setup.portcullis(&["alert-test"]).run();
    run.exits(1);
    let lines = ["ok     hook: it answered 200", "FAILED stranger: invalid peer cert", "401"];
    assert_contains(&run.stdout, &lines);
    assert!(!format!("{run:?}").contains("s3cret"));
    let requests = private.requests();
    assert_eq!((requests.len(), requests[0].uri().path()), (1, "/s3cret"));
    for (name, value) in
        [("authorization", "Bearer s3cret"), ("x-team", "red"), ("x-key", "s3cret")]
    {
        assert_eq!(requests[0].headers()[name], value);
    }

    locked.answer(204);
    let report = setup.portcullis(&["alert-test", "--json"]).run().json();
    assert_eq!(report["ok"], false);
    assert_fields(&report["sinks"][2], json!({"sink": "locked", "ok": true}));
    Setup::new().portcullis(&["alert-test"]).run().exits(2);
}

#[test]
fn check_names_what_is_wrong_with_a_sink() {
    for (format, scheme, more, words) in [
        ("splunk", "https", "", "needs its HEC token"),
        ("pagerduty", "https", "", "needs its routing key"),
        ("syslog", "https", "", "takes a tcp://"),
        ("json", "tcp", "", "takes a tcp://"),
        ("syslog", "tcp", "token_file = 'token'", "carries no token"),
        ("json", "https", "url_file = 'token'", "either `url` or `url_file`"),
        ("json", "http", "ca_file = 'token'", "needs an https://"),
        ("json", "https", "ca_file = 'token'", "must hold certificates"),
        ("json", "https", "headers.Webhook-Id = 'x'", "already set"),
        ("json", "https", "headers.X-Key = \"s3cret\\n\"", "one line"),
    ] {
        let run = sink(format, &format!("{scheme}://soc.test"), more).portcullis(&["check"]).run();
        let said = format!("{run:?}");
        assert!(run.code != Some(0) && said.contains(words) && !said.contains("s3cret"), "{said}");
    }
}
