//! The page of `log report --html`, as Chromium sees it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// All that a page is made of. None of them can fetch, link or run anything.
const ELEMENTS: &str = "aside b body code details div g h1 h2 h3 head header html li main meta ol \
    p path rect section span style summary svg table tbody td text th title tr ul";
const ATTRIBUTES: &str = "aria-label charset class content d height http-equiv lang name open role \
    rx text-anchor viewBox width x y";

/// What `probe.html` finds in the page, which must be styled and must stand alone.
#[track_caller]
fn in_chromium(setup: &Setup, logs: &[&str]) -> Value {
    printed(setup, &[&["report"], logs, &["--html", "report.html"]].concat());
    setup.write("probe.html", include_str!("probe.html"));
    let mut chromium = command("chromium");
    chromium.current_dir(setup.path("")).env("HOME", setup.path(""));
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=profile"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    // No flag stops all of Chromium's calls home. These two make them fail inside the browser.
    chromium.args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    chromium.args(["--allow-file-access-from-files", "--dump-dom"]).arg(setup.path("probe.html"));
    let dom = chromium.run().exits(0);
    let output = dom.split_once("<body><output>").and_then(|(_, rest)| rest.split_once('<'));
    let json = BASE64_STANDARD.decode(output.unwrap_or_else(|| panic!("{dom}")).0).unwrap();
    let page: Value = serde_json::from_slice(&json).unwrap();

    for (found, known) in [("elements", ELEMENTS), ("attributes", ATTRIBUTES)] {
        for name in page[found].as_array().unwrap() {
            assert!(known.split(' ').any(|it| name == it), "{name} is among the {found}");
        }
    }
    // A style sheet that the page's own policy refused would have no rules.
    let css = page["css"].as_str().unwrap();
    assert!(css.contains(".tiles") && !css.contains("url(") && !css.contains("@import"), "{css}");
    assert_contains(page["policy"].as_str().unwrap(), &["default-src 'none'"]);
    page
}

#[test]
fn it_has_the_timeline_the_refused_hosts_and_each_sessions_story() {
    let page = in_chromium(&after_two_sessions(), &[]);
    assert_contains(&page["bars"].to_string(), &["good", "bad", "held"]);
    assert_contains(
        page["rows"].as_str().unwrap(),
        &[
            "drop.test|host_not_allowed||3|0|",
            "api.test|2|0|0|0|",
            "billing|1|0|0",
            "billing|0|1|0",
        ],
    );
    assert_contains(page["text"].as_str().unwrap(), &["roguequarantined", "team search"]);
}

#[test]
fn markup_in_the_log_stays_text() {
    let markup = "'\"></code></title></style><script>alert(1)</script><img src=x onerror=a()>&lt;";
    let page = in_chromium(&stored(events_full_of(markup)), &["log.jsonl"]);
    // The refused host; then the session, its host and its credential.
    assert_eq!(page["names"], json!([markup, markup, markup, markup]));
    // And its caller, a label's name and value, and the quarantine's detail.
    assert_eq!(page["text"].as_str().unwrap().matches(markup).count(), 8);
}

#[test]
fn policies_and_keys_that_need_a_restart_show_in_every_form() {
    let policy =
        |name, state, sha256| json!({"name": name, "state": state, "sha256": sha256, "rules": 2});
    let default = policy("default", "loaded", Some("9f86d081884c7d65"));
    let setup = stored([
        json!({"type": "policy.loaded", "policies": [default]}),
        json!({"type": "policy.loaded", "timestamp": "2026-01-02T00:00:00.000Z",
            "policies": [default, policy("<i>", "deny_all", None)],
            "restart_required": ["proxy.listen"]}),
    ]);
    let restart = "At 2026-01-02 00:00:00, the change to proxy.listen needed a restart.";

    let page = in_chromium(&setup, &["log.jsonl"]);
    let row = "default|9f86d081884c|loaded|2|2026-01-01 00:00:00|2026-01-02 00:00:00";
    assert_contains(page["rows"].as_str().unwrap(), &[row, "<i>||deny_all|"]);
    assert_contains(page["text"].as_str().unwrap(), &[restart]);
    assert_contains(&printed(&setup, &["report", "log.jsonl"]), &["default@9f86d081884c", restart]);
    assert_contains(
        &printed(&setup, &["tail", "log.jsonl", "--no-follow"]),
        &["policies=default@9f86d081884c,<i>(deny_all) restart_required=proxy.listen"],
    );
}
