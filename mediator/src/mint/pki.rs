//! `pki`: a client certificate with the caller's key, and nothing else of the caller's.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use portcullis_config::{Name, PkiCredential};
use serde_json::{Value, json};
use x509_parser::oid_registry::OID_X509_SERIALNUMBER;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509CertificationRequest};

use super::dynamic::{DynamicKind, MintRequest, VerifiedCredential, required_text};
use crate::error::TokenError;

pub(super) struct Pki {
    config: PkiCredential,
    /// Written anew, so that Vault reads the one request that we read.
    csr: String,
    key: Vec<u8>,
}

impl Pki {
    pub(super) fn new(config: &PkiCredential, csr: &str) -> Result<Self, TokenError> {
        let malformed = |why: &str| TokenError::Malformed(format!("csr {why}"));
        let (_, pem) = parse_x509_pem(csr.as_bytes()).map_err(|_| malformed("is not PEM"))?;
        let Ok(([], request)) = X509CertificationRequest::from_der(&pem.contents) else {
            return Err(malformed("is not a certificate request"));
        };
        request.verify_signature().map_err(|_| {
            malformed(
                "is not signed by its own P-256, P-384, Ed25519 or RSA key (2048 bits or more)",
            )
        })?;
        let body = BASE64_STANDARD.encode(&pem.contents);
        Ok(Self {
            config: config.clone(),
            csr: format!(
                "-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n"
            ),
            key: request.certification_request_info.subject_pki.subject_public_key.data.to_vec(),
        })
    }

    /// Unless told otherwise, a role takes these from the CSR and serves for servers too.
    fn check(&self, certificate: &X509Certificate<'_>) -> anyhow::Result<()> {
        let subject = certificate.subject();
        let common: Vec<_> = subject.iter_common_name().map(|name| name.as_str().ok()).collect();
        ensure!(common == [Some(self.config.common_name.as_str())], "has another common name");
        let serial = subject.iter_by_oid(&OID_X509_SERIALNUMBER).next();
        ensure!(serial.is_none(), "has a serial number in its subject");

        let mut dns_names = BTreeSet::new();
        let mut uris = BTreeSet::new();
        let alternatives = certificate.subject_alternative_name()?;
        for name in alternatives.iter().flat_map(|names| &names.value.general_names) {
            match name {
                GeneralName::DNSName(name) => dns_names.insert(*name),
                GeneralName::URI(uri) => uris.insert(*uri),
                _ => bail!("has other alternative names"),
            };
        }
        ensure!(
            dns_names == Name::all(&self.config.dns_names).into_iter().collect()
                && uris == self.config.uris.iter().map(String::as_str).collect(),
            "has other alternative names"
        );

        let is_ca = certificate.basic_constraints()?.is_some_and(|basic| basic.value.ca);
        ensure!(!is_ca, "is a CA's");
        let usage = certificate.extended_key_usage()?.context("is good for any use")?.value;
        let others = [usage.any, usage.server_auth, usage.code_signing, usage.email_protection];
        let more = others.contains(&true) || usage.time_stamping || usage.ocsp_signing;
        ensure!(usage.client_auth && !more && usage.other.is_empty(), "is not for clients alone");
        ensure!(*certificate.public_key().subject_public_key.data == *self.key, "has another key");
        Ok(())
    }
}

impl DynamicKind for Pki {
    async fn create(&self, mint: &MintRequest) -> anyhow::Result<VerifiedCredential> {
        let request = json!({
            "csr": self.csr,
            "common_name": self.config.common_name.as_str(),
            "exclude_cn_from_sans": true,
            "alt_names": Name::all(&self.config.dns_names).join(","),
            "uri_sans": self.config.uris.join(","),
            "ttl": format!("{}s", mint.ttl),
        });
        let path = self.config.path.at("sign");
        let answer = mint.vault.call(&path, Some(&request)).await?;
        let issued = required_text(&answer["data"], "certificate")?;
        let (_, pem) = parse_x509_pem(issued.as_bytes()).context("the certificate is not PEM")?;
        let certificate = pem.parse_x509().context("cannot read the certificate")?;
        self.check(&certificate).with_context(|| format!("the certificate from {path}"))?;
        let end = u64::try_from(certificate.validity().not_after.timestamp())?;

        let chain = answer["data"]["ca_chain"].as_array().context("Vault gave no ca_chain")?;
        let chain = chain.iter().filter_map(Value::as_str).flat_map(|pem| [pem.trim(), "\n"]);
        Ok(VerifiedCredential {
            token_type: "N_A",
            expires_in: mint.ends_within_ttl(end)?,
            remote_name: Some(format!("serial {}", certificate.raw_serial_as_string())),
            data: vec![("certificate", issued + "\n"), ("ca_chain", chain.collect())],
        })
    }
}
