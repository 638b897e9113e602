//! `[credentials.NAME]`: what the mediator can hand out.

use std::time::Duration;

use portcullis_policies::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

/// How long a credential lives unless the config and the grant both say otherwise.
pub const DEFAULT_TTL: Period = Period::seconds(30);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Credential {
    Jwt(JwtCredential),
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
        match self {
            Self::Jwt(jwt) => jwt.max_ttl.unwrap_or(DEFAULT_TTL).0,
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
