//! Reading PEM certificates.

use std::path::Path;

use anyhow::{Context as _, ensure};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::open_file;

/// A file with none is an error.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let failed = || format!("cannot read certificates from {}", path.display());
    let file = open_file(path).with_context(failed)?;
    let certificates: Vec<_> =
        CertificateDer::pem_reader_iter(file).collect::<Result<_, _>>().with_context(failed)?;
    ensure!(!certificates.is_empty(), "{} must hold certificates, as PEM", path.display());
    Ok(certificates)
}
