use super::*;

#[test]
fn chromium_loads_a_page_but_not_its_denied_parts() {
    let ca = Ca::new();
    let origins = [FileOrigin::start(ALLOWED, None), FileOrigin::start(ALLOWED, Some(&ca))];
    let gate = Setup::new().policy(&(origins[0].rule() + &origins[1].rule())).proxy();
    let mut page = "<!DOCTYPE html><body>".to_owned();
    for origin in &origins {
        origin.put("/part.js", "document.body.append(`[ran ${document.currentScript.src}]`)");
        for url in [origin.url("/part.js"), denied(&origin.url("/part.js"))] {
            let report = "document.body.append(`[failed ${this.src}]`)";
            page += &format!("<script src='{url}' onerror='{report}'></script>");
        }
    }
    origins[0].put("/", page);

    let mut chromium = gate.client("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--user-data-dir=profile", "--ignore-certificate-errors"]);
    // No flag stops all of Chromium's calls home. These two make them fail inside the browser.
    chromium.arg("--proxy-bypass-list=*.com;*.net;*.org");
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--proxy-server={}", gate.proxy_url()));
    let dom = chromium.args(["--dump-dom", &origins[0].url("/")]).run().exits(0);

    for origin in &origins {
        let url = origin.url("/part.js");
        assert_contains(&dom, &[&format!("[ran {url}]"), &format!("[failed {}]", denied(&url))]);
        assert_audited(&gate, origin.port());
    }
}
