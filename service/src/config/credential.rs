//! `[credentials.NAME]`: what the mediator can hand out.

use std::time::Duration;

use portcullis_policies::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{DatabaseCredential, PkiCredential, SshCredential, VaultTokenCredential};

/// How long a credential lives unless the config and the grant both say otherwise.
pub const DEFAULT_TTL: Period = Period::seconds(30);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Credential {
    Jwt(JwtCredential),
    VaultToken(VaultTokenCredential),
    Database(DatabaseCredential),
    Pki(PkiCredential),
    Ssh(SshCredential),
}

/// An access token as in RFC 9068.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JwtCredential {
    /// The one API that accepts the token.
    #[serde(deserialize_with = "audience")]
    pub audience: String,
    /// The session's labels that the token carries as claims. One that the session lacks is left out.
    #[serde(default, deserialize_with = "claims")]
    pub claims: Vec<String>,
    /// Whether each token must be bound to one method and URL. Default: false.
    #[serde(default)]
    pub bound: bool,
    /// The longest life that a grant may give. Default: 30 s.
    pub max_ttl: Option<Period>,
}

impl Credential {
    pub fn max_ttl(&self) -> Duration {
        let max_ttl = match self {
            Self::Jwt(jwt) => jwt.max_ttl,
            Self::VaultToken(token) => token.max_ttl,
            Self::Database(database) => database.max_ttl,
            Self::Pki(pki) => pki.max_ttl,
            Self::Ssh(ssh) => ssh.max_ttl,
        };
        max_ttl.unwrap_or(DEFAULT_TTL).0
    }

    /// As the config spells it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Jwt(_) => "jwt",
            Self::VaultToken(_) => "vault-token",
            Self::Database(_) => "database",
            Self::Pki(_) => "pki",
            Self::Ssh(_) => "ssh",
        }
    }

    /// The path of the role by which Vault makes it, for the kinds that have one.
    pub(super) fn vault_role(&self) -> Option<String> {
        match self {
            Self::Jwt(_) => None,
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

fn claims<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(from)?;
    match names.iter().find(|name| RESERVED_CLAIMS.split(' ').any(|it| it == *name)) {
        Some(name) => Err(de::Error::custom(format!(
            "the claim {name:?} is reserved\ngive the label another name"
        ))),
        None => Ok(names),
    }
}

fn audience<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    match String::deserialize(from)?.trim() {
        "" => Err(de::Error::custom(
            "the audience is empty\nname the API, like \"https://api.yourcompany.com\"",
        )),
        audience => Ok(audience.to_owned()),
    }
}
