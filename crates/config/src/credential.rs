//! `[credentials.NAME]`: what the mediator can hand out.

use std::path::PathBuf;
use std::time::Duration;

use portcullis_files::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use crate::{
    DatabaseCredential, FileCredential, JwtCredential, KvCredential, PkiCredential, Placement,
    SshCredential, VaultTokenCredential,
};

/// How long a credential lives unless the config and the grant both say otherwise.
pub const DEFAULT_TTL: Period = Period::seconds(30);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Credential {
    Jwt(JwtCredential),
    VaultToken(VaultTokenCredential),
    Database(DatabaseCredential),
    Pki(PkiCredential),
    Ssh(SshCredential),
    Kv(KvCredential),
    File(FileCredential),
}

impl Credential {
    pub fn max_ttl(&self) -> Duration {
        let max_ttl = match self {
            Self::Jwt(jwt) => jwt.max_ttl,
            Self::VaultToken(token) => token.max_ttl,
            Self::Database(database) => database.max_ttl,
            Self::Pki(pki) => pki.max_ttl,
            Self::Ssh(ssh) => ssh.max_ttl,
            Self::Kv(_) | Self::File(_) => None,
        };
        max_ttl.unwrap_or(DEFAULT_TTL).0
    }

    /// What is left says which secret it is, and how it is sent.
    pub(crate) fn without_max_ttl(mut self) -> Self {
        match &mut self {
            Self::Jwt(JwtCredential { max_ttl, .. })
            | Self::VaultToken(VaultTokenCredential { max_ttl, .. })
            | Self::Database(DatabaseCredential { max_ttl, .. })
            | Self::Pki(PkiCredential { max_ttl, .. })
            | Self::Ssh(SshCredential { max_ttl, .. }) => *max_ttl = None,
            Self::Kv(_) | Self::File(_) => {}
        }
        self
    }

    /// As the config spells it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Jwt(_) => "jwt",
            Self::VaultToken(_) => "vault-token",
            Self::Database(_) => "database",
            Self::Pki(_) => "pki",
            Self::Ssh(_) => "ssh",
            Self::Kv(_) => "kv",
            Self::File(_) => "file",
        }
    }

    /// Whether it outlives any session, so that it must never enter a sandbox.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Kv(_) | Self::File(_))
    }

    /// `None` for a kind that cannot be injected.
    pub fn placement(&self) -> Option<Placement<'_>> {
        match self {
            Self::Jwt(jwt) => Some(jwt.placement()),
            Self::Kv(kv) => Some(kv.placement()),
            Self::File(file) => Some(file.placement()),
            _ => None,
        }
    }

    pub(crate) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::File(file) => Some(&mut file.path),
            _ => None,
        }
    }

    /// The path of the role by which Vault makes it, for the kinds that have one.
    pub(crate) fn vault_role(&self) -> Option<String> {
        match self {
            Self::Jwt(_) | Self::Kv(_) | Self::File(_) => None,
            Self::VaultToken(token) => Some(format!("auth/token/roles/{}", token.role.as_str())),
            Self::Database(DatabaseCredential { path, .. })
            | Self::Pki(PkiCredential { path, .. })
            | Self::Ssh(SshCredential { path, .. }) => Some(path.at("roles")),
        }
    }
}

/// Names to which a JWT, an access token or an introspection's answer already gives a meaning.
const RESERVED_CLAIMS: &str =
    "iss sub aud exp nbf iat jti client_id scope cnf act may_act azp htm htu active token_type";

pub(crate) fn claims<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(from)?;
    match names.iter().find(|name| RESERVED_CLAIMS.split(' ').any(|it| it == *name)) {
        Some(name) => Err(de::Error::custom(format!(
            "the claim {name:?} is reserved\ngive the label another name"
        ))),
        None => Ok(names),
    }
}

pub(crate) fn audience<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    match String::deserialize(from)?.trim() {
        "" => Err(de::Error::custom(
            "the audience is empty\nname the API, like \"https://api.yourcompany.com\"",
        )),
        audience => Ok(audience.to_owned()),
    }
}
