//! The CA that sandboxes trust, and the certificates that it gives the hosts whose TLS is intercepted.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use moka::sync::Cache;
use portcullis_files::Store;
use portcullis_policies::Host;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

const DAY: Duration = Duration::from_secs(24 * 3600);
const CACHED_HOSTS: u64 = 2000;

/// The CA, which is read or made when it is first needed.
pub(crate) struct LazyAuthority {
    state_dir: PathBuf,
    authority: OnceCell<Authority>,
}

pub(crate) struct Authority {
    /// As PEM.
    pub(crate) certificate: String,
    issuer: Issuer<'static, KeyPair>,
    /// Every leaf has this key, which is never stored.
    leaf_key: KeyPair,
    servers: Cache<Host, Arc<ServerConfig>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    certificate: String,
    key: String,
}

/// The CA's certificate, as PEM. The CA is made on first use.
pub fn ca_certificate(state_dir: &Path) -> anyhow::Result<String> {
    Ok(load_or_make(state_dir)?.certificate)
}

impl LazyAuthority {
    pub(crate) fn new(state_dir: PathBuf) -> Self {
        Self { state_dir, authority: OnceCell::new() }
    }

    pub(crate) async fn get(&self) -> anyhow::Result<&Authority> {
        let open = || {
            let state_dir = self.state_dir.clone();
            async { tokio::task::spawn_blocking(move || Authority::open(&state_dir)).await? }
        };
        self.authority.get_or_try_init(open).await
    }
}

impl Authority {
    fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let stored = load_or_make(state_dir)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(&stored.certificate, KeyPair::from_pem(&stored.key)?)?,
            leaf_key: KeyPair::generate()?,
            servers: Cache::builder().max_capacity(CACHED_HOSTS).time_to_live(DAY).build(),
            certificate: stored.certificate,
        })
    }

    pub(super) fn server_for(&self, host: &Host) -> anyhow::Result<Arc<ServerConfig>> {
        self.servers
            .try_get_with_by_ref(host, || self.issue(host))
            .map_err(|error| anyhow::anyhow!("{error:#}"))
    }

    fn issue(&self, host: &Host) -> anyhow::Result<Arc<ServerConfig>> {
        let mut leaf = valid_for(7 * DAY, CertificateParams::new([host.text().into_owned()])?)?;
        // A common name holds only 64 characters, and clients go by the alternative name.
        leaf.distinguished_name.push(DnType::OrganizationName, "Portcullis");
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&self.leaf_key, &self.issuer)?.into()];
        let key = PrivatePkcs8KeyDer::from(self.leaf_key.serialize_der());
        let mut server = crate::listener::tls::server_with(chain, key.into())?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        server.session_storage = rustls::server::ServerSessionMemoryCache::new(16);
        Ok(Arc::new(server))
    }
}

fn load_or_make(state_dir: &Path) -> anyhow::Result<Stored> {
    let folder = state_dir.join("proxy/ca");
    // Locked, so that the proxy and `portcullis ca` cannot each make their own.
    let lock = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .and_then(|()| File::open(&folder));
    let lock = lock.with_context(|| format!("cannot use {}", folder.display()))?;
    lock.lock()?;
    let store = Store::open(folder)?;
    if let Some((_, stored)) = store.load()?.into_iter().find(|(name, _)| name == "ca") {
        return Ok(stored);
    }
    let key = KeyPair::generate()?;
    let mut ca = valid_for(3650 * DAY, CertificateParams::default())?;
    // Two gates' CAs in one trust store must not share a name.
    ca.distinguished_name
        .push(DnType::CommonName, format!("Portcullis CA {:08x}", u32::from_be_bytes(random()?)));
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let stored = Stored { certificate: ca.self_signed(&key)?.pem(), key: key.serialize_pem() };
    store.put("ca", &stored).context("cannot store the CA")?;
    Ok(stored)
}

/// From a day ago, for sandboxes whose clocks lag. rcgen's own serial would be the same for every leaf.
fn valid_for(
    life: Duration,
    mut certificate: CertificateParams,
) -> anyhow::Result<CertificateParams> {
    let now = SystemTime::now();
    certificate.not_before = (now - DAY).into();
    certificate.not_after = (now + life).into();
    certificate.serial_number = Some(random::<16>()?.to_vec().into());
    certificate.distinguished_name = DistinguishedName::new();
    Ok(certificate)
}

fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).context("the system has no randomness to give")?;
    Ok(bytes)
}
