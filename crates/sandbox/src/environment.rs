//! The sandbox's environment: empty, but for what clients need to use the gate and what the user names.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context as _, bail};
use portcullis_scan::{PLACEHOLDER, looks_secret};

use crate::Options;
use crate::folders::write_readable;
use crate::gate::{Gate, Wishes};
use crate::plan::{HOME, OURS, PROXY_PORT, SESSION};
use crate::work::Work;

/// curl reads only the lower-case `http_proxy`, and others only the upper-case one.
const PROXY: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const ROOTS: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS \
    CARGO_HTTP_CAINFO AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT";
const SYSTEM_ROOTS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// Also writes the files under `ours` that it names.
pub(crate) fn of(
    options: &Options,
    wishes: &Wishes,
    gate: Option<&Gate>,
    work: &Work,
    ours: &Path,
) -> anyhow::Result<BTreeMap<String, String>> {
    let mut environment = BTreeMap::new();
    let mut set = |name: &str, value: &str| {
        environment.insert(name.to_owned(), value.to_owned());
    };
    set("PATH", &format!("/usr/local/bin:/usr/bin:/bin:{HOME}/.local/bin:{OURS}/bin"));
    set("HOME", HOME);
    set("USER", "agent");
    set("LANG", "C.UTF-8");
    if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        set("TERM", &std::env::var("TERM").unwrap_or_else(|_| "xterm".into()));
    }
    if let Some(config) = &work.git_config {
        write_readable(&ours.join("gitconfig"), config)?;
        set("GIT_CONFIG_SYSTEM", &format!("{OURS}/gitconfig"));
        // A `.git` may lie on another mount than the folder that git starts in.
        set("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    }
    if let Some(gate) = gate {
        for name in PROXY {
            set(name, &format!("http://127.0.0.1:{PROXY_PORT}"));
        }
        for name in ["no_proxy", "NO_PROXY"] {
            set(name, "localhost,127.0.0.1,::1");
        }
        set("NODE_USE_ENV_PROXY", "1");
        let java = ["http", "https"]
            .map(|it| format!("-D{it}.proxyHost=127.0.0.1 -D{it}.proxyPort={PROXY_PORT}"));
        set("JAVA_TOOL_OPTIONS", &java.join(" "));
        // A large push can hang git over HTTP/2, which opened TLS offers.
        set("GIT_CONFIG_COUNT", "1");
        set("GIT_CONFIG_KEY_0", "http.version");
        set("GIT_CONFIG_VALUE_0", "HTTP/1.1");
        set("PORTCULLIS_SOCKET", &format!("{SESSION}/mediator.sock"));
        for name in &wishes.placeholders {
            set(name, PLACEHOLDER);
        }
        if let Some(trusted) = gate.roots(wishes)? {
            let system = SYSTEM_ROOTS
                .iter()
                .find_map(|file| fs::read_to_string(file).ok())
                .unwrap_or_default();
            write_readable(&ours.join("ca.pem"), format!("{trusted}\n{system}"))?;
            for name in ROOTS.split_whitespace() {
                set(name, &format!("{OURS}/ca.pem"));
            }
        }
    }
    for entry in &options.env {
        let (name, value) = match entry.split_once('=') {
            Some((name, value)) => (name, value.to_owned()),
            None => (
                entry.as_str(),
                std::env::var(entry)
                    .with_context(|| format!("--env {entry}: it is not set here"))?,
            ),
        };
        anyhow::ensure!(!name.is_empty(), "--env needs a name before the =");
        if looks_secret(name, &value) {
            bail!(
                "--env {name} looks like a secret, and code in the sandbox could send it anywhere that it may reach. \
                 Have the proxy inject it instead: --preset for a known service, or `inject` in a rule"
            );
        }
        set(name, &value);
    }
    Ok(environment)
}
