//! The bodies of `POST /v1/token` and `GET /v1/grants`.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

/// An unknown field is refused, because a misspelt `ttl` would otherwise give more than was meant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub credential: String,
    /// Space-separated. May be left out where the grant has only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Seconds. More than the grant allows is cut to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    #[serde(serialize_with = "expose")]
    pub access_token: SecretString,
    pub token_type: String,
    pub expires_in: u64,
    pub scope: String,
}

/// What a caller may ask for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Grants {
    pub grants: Vec<Granted>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Granted {
    pub credential: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    pub scopes: Vec<String>,
    /// The longest life on offer, in seconds.
    pub ttl: u64,
}

fn expose<S: Serializer>(secret: &SecretString, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(secret.expose_secret())
}
