//! Has the sandbox's clients trust the gate's CA, each where it looks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use anyhow::anyhow;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::json;

use crate::plan::{Plan, RUN_DIR};

const VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS \
    CARGO_HTTP_CAINFO AWS_CA_BUNDLE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH DENO_CERT HTTPLIB2_CA_CERTS CONDA_SSL_VERIFY \
    PERL_LWP_SSL_CA_FILE HEX_CACERTS_PATH";
const SYSTEM_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
/// Those of Chromium, of Chrome, and of the build that Playwright and Puppeteer download.
const BROWSER_POLICIES: [&str; 3] =
    ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"];

static SYSTEM: LazyLock<io::Result<SystemRoots>> = LazyLock::new(|| {
    let found = SYSTEM_BUNDLES.iter().map(Path::new).find(|it| it.is_file());
    let text = found.map(fs::read_to_string).transpose()?.unwrap_or_default();
    let path = found.map_or(Ok(SYSTEM_BUNDLES[0].into()), Path::canonicalize)?;
    Ok(SystemRoots { path, certificates: certificates(&text), text })
});

struct SystemRoots {
    path: PathBuf,
    text: String,
    certificates: Vec<CertificateDer<'static>>,
}

/// Has the system's roots read while the gate starts.
pub(crate) fn prepare() {
    let _ = std::thread::Builder::new().spawn(|| _ = LazyLock::force(&SYSTEM));
}

/// `own` is the gate's CA, and any that its config trusts for origins.
pub(crate) fn install(
    own: &str,
    plan: &mut Plan,
    environment: &mut BTreeMap<String, String>,
) -> anyhow::Result<()> {
    let system =
        SYSTEM.as_ref().map_err(|error| anyhow!("cannot read the system's roots: {error}"))?;
    let bundle = format!("{own}\n{}", system.text);
    let own = certificates(own);
    let file = format!("{RUN_DIR}/ca.pem");
    plan.provide(&file, &bundle)?;
    environment.extend(VARIABLES.split_whitespace().map(|name| (name.to_owned(), file.clone())));
    // For what reads no variable, such as apt and wget.
    plan.provide(&system.path, &bundle)?;

    let store = format!("{RUN_DIR}/cacerts");
    plan.provide(&store, java_key_store(&[&own[..], &system.certificates].concat()))?;
    let java = environment.entry("JAVA_TOOL_OPTIONS".to_owned()).or_default();
    java.push_str(&format!(" -Djavax.net.ssl.trustStore={store}"));

    let encoded = Vec::from_iter(own.iter().map(|it| STANDARD.encode(it)));
    let policy = json!({ "CACertificates": encoded }).to_string();
    for folder in BROWSER_POLICIES {
        plan.provide(format!("{folder}/policies/managed/portcullis.json"), &policy)?;
    }
    Ok(())
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

/// A JKS file, which every Java reads with no password.
fn java_key_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, certificate) in certificates.iter().enumerate() {
        let created_at = 0u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&number.to_string()));
        store.extend(created_at.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    // The format's checksum, for a client that gives Java's usual password.
    let mut checked: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    checked.extend(b"Mighty Aphrodite".iter().chain(&store));
    store.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &checked).as_ref());
    store
}
